import re
from collections.abc import Iterator

from perdure.common.values import JsonObject
from perdure.tools.ripgrep import Found, refuse_unknown, ripgrep
from perdure.tools.tool import ToolContext, built_in

_MODES = {"content": "--line-number", "files_with_matches": "--files-with-matches", "count": "--count"}
_NUMBERED = re.compile(r"(\d+)([:-])")
_COUNT: JsonObject = {"type": "integer", "minimum": 0}
_PARAMETERS: dict[str, JsonObject] = {
    "pattern": {"type": "string"},
    "path": {"type": "string", "description": "File or folder"},
    "glob": {"type": "string", "description": "Such as *.py"},
    "type": {"type": "string", "description": "Such as py"},
    "output_mode": {"type": "string", "enum": list(_MODES)},
    **{name: {"type": "boolean"} for name in ("-i", "-n", "multiline")},
    **dict.fromkeys(("-A", "-B", "-C", "context", "head_limit", "offset"), _COUNT),
}


def _content(found: Found, *, numbered: bool, separated: bool) -> Iterator[str]:
    """Yields the lines as ripgrep would print them, with -- between those that are not adjacent if `separated`."""
    expected = None
    for name, lines in found.files.items():
        for line in lines:
            if not (start := _NUMBERED.match(line)):  # a remark on a binary file
                yield f"{name}: {line}"
                continue
            if separated and expected not in (None, (name, int(start[1]))):
                yield "--"
            expected = (name, int(start[1]) + 1)
            yield name + start[2] + (line if numbered else line[start.end() :])


def _page(lines: list[str], offset: int, limit: int) -> tuple[list[str], list[str]]:
    """Returns the lines to show, and a note if more follow. A limit of 0 is no limit."""
    if lines and offset >= len(lines):
        return [f"The results end before offset {offset}: they have {len(lines)} lines."], []
    end = offset + (limit or len(lines))
    return lines[offset:end], [f"[Cut at {end} of {len(lines)} lines. Go on with offset {end}.]"] * (end < len(lines))


async def _grep(context: ToolContext, given: JsonObject) -> str:
    refuse_unknown(given, _PARAMETERS)
    mode = given.get("output_mode", "content")
    around: int = given.get("-C") or given.get("context") or 0
    before, after = int(given.get("-B", around)), int(given.get("-A", around))
    options = [_MODES[mode], "--with-filename", "--max-columns=500", "--max-columns-preview"]
    options += [f"--before-context={before}", f"--after-context={after}", f"--regexp={given['pattern']}"]
    options += ["--ignore-case"] if given.get("-i") else []
    options += ["--multiline", "--multiline-dotall"] if given.get("multiline") else []
    found = await ripgrep(
        context, options, path=given.get("path", "."), glob=given.get("glob", ""), file_type=given.get("type", "")
    )
    if mode == "content":
        lines = list(_content(found, numbered=given.get("-n", True), separated=bool(before or after)))
    else:
        lines = [f"{name}:{said[0]}" if mode == "count" else name for name, said in found.files.items()]
    shown, cut = _page(lines, int(given.get("offset", 0)), int(given.get("head_limit", 0)))
    return "\n".join([await context.shortened("\n".join(shown)) or "No matches.", *cut, *found.notes])


GREP = built_in("Grep", _PARAMETERS, ("pattern",), _grep)
