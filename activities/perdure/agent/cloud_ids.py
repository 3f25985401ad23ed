"""Converts between Anthropic's model ids and the clouds'.

A run records Anthropic's id, so that its calls have the same keys on every cloud. The cloud's id is only sent.
"""

import re

_PLAIN = re.compile(r"(claude-(?:haiku|sonnet|opus|fable|mythos)-\d(?:-\d)?)(?:-(\d{8}))?")
_DATES = {"claude-haiku-4-5": "20251001", "claude-sonnet-4-5": "20250929", "claude-opus-4-5": "20251101"}
"""Bedrock and Vertex know these models only by a dated id."""
_BEDROCK = re.compile(r"(?:([a-z-]+)\.)?anthropic\.(claude-[\w-]+?)(?:-v\d+(?::\w+)*)?$")
_VERTEX = re.compile(r"(claude-[\w-]+?)(?:-v\d+)?@(\d{8})")


def cloud_id(provider: str, model: str) -> str:
    """Returns the id by which a provider knows a model. An id that is not one of Anthropic's is left unchanged."""
    if not (plain := _PLAIN.fullmatch(model)):
        return model
    name, date = plain[1], plain[2] or _DATES.get(plain[1])
    match provider:
        case "bedrock":
            version = f"-{date}-v1:0" if date else "-v1" if name == "claude-opus-4-6" else ""
            return f"global.anthropic.{name}{version}"
        case "vertex":
            return f"{name}@{date}" if date else name
        case "foundry":
            return name  # the default name of a deployment
    return model


def plain_id(model: str) -> str:
    """Returns Anthropic's id for a cloud's id, inference profile or ARN, if that names the model."""
    if found := _BEDROCK.search(model):
        return found[2]
    return f"{found[1]}-{found[2]}" if (found := _VERTEX.fullmatch(model)) else model


def is_regional_id(model: str) -> bool:
    """Whether this is an id of Bedrock's that keeps requests in one region or geography."""
    return (found := _BEDROCK.search(model)) is not None and found[1] != "global"
