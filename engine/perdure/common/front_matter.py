"""Reads the settings at the top of a Markdown file. They look like YAML, but are often not valid YAML."""

import re
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import yaml

from perdure.common.errors import Refused
from perdure.common.text import byte_size, size_in_words

_MAX_SETTING_BYTES = 16 << 10
_BLOCK = re.compile(r"\s*---[^\S\n]*\n(.*?)\n[^\S\n]*---[^\S\n]*(?:\n|\Z)(.*)", re.S)
_KEY = r"""["']?(\w[\w-]*)["']?[ \t]*:"""
_SETTING, _INDENTED = re.compile(f"^{_KEY}", re.M), re.compile(f"^ +{_KEY}", re.M)
_ODD_SPACE = re.compile(r"[^\S\n ]")


@dataclass(frozen=True)
class FrontMatter:
    settings: dict[str, str]
    """The requested settings that have a value. A list's items are joined by commas."""
    body: str


def front_matter(text: str, path: Path, names: Iterable[str]) -> FrontMatter | None:
    """Returns the named settings and the body, or None if the text has no front matter. Raises Refused."""
    if not (found := _BLOCK.match(text)):
        return None
    _, *pieces = _SETTING.split(textwrap.dedent(_ODD_SPACE.sub(" ", found[1].expandtabs())))
    written = dict(zip(pieces[::2], pieces[1::2], strict=True))
    loosely = {_loose(key): value for key, value in written.items()}
    settings = {}
    for name in names:
        if (given := written.get(name, loosely.get(_loose(name)))) is None:
            _check_not_indented(name, written, path)
        elif byte_size(given) > _MAX_SETTING_BYTES:
            limit = size_in_words(_MAX_SETTING_BYTES)
            raise Refused(f"{name} in {path} is larger than the limit of {limit}. Shorten it.")
        elif (value := _value(given)) is not None:
            settings[name] = value
    return FrontMatter(settings, found[2])


def _loose(key: str) -> str:
    return key.lower().replace("-", "").replace("_", "")


def _check_not_indented(name: str, written: dict[str, str], path: Path) -> None:
    """Raises Refused if a stray space makes a setting part of the one above.

    An agent would otherwise lose the restriction that the setting holds.
    """
    for key, given in written.items():
        opens_block = given.partition("\n")[0].strip()[:1] in ("", "#", "|", ">", "{", "[")
        if not opens_block and name in _INDENTED.findall(given):
            raise Refused(f"{name} in {path} is indented, which makes it a part of {key}. Remove the spaces before it.")


def _value(given: str) -> str | None:
    """Parses a setting's value. Invalid YAML, such as `tools: *`, and names such as 007 or no are kept as written."""
    try:
        value = yaml.load(f"value: {given}", yaml.BaseLoader)["value"]
    except (yaml.YAMLError, ValueError, RecursionError):
        return given.strip()
    if isinstance(value, str):
        return None if value in ("", "~", "null") else value.strip()
    is_flat = isinstance(value, list) and all(isinstance(item, str) for item in value)
    return ",".join(value) if is_flat else given.strip()
