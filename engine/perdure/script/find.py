"""Turns a name, a path or inline text into a checked script."""

import os
import re
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from perdure.common.errors import Refused
from perdure.common.text import read_text, suggestion
from perdure.script.parse import load_script, parse_script
from perdure.script.parsed import MAX_SCRIPT_BYTES, Reference, Script, ScriptError
from perdure.script.plugins import PluginFolder

_BUNDLED_PREFIX = "bundled:"
_MAX_FAULTS_SHOWN = 3


@dataclass(frozen=True)
class Saved:
    name: str
    description: str
    scope: str
    path: str
    hidden: bool
    """Whether another workflow with the same name is found first."""
    error: str | None


@dataclass(frozen=True)
class _Place:
    """Where scripts are looked up: a folder, or the workflows of the plugin in that folder."""

    folder: Path
    scope: str
    plugin: PluginFolder | None = None
    prefix: str = ""
    """What comes before the name of a script that is found here."""


def bundled_folder() -> Path:
    package = Path(__file__).parents[1]
    in_checkout = package.parent.name == "engine"
    return (package.parents[1] if in_checkout else package) / "workflows"


def project_folders(workspace: Path) -> list[Path]:
    """Returns the workspace and its parents up to the repository's root, or just the workspace if there is none."""
    upward = [workspace, *workspace.parents]
    root = next((index for index, folder in enumerate(upward) if (folder / ".git").exists()), 0)
    return upward[: root + 1]


def resolve_script(
    reference: Reference, workspace: Path, plugins: Sequence[PluginFolder] = (), own: str | None = None
) -> Script:
    if reference.script is not None:
        return parse_script(reference.script)
    if reference.file is not None:
        return load_script(workspace / reference.file)
    return find_script(reference.name or "", workspace, plugins, own)


def resolve_child(
    reference: Reference, workspace: Path, plugins: Sequence[PluginFolder] = (), own: str | None = None
) -> Script:
    """Resolves a script that a script of the plugin `own` calls. Its path must lead into the workspace or a plugin."""
    if reference.file is not None:
        path = workspace / reference.file
        if not (_is_within(path, workspace) or any(plugin.holds(path) for plugin in plugins)):
            raise Refused(f"scriptPath {reference.file!r} is outside the workspace. Move the script into it.")
        if os.path.exists(path) and not path.is_file():  # reading a pipe could block forever
            raise Refused(f"scriptPath {reference.file!r} is not a file. Check the path.", code="no_such_script")
    return resolve_script(reference, workspace, plugins, own)


def find_script(name: str, workspace: Path, plugins: Sequence[PluginFolder] = (), own: str | None = None) -> Script:
    """Finds a script by name. The nearest folder wins, and within a folder `meta.name` beats the file's name."""
    is_bundled = name.startswith(_BUNDLED_PREFIX)
    places = [_Place(bundled_folder(), "bundled")] if is_bundled else _places(workspace, plugins, own)
    name = _composed(name.removeprefix(_BUNDLED_PREFIX))

    for place in (each for each in places if name.startswith(each.prefix)):
        plain = name.removeprefix(place.prefix)
        if script := _named(plain, _scripts_in(place, workspace, only=partial(_may_be_named, plain))):
            return replace(script, plugin=place.plugin.name) if place.plugin else script
    raise _not_found(name, places, workspace)


def _may_be_named(name: str, path: Path) -> bool:
    """Whether a file could define this name, judged without the cost of parsing it. An escape could spell any name."""
    with suppress(Refused):
        text = _composed(read_text(path, max_bytes=MAX_SCRIPT_BYTES))
        return (
            _stem(path) == name
            or name in re.sub(r"\\[\r\n\u2028\u2029]*", "", text)
            or not re.fullmatch(r"[\w .:-]+", name)
            or bool(re.search(r"\\[ux]", text))
        )
    return True


def _named(name: str, loaded: dict[Path, Script | Refused]) -> Script | None:
    for found in loaded.values():
        if isinstance(found, Script) and _composed(found.meta.name) == name:
            return found
    for path, found in loaded.items():
        if _stem(path) == name:
            if isinstance(found, Refused):
                raise found
            return found
    return None


