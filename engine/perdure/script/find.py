"""Turns a name, a path or inline text into a checked script."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from perdure.common.errors import Refused
from perdure.common.text import read_text, suggestion
from perdure.script.model import MAX_SCRIPT_BYTES, Reference, Script
from perdure.script.parse import load_script, parse_script

_BUNDLED_PREFIX = "bundled:"


@dataclass(frozen=True)
class Saved:
    name: str
    description: str
    scope: str
    path: str
    hidden: bool
    """Whether its name finds another one first."""
    error: str | None


def bundled_folder() -> Path:
    package = Path(__file__).parents[1]
    in_checkout = package.parent.name == "engine"
    return (package.parents[1] if in_checkout else package) / "workflows"


def project_folders(workspace: Path) -> list[Path]:
    """The workspace and its parents up to the repository's root; outside a repository, the workspace alone."""
    upward = [workspace, *workspace.parents]
    root = next((index for index, folder in enumerate(upward) if (folder / ".git").exists()), 0)
    return upward[: root + 1]


def resolve_script(reference: Reference, workspace: Path) -> Script:
    if reference.script is not None:
        return parse_script(reference.script)
    if reference.file is not None:
        return load_script(workspace / reference.file)
    return find_script(reference.name or "", workspace)


def resolve_child(reference: Reference, workspace: Path) -> Script:
    """As `resolve_script`, for a script that another one asks for, which may not reach outside the workspace."""
    if reference.file is not None and (
        "\0" in reference.file or not (workspace / reference.file).resolve().is_relative_to(workspace.resolve())
    ):
        raise Refused(f"scriptPath {reference.file!r} is outside the workspace. Move the script into it.")
    return resolve_script(reference, workspace)


def find_script(name: str, workspace: Path) -> Script:
    """The nearest folder wins. Within one, `meta.name` beats the file's name."""
    folders = [bundled_folder()] if name.startswith(_BUNDLED_PREFIX) else list(_folders(workspace))
    name = name.removeprefix(_BUNDLED_PREFIX)

    known: list[str] = []
    broken: list[Path] = []
    for folder in folders:
        loaded = dict(_scripts_in(folder))
        for script in loaded.values():
            if script and script.meta.name == name:
                return script
        for path, script in loaded.items():
            if _stem(path) == name:
                return script or load_script(path)
            if script is None and _declares(path, name):
                broken.append(path)
            known.append(script.meta.name if script else _stem(path))
    if broken:
        return load_script(broken[0])
    raise Refused(f"No workflow is named {name!r}. {suggestion(name, known)}")


def saved_workflows(workspace: Path) -> list[Saved]:
    """In the order of lookup."""
    found: list[Saved] = []
    taken: set[str] = set()
    for folder, scope in _folders(workspace).items():
        for path in _files_in(folder):
            try:
                meta = load_script(path).meta
                name, description, fault = meta.name, meta.description, None
            except Refused as refused:
                name, description, fault = _stem(path), "", str(refused)
            found.append(Saved(name, description, scope, str(path), name in taken, fault))
            taken.add(name)
        taken |= set(map(_stem, _files_in(folder)))
    return found


def _folders(workspace: Path) -> dict[Path, str]:
    """With the scope of each."""
    project = [folder / tool / "workflows" for tool in (".claude", ".bb") for folder in project_folders(workspace)]
    return dict.fromkeys(project, "project") | {
        Path.home() / ".claude" / "workflows": "user",
        bundled_folder(): "bundled",
    }


def _files_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*.js") if path.is_file())


def _scripts_in(folder: Path) -> Iterator[tuple[Path, Script | None]]:
    for path in _files_in(folder):
        try:
            yield path, load_script(path)
        except Refused:
            yield path, None


def _stem(path: Path) -> str:
    return path.stem.removesuffix(".workflow")


def _declares(broken: Path, name: str) -> bool:
    """Whether a file that does not parse seems meant, so that its fault is shown and not "no such name"."""
    with suppress(Refused):
        text = read_text(broken, max_bytes=MAX_SCRIPT_BYTES)
        return re.search(rf"""name['"]?\s*:\s*['"`]{re.escape(name)}['"`]""", text) is not None
    return False
