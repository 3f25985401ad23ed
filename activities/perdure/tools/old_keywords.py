"""Respells the keywords of earlier JSON Schema drafts, and of OpenAPI, as draft 2020-12 has them."""

from perdure.common.values import JsonObject


def respelled(part: JsonObject) -> JsonObject:
    """Returns a copy of one schema with its own keywords respelled. Its subschemas are the same objects."""
    part = dict(part)
    for respell in (_tuples, _bounds, _required, _dependencies, _definitions, _nullable):
        respell(part)
    return part


def _tuples(part: JsonObject) -> None:
    rest = part.pop("additionalItems", None)  # it means nothing unless `items` is a list
    if isinstance(part.get("items"), list):
        if leading := part.pop("items"):
            part["prefixItems"] = leading
        if rest is not None:
            part["items"] = rest


def _bounds(part: JsonObject) -> None:
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(part.get(exclusive), bool) and part.pop(exclusive) and bound in part:
            part[exclusive] = part.pop(bound)


def _required(part: JsonObject) -> None:
    if isinstance(part.get("required"), bool):
        del part["required"]  # the object that holds this property has read it
    listed, fields = part.get("required", []), part.get("properties")
    if isinstance(listed, list) and isinstance(fields, dict):
        marked = [name for name, field in fields.items() if isinstance(field, dict) and field.get("required") is True]
        if marked:
            part["required"] = [*listed, *(name for name in marked if name not in listed)]


def _dependencies(part: JsonObject) -> None:
    if isinstance(part.get("dependencies"), dict) and not {"dependentRequired", "dependentSchemas"} & part.keys():
        for name, needed in part.pop("dependencies").items():
            needed = [needed] if isinstance(needed, str) else needed
            part.setdefault("dependentRequired" if isinstance(needed, list) else "dependentSchemas", {})[name] = needed


def _definitions(part: JsonObject) -> None:
    # Beside `$defs` they are left out, and those that a reference names are brought back with it.
    if isinstance(part.get("definitions"), dict):
        part.setdefault("$defs", part.pop("definitions"))


def _nullable(part: JsonObject) -> None:
    if isinstance(part.get("nullable"), bool) and part.pop("nullable"):
        if "type" in part:
            kinds = part["type"] if isinstance(part["type"], list) else [part["type"]]
            part["type"] = kinds if "null" in kinds else [*kinds, "null"]
        if isinstance(part.get("enum"), list) and None not in part["enum"]:
            part["enum"] = [*part["enum"], None]
