"""Reads the settings.json files of a project and of its user."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from perdure.common.errors import Refused
from perdure.common.text import read_text
from perdure.common.values import JsonObject, parse_json
from perdure.script.find import project_folders

MAX_SETTINGS_BYTES = 1 << 20
_UNKNOWN = "Its restrictions are unknown, so fix it, or pass --project-settings none."


@dataclass(frozen=True)
class SettingsFile:
    path: Path
    scope: Literal["user", "project", "local"]
    values: JsonObject

    @property
    def folder(self) -> Path:
        """The project's folder that the file belongs to, or the user's ~/.claude."""
        return self.path.parent if self.scope == "user" else self.path.parents[1]


def settings_paths(workspace: Path) -> dict[Path, Literal["user", "project", "local"]]:
    """Returns the places where settings may be, with the one that has the last word last."""
    paths: dict[Path, Literal["user", "project", "local"]] = {Path.home() / ".claude/settings.json": "user"}
    for folder in reversed(project_folders(workspace)):
        paths.setdefault(folder / ".claude/settings.json", "project")
        paths[folder / ".claude/settings.local.json"] = "local"
    return paths


def settings_files(workspace: Path) -> list[SettingsFile]:
    """Returns the settings that exist. Raises Refused if one cannot be read."""
    paths = settings_paths(workspace)
    return [SettingsFile(path, scope, _values(path)) for path, scope in paths.items() if os.path.lexists(path)]


def _values(path: Path) -> JsonObject:
    try:
        if path.exists() and not path.is_file():  # reading a pipe could block for ever
            raise Refused(f"{path} is not a file.")
        text = read_text(path, max_bytes=MAX_SETTINGS_BYTES)
        values = parse_json(text) if text.strip() else {}
    except Refused as refused:
        raise Refused(f"{refused} {_UNKNOWN}") from None
    except ValueError as error:
        raise Refused(f"{path} is not valid JSON: {error}. {_UNKNOWN}") from None
    if not isinstance(values, dict):
        raise Refused(f"{path} does not hold a JSON object. {_UNKNOWN}")
    return values


def unusable(file: SettingsFile, fault: str) -> Refused:
    return Refused(f"In {file.path}, {fault}. {_UNKNOWN}")
