"""Builds the body of a request to the Messages API."""

from perdure.agent.models import traits_of
from perdure.agent.provider import Request
from perdure.common.values import JsonObject, utf8_json


def body_of(request: Request) -> JsonObject:
    traits = traits_of(request.model)
    mark = {"cache_control": {"type": "ephemeral", **({"ttl": "1h"} if request.cache == "hour" else {})}}
    body = {
        "model": request.model,
        "max_tokens": request.max_tokens,
        "stream": True,
        "messages": _marked(request, mark),
    }
    if request.system:
        body["system"] = [{"type": "text", "text": request.system, **({} if request.cache == "none" else mark)}]
    if request.tools:
        body["tools"] = request.tools
    if traits.thinks_adaptively:
        # The newest models write their notes between tool calls as thinking, which is blank unless it is asked for.
        body["thinking"] = {"type": "adaptive", "display": "summarized"}
    if effort := traits.nearest_effort(request.effort):
        body["output_config"] = {"effort": effort}
    return body


def encoded_body_of(request: Request) -> bytes:
    """Returns the JSON of `body_of`. A long conversation is copied only once."""
    body = body_of(request)
    messages = [piece for each in request.encoded.of(body.pop("messages")) for piece in (b",", each)][1:]
    return b"".join([utf8_json(body).removesuffix(b"}"), b',"messages":[', *messages, b"]}"])


def _marked(request: Request, mark: JsonObject) -> list[JsonObject]:
    """Marks the ends of this request and of the previous one for the cache.

    The API looks only 20 blocks back from a mark, so without the earlier one a turn of many blocks would miss.
    """
    messages = list(request.messages)
    previous, last = len(messages) - 3, len(messages) - 1
    for at in {"none": (), "read": (previous,)}.get(request.cache, (previous, last)):
        if at >= 0 and messages[at]["role"] == "user":
            *blocks, final = messages[at]["content"]
            messages[at] = {"role": "user", "content": [*blocks, final | mark]}
    return messages
