"""Reads a Claude Code plugin's folder: its manifest, and where its agents, skills, commands and workflows are.

The worker reads these files outside any sandbox, so neither a link nor a path in a manifest may lead out of the plugin.
"""

import os
import re
import stat
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from perdure.common.errors import Refused
from perdure.common.text import read_text
from perdure.common.values import Json, JsonObject, parse_json

Part = Literal["agents", "skills", "commands", "workflows"]
PARTS: tuple[Part, ...] = ("agents", "skills", "commands", "workflows")
ROOT_VARIABLE = "CLAUDE_PLUGIN_ROOT"
MANIFEST, MARKETPLACE = ".claude-plugin/plugin.json", ".claude-plugin/marketplace.json"

_MAX_JSON_BYTES = 8 << 20
_NAME = re.compile(r"[^\s:/\\\x00-\x1f\ud800-\udfff]{1,100}")


@dataclass(frozen=True)
class PluginFolder:
    name: str
    root: Path
    """A path without links. It is never resolved again, so a link that later takes its place leads nowhere."""
    manifest: JsonObject
    """Its plugin.json, together with its entry in a marketplace."""
    is_direct: bool = True
    """Whether --plugin-dir names it or a script lies in it, as opposed to its merely being installed."""

    def holds(self, path: Path) -> bool:
        return _holds(self.root, path)

    def declared(self, part: Part) -> list[str]:
        """Returns the files and folders that hold a part, as the manifest writes them."""
        if self.manifest.get(part) is None:
            return [part]
        listed = _paths(self.manifest[part])
        return [part, *listed] if part == "skills" and self.manifest.get("source") not in (".", "./") else listed

    def files(self, part: Part) -> dict[Path, tuple[str, ...]]:
        """Maps each file of a part to its subfolders, which belong in its name. A file may still link to elsewhere."""
        found: dict[Path, tuple[str, ...]] = {}
        for place in filter(self.holds, (self.root / each for each in self.declared(part))):
            if part == "skills":
                found |= dict.fromkeys([place / "SKILL.md", *sorted(place.glob("*/SKILL.md"))], ())
            elif os.path.isfile(place):
                found |= {place: ()} if place.suffix in ((".js", ".mjs") if part == "workflows" else (".md",)) else {}
            else:
                paths = sorted(place.glob("*.js") if part == "workflows" else place.rglob("*.md"))
                found |= {path: path.relative_to(place).parts[:-1] for path in paths}
        if part == "skills" and not any(map(os.path.isfile, found)):
            found = {self.root / "SKILL.md": ()}
        return {Path(os.path.normpath(path)): folders for path, folders in found.items() if os.path.isfile(path)}

    def mapped_commands(self) -> dict[str, JsonObject]:
        """Returns the commands that the manifest itself names, each with its `source` or its `content`."""
        mapped = self.manifest.get("commands")
        return (
            {name: each for name, each in mapped.items() if isinstance(each, dict)} if isinstance(mapped, dict) else {}
        )

    def check_holds(self, path: Path) -> None:
        if not self.holds(path):
            raise Refused(f"{path} links to a file outside the plugin {self.name}. Copy it into the plugin.")

    def faults(self) -> list[str]:
        """Returns a warning for each path in the manifest that cannot be used."""
        return [
            f"The {part} at {path[:200]!r} are left out of the plugin {self.name}: no such path is inside {self.root}."
            for part in PARTS
            for path in self.declared(part)
            if not (self.holds(self.root / path) and os.path.exists(self.root / path))
            and (path != part or os.path.lexists(self.root / path))
        ]


def with_root(text: str, root: str | Path) -> str:
    return text.replace(f"${{{ROOT_VARIABLE}}}", str(root))


def plugin_at(folder: Path) -> PluginFolder:
    """Returns the plugin that --plugin-dir names. Raises Refused."""
    if not os.path.isdir(folder):
        raise Refused(f"--plugin-dir {folder} is not a folder. Check the path.")
    root = Path(os.path.realpath(folder))
    entries = _entries(root)
    if not (entries or any(os.path.lexists(root / name) for name in (MANIFEST, *PARTS, "hooks", "SKILL.md"))):
        raise Refused(f"--plugin-dir {folder} is not a plugin. Give the folder that holds {MANIFEST} or workflows.")
    return read_plugin(root, entries[0] if entries else {})


