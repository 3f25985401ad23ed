"""Converts tools' inputs and outputs to and from the shapes that hooks are written for."""

import re

from perdure.common.values import Json, JsonObject
from perdure.tools.globs import absolute
from perdure.tools.tool import Content
from perdure.workspace.sandbox.bounds import Bounds

FILE_TOOLS = ("Read", "Write", "Edit")
"""Their own output is one block, which the project's instructions for the file may follow."""
_NUMBERED = re.compile(r"^\d+\t(.*)$", re.M)
_REMARK = re.compile(r"\[.*\]|No matches\.|No files match\.")


def tool_input(name: str, given: JsonObject, bounds: Bounds) -> JsonObject:
    """Returns the input with its path made absolute, so that no other spelling gets past a hook."""
    key = "file_path" if name in FILE_TOOLS else "path" if name in ("Grep", "Glob") else None
    if key is None or not isinstance(given.get(key), str):
        return given
    try:
        return given | {key: str(absolute(bounds, bounds.cwd, given[key]))}
    except (OSError, ValueError):  # the tool will fail in the same way
        return given


def tool_response(name: str, given: JsonObject, content: Content) -> Json:
    if not isinstance(content, str):
        if name not in FILE_TOOLS:
            return content
        if content[0]["type"] == "image":
            return {"type": "image", "file": {"filePath": given["file_path"]}}
        return tool_response(name, given, content[0]["text"])
    match name:
        case "Bash":
            output = "" if content == "(no output)" else content
            return {"stdout": output, "stderr": "", "interrupted": False, "isImage": False}
        case "Write":
            return {"filePath": given["file_path"], "content": given["content"], "success": True}
        case "Edit":
            strings = {"oldString": given["old_string"], "newString": given["new_string"]}
            return {
                "filePath": given["file_path"],
                **strings,
                "replaceAll": bool(given.get("replace_all")),
                "success": True,
            }
        case "Read":
            lines = _NUMBERED.findall(content)
            place = {"startLine": max(1, given.get("offset", 1)), "numLines": len(lines)}
            return {"type": "text", "file": {"filePath": given["file_path"], "content": "\n".join(lines), **place}}
        case "Glob" | "Grep":
            lines = [line for line in content.split("\n") if not _REMARK.fullmatch(line)]
            mode = given.get("output_mode", "content") if name == "Grep" else "files_with_matches"
            if mode == "files_with_matches":
                return {"mode": mode, "filenames": lines, "numFiles": len(lines)}
            return {"mode": mode, "filenames": [], "content": "\n".join(lines), "numLines": len(lines)}
    return [{"type": "text", "text": content}]


def output_in(response: Json) -> str | None:
    """Returns the text of a response that a hook has rewritten, or None if it has no known shape."""
    match response:
        case str(text) | {"file": {"content": str(text)}} | {"type": "text", "text": str(text)}:
            return text
        case {"stdout": str(stdout)}:
            return f"{stdout}\n{response.get('stderr') or ''}".strip("\n")
        case {"content": inner} | {"filenames": inner}:
            return output_in(inner)
        case list() if None not in (texts := [output_in(each) for each in response]):
            return "\n".join(map(str, texts))
    return None
