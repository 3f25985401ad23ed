"""Finds the plugins that a run is given, and those that its project enables and Claude Code has installed."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from perdure.common.errors import Refused
from perdure.common.values import AnyPath, Json, JsonObject
from perdure.model.project import ProjectSettings
from perdure.planning.settings_files import SettingsFile, settings_files
from perdure.script.find import Saved, project_folders, saved_workflows
from perdure.script.plugins import PluginFolder, json_object, marketplace_entries, plugin_at, read_plugin

_MAX_NAMES_SHOWN = 5


def plugins_for(
    workspace: Path,
    folders: Iterable[str | Path],
    level: ProjectSettings,
    settings: list[SettingsFile] | None = None,
) -> tuple[list[PluginFolder], list[str]]:
    """Returns the given and the installed plugins, and warnings. Raises Refused if a given one cannot be used."""
    if level == "none":
        return [], ["--plugin-dir applies only with --project-settings permissions or all."] if [*folders] else []
    given = [plugin_at(workspace / folder) for folder in folders]
    enabled = _enabled(settings_files(workspace) if settings is None else settings)
    taken = {plugin.name for plugin in given}
    installed, warnings = _installed([key for key in enabled if key.partition("@")[0] not in taken], workspace)
    return distinct([*given, *installed]), warnings


def workflows_in(workspace: Path, folders: Iterable[AnyPath], level: ProjectSettings) -> tuple[list[Saved], list[str]]:
    """Returns every workflow that can be run by name, and warnings about the plugins that are left out."""
    settings, unread = [], []
    try:
        settings = [] if level == "none" else settings_files(workspace)
    except Refused as refused:
        unread = [str(refused)]
    given = [os.path.abspath(os.path.expanduser(folder)) for folder in folders]
    plugins, warnings = plugins_for(workspace, given, level, settings)
    return saved_workflows(workspace, plugins), [*unread, *warnings]


def distinct(plugins: Iterable[PluginFolder]) -> list[PluginFolder]:
    """Returns the first plugin of each name."""
    by_name: dict[str, PluginFolder] = {}
    for plugin in plugins:
        by_name.setdefault(plugin.name, plugin)
    return [*by_name.values()]


def _enabled(settings: list[SettingsFile]) -> list[str]:
    """Returns the enabled plugins, each as name@marketplace."""
    stated = {key: value for file in settings for key, value in _object(file.values.get("enabledPlugins")).items()}
    return [key for key, value in stated.items() if value is True or isinstance(value, list)]


def _installed(keys: list[str], workspace: Path) -> tuple[list[PluginFolder], list[str]]:
    if not keys:
        return [], []
    index = _store() / "installed_plugins.json"
    try:
        records = _object(json_object(index).get("plugins")) if os.path.lexists(index) else {}
    except Refused as refused:
        return [], [f"The installed plugins are left out. {refused}"]
    markets = {name: _entries(name) for name in {key.partition("@")[2] for key in keys}}
    plugins, warnings, missing = [], [], []
    for key in keys:
        name, _, market = key.partition("@")
        if (root := _root(records.get(key), workspace)) is None:
            missing.append(key[:100])
            continue
        entry = next((each for each in markets[market] if each.get("name") == name), {"name": name})
        try:
            plugins.append(read_plugin(root, entry, is_direct=False))
        except Refused as refused:
            warnings.append(f"The plugin {key[:100]} is left out. {refused}")
    if missing:
        more = f" and {len(missing) - _MAX_NAMES_SHOWN} more" if len(missing) > _MAX_NAMES_SHOWN else ""
        warnings.append(
            f"These plugins are enabled but not installed: {', '.join(missing[:_MAX_NAMES_SHOWN])}{more}. "
            "Install them with Claude Code, or give their folders to --plugin-dir."
        )
    return plugins, warnings


def _root(records: Json, workspace: Path) -> Path | None:
    """Returns the folder of the version that was installed for this project, or else for the user, or else any."""
    here = [*map(str, project_folders(workspace))]
    listed = [_object(each) for each in (records if isinstance(records, list) else [records])]
    for record in sorted(listed, key=lambda each: (each.get("projectPath") not in here, "projectPath" in each)):
        if isinstance(path := record.get("installPath"), str) and os.path.isabs(path) and os.path.isdir(path):
            return Path(os.path.realpath(path))
    return None


def _entries(market: str) -> list[JsonObject]:
    folder = _store() / "marketplaces" / market
    with suppress(Refused):
        known = _object(json_object(_store() / "known_marketplaces.json").get(market))
        folder = Path(str(known.get("installLocation") or folder))
    return marketplace_entries(Path(os.path.realpath(folder))) if os.path.isdir(folder) else []


def _store() -> Path:
    return Path.home() / ".claude" / "plugins"


def _object(value: Json) -> JsonObject:
    return value if isinstance(value, dict) else {}