def plugin_around(file: Path) -> PluginFolder | None:
    """Returns the nearest plugin that a file lies in. Raises Refused if that one's manifest cannot be used."""
    real = Path(os.path.realpath(file))
    for root in _upward(real.parent):
        if (entries := _entries(root)) or os.path.lexists(root / MANIFEST):
            plugins = [read_plugin(root, entry) for entry in entries or [{}]]  # several may share one folder
            return next((each for each in plugins if real in each.files("workflows")), plugins[0])
    for folder in _upward(real.parent):
        if os.path.lexists(folder / MARKETPLACE):
            json_object(folder / MARKETPLACE, within=folder)  # a broken one may be all that describes the plugin
    return None


def read_plugin(root: Path, entry: JsonObject, *, is_direct: bool = True) -> PluginFolder:
    """Reads the plugin in a folder. `entry` is what a marketplace says of it. Raises Refused."""
    manifest = entry
    if os.path.lexists(root / MANIFEST):
        own = json_object(root / MANIFEST, within=root)
        added = {
            part: [*_paths(own.get(part) or part), *_paths(entry[part])]
            for part in PARTS
            if entry.get(part) and not isinstance(own.get(part), dict)
        }
        manifest = {name: value for name, value in entry.items() if name != "source"} | own | added
    name = manifest.get("name") or root.name
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        raise Refused(f"The plugin in {root} has the name {name!r:.100}. In {MANIFEST}, give it one like my-plugin.")
    return PluginFolder(name, root, manifest, is_direct)


def marketplace_entries(folder: Path) -> list[JsonObject]:
    """Returns the entries of the marketplace in a folder. One that cannot be read describes no plugin."""
    try:
        listed = json_object(folder / MARKETPLACE, within=folder).get("plugins")
    except Refused:
        return []
    return [entry for entry in listed if isinstance(entry, dict)] if isinstance(listed, list) else []


def json_object(path: Path, *, within: Path | None = None) -> JsonObject:
    if not os.path.isfile(path) or (within and not _holds(within, path)):  # reading a pipe could block for ever
        raise Refused(f"{path} is not a file{f' inside {within}' if within else ''}. Replace it with one.")
    try:
        value = parse_json(read_text(path, max_bytes=_MAX_JSON_BYTES))
    except ValueError as error:
        raise Refused(f"{path} is not valid JSON: {error}. Fix the file.") from None
    if not isinstance(value, dict):
        raise Refused(f"{path} does not hold a JSON object. Fix the file.")
    return value


def _entries(root: Path) -> list[JsonObject]:
    """Returns what the nearest marketplace that lists this folder says of it."""
    for folder in _upward(root):
        local = [entry for entry in marketplace_entries(folder) if isinstance(entry.get("source"), str)]
        if found := [entry for entry in local if os.path.normpath(folder / entry["source"]) == str(root)]:
            return found
    # A repository that is one plugin may list itself by its URL.
    entries = marketplace_entries(root)
    is_by_url = len(entries) == 1 and isinstance(entries[0].get("source"), dict)
    return entries if is_by_url and any(os.path.isdir(root / part) for part in PARTS) else []


def _upward(folder: Path) -> list[Path]:
    """Returns a folder and its parents up to its repository's root, short of the home and of folders like /tmp."""
    found = []
    for each in (folder, *folder.parents)[:-1]:
        if not os.path.isdir(each) or each.stat().st_mode & stat.S_ISVTX or str(each) == os.path.realpath(Path.home()):
            break
        found.append(each)
        if os.path.exists(each / ".git"):
            break
    return found


def _holds(root: Path, path: Path) -> bool:
    try:
        return all(Path(form(path)).is_relative_to(root) for form in (os.path.normpath, os.path.realpath))
    except ValueError:  # a NUL or a lone surrogate
        return False


def _paths(declared: Json) -> list[str]:
    """Returns the paths in a manifest's value: one path, a list, or a map of commands to their sources."""
    if isinstance(declared, dict):
        declared = [each["source"] for each in declared.values() if isinstance(each, dict) and "source" in each]
    return [str(each) for each in (declared if isinstance(declared, list) else [declared])]