def _not_found(name: str, places: list[_Place], workspace: Path) -> Refused:
    known: list[str] = []
    unread: list[str] = []
    seems_meant: list[Refused] = []
    for place in places:
        for path, found in _scripts_in(place, workspace).items():
            known.append(place.prefix + (found.meta.name if isinstance(found, Script) else _stem(path)))
            if isinstance(found, ScriptError):
                seems_meant += [found] if _declares(path, name.removeprefix(place.prefix)) else []
            elif isinstance(found, Refused):
                unread.append(str(found))
    if seems_meant:
        return seems_meant[0]
    unusable = ["It may be in a file that cannot be read:", *unread[:_MAX_FAULTS_SHOWN]] if unread else []
    return Refused(
        "\n".join([f"No workflow is named {name[:200]!r}. {suggestion(name, known)}", *unusable]), code="no_such_script"
    )


def saved_workflows(workspace: Path, plugins: Sequence[PluginFolder] = ()) -> list[Saved]:
    """Returns every saved workflow, in lookup order."""
    saved: list[Saved] = []
    taken: set[str] = set()
    for place in (each for each in _places(workspace, plugins) if each.prefix or not each.plugin):
        loaded = _scripts_in(place, workspace)
        for path, found in loaded.items():
            if isinstance(found, Script):
                name, description, fault = found.meta.name, found.meta.description, None
            else:
                name, description, fault = _stem(path), "", str(found)
            name = place.prefix + name
            saved.append(Saved(name, description, place.scope, str(path), name in taken, fault))
            taken.add(name)
        taken |= {place.prefix + _stem(path) for path in loaded}
    return saved


def _places(workspace: Path, plugins: Sequence[PluginFolder], own: str | None = None) -> list[_Place]:
    """Returns the places to search, in order."""
    project = [folder / tool / "workflows" for tool in (".claude", ".bb") for folder in project_folders(workspace)]
    scopes = dict.fromkeys(project, "project") | {_user_folder(): "user", bundled_folder(): "bundled"}
    return [
        *(_Place(plugin.root, "plugin", plugin) for plugin in plugins if plugin.name == own),
        *(_Place(folder, scope) for folder, scope in scopes.items()),
        *(_Place(plugin.root, "plugin", plugin, f"{plugin.name}:") for plugin in plugins),
        *(_Place(plugin.root, "plugin", plugin) for plugin in plugins if plugin.is_direct and plugin.name != own),
    ]


def _user_folder() -> Path:
    return Path.home() / ".claude" / "workflows"


def _scripts_in(
    place: _Place, workspace: Path, only: Callable[[Path], bool] | None = None
) -> dict[Path, Script | Refused]:
    """Loads the scripts in a place, and maps each path to its script or its error.

    Links out of the project are refused: an agent could create one, and an error would quote a line of its target.
    """
    allowed = (project_folders(workspace)[-1], _user_folder(), bundled_folder())
    loaded: dict[Path, Script | Refused] = {}
    plugin = place.plugin
    paths = [*plugin.files("workflows")] if plugin else sorted(filter(os.path.isfile, place.folder.glob("*.js")))
    for path in paths:
        try:
            if plugin:
                plugin.check_holds(path)
            if only and not only(path):
                continue
            if place.scope == "project" and not any(_is_within(path, each) for each in allowed):
                raise Refused(f"{path} links to a file outside the project. Copy it, or link it from {_user_folder()}.")
            loaded[path] = load_script(path)
        except Refused as refused:
            loaded[path] = refused
    return loaded


def _is_within(path: Path, folder: Path) -> bool:
    try:
        return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder))
    except ValueError:  # a NUL or a lone surrogate
        return False


def _stem(path: Path) -> str:
    return _composed(path.stem.removesuffix(".workflow"))


def _composed(name: str) -> str:
    """Normalizes a name to NFC, because macOS may save the é in a file's name as an e and an accent."""
    return unicodedata.normalize("NFC", name)


def _declares(broken: Path, name: str) -> bool:
    """Whether a file that fails to parse declares this name, so that its error is shown instead of "no such name"."""
    with suppress(Refused):
        text = read_text(broken, max_bytes=MAX_SCRIPT_BYTES)
        return re.search(rf"""name['"]?\s*:\s*['"`]{re.escape(name)}['"`]""", text) is not None
    return False
