"""A bounded list of names for a tool's description, which every request carries."""

from collections.abc import Mapping

from perdure.common.text import one_line


def listing(described: Mapping[str, str], room: int) -> str:
    """Lists names and descriptions in `room` characters. Descriptions are shortened, then dropped, before any name."""
    for width in (400, 120, 50):
        if len(text := "\n".join(f"- {name}: {one_line(said, width)}" for name, said in described.items())) <= room:
            return text
    names = ", ".join(described)
    return names if len(names) <= room else f"{names[:room].rpartition(', ')[0]}, and more: {len(described):,} in all."
