"""Reads a run's scripts, agent files and instructions, either from its workspace or from one commit."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from perdure.common.errors import Refused
from perdure.model.plan import AgentType, Skill
from perdure.model.project import Plugin, ProjectSettings
from perdure.planning.definitions import agent_types, skills
from perdure.planning.instructions import project_instructions
from perdure.planning.plugins import distinct, plugins_for
from perdure.planning.settings_files import SettingsFile, settings_files
from perdure.script.find import resolve_child, resolve_script
from perdure.script.parse import INLINE_PATH
from perdure.script.parsed import Reference, Script, ScriptError
from perdure.script.plugins import PluginFolder, plugin_around, with_root
from perdure.tools.mcp.config import read_servers
from perdure.workspace.git.repository import GitError, Repository
from perdure.workspace.git.revisions import local_commit
from perdure.workspace.git.snapshots import files_at


@dataclass(frozen=True)
class Project:
    """A project's files. Even if they are read from a temporary copy, their paths are reported as in the checkout."""

    workspace: Path
    root: Path
    copy: Path
    """The folder that is read in place of `root`. It is `root` itself unless a commit is being read."""
    level: ProjectSettings = "none"
    plugin_folders: tuple[PluginFolder, ...] = ()
    """The run's plugins, with their manifests and their paths in the copy. `running` finds them."""
    plugin_warnings: tuple[str, ...] = ()
    own_plugin: str | None = None
    """The plugin that the run's script belongs to."""

    @cached_property
    def settings(self) -> list[SettingsFile]:
        """The settings files that apply, with their paths in the copy. Raises Refused."""
        return [] if self.level == "none" else settings_files(self.folder)

    @property
    def plugins(self) -> list[Plugin]:
        """The run's plugins, as a plan records them. They are in the same order as `plugin_folders`."""
        return [
            Plugin(each.name, self.shown(str(each.root)), tuple(each.declared("workflows")), each.is_direct)
            for each in self.plugin_folders
        ]

    def running(self, source: Reference, plugin_dirs: Iterable[str] = ()) -> tuple["Project", Script]:
        """Returns the project with the plugins that a run of this script has, and the script. Raises Refused."""
        plugins, warnings = plugins_for(self.workspace, map(self.in_copy, plugin_dirs), self.level, self.settings)
        script = resolve_script(self._in_copy(source), self.folder, plugins)
        if self.level == "none":
            return replace(self, plugin_warnings=tuple(warnings)), self._as_in_checkout(script)
        project = replace(self, plugin_folders=tuple(plugins), plugin_warnings=tuple(warnings))._with_plugin_of(script)
        script = project._as_in_checkout(script)
        project = replace(project, own_plugin=script.plugin)
        for reference in (each for each in script.children if each.file or ":" in (each.name or "")):
            with suppress(Refused):  # the script gets the error if it ever makes the call
                project = project._with_plugin_of(project._child_in_copy(reference))
        return project, script

    def as_planned(self, plugins: Iterable[Plugin], own: str | None) -> "Project":
        """Returns the project with the plugins that a plan has recorded, as far as it takes to find their scripts."""
        folders = [
            PluginFolder(each.name, self.in_copy(each.root), {"workflows": [*each.workflows]}, each.is_direct)
            for each in plugins
        ]
        return replace(self, plugin_folders=tuple(folders), own_plugin=own)

    def child(self, reference: Reference) -> Script:
        return self._as_in_checkout(self._child_in_copy(reference))

    def agent_types(self) -> dict[str, AgentType]:
        found = agent_types(self.folder, honours_project=self.level != "none")
        return {name: self.shown_type(kind) for name, kind in found.items()}

    def shown_type(self, kind: AgentType) -> AgentType:
        return replace(
            kind,
            instructions=self.shown(kind.instructions),
            tools=kind.tools and tuple(map(self.shown, kind.tools)),
            fault=kind.fault and self.shown(kind.fault),
            path=kind.path and self.shown(kind.path),
        )

    def instructions(self) -> tuple[str, list[str]]:
        text, warnings = project_instructions(self.folder)
        return self.shown(text), [*map(self.shown, warnings)]

    def skills(self) -> tuple[dict[str, Skill], list[str]]:
        found, warnings = skills(self.folder)
        shown = {name: replace(skill, folder=self.shown(skill.folder)) for name, skill in found.items()}
        return shown, [*map(self.shown, warnings)]

    def check_unchanged(self, file: Path) -> None:
        """Raises Refused if an MCP config differs from the commit's. It is never recorded, so it is read in place."""
        if self.copy != self.root and file.is_relative_to(self.root):
            committed = self.copy / file.relative_to(self.root)
            if not (committed.is_file() and read_servers([str(committed)]) == read_servers([str(file)])):
                raise Refused(f"{file} is not as that commit has it. Give --mcp-config a file outside the repository.")

    def shown(self, text: str) -> str:
        return text.replace(str(self.copy), str(self.root))

    @property
    def folder(self) -> Path:
        """The workspace, in the copy."""
        return self.copy / self.workspace.relative_to(self.root)

    def in_copy(self, file: str) -> Path:
        """Returns the same path in the copy. Symlinks in the untrusted checkout are not followed."""
        if "\0" in file or self.copy == self.root:
            return self.workspace / file
        path = Path(os.path.normpath(self.workspace / file))
        for above in (*reversed(path.parents), path):
            if (real := Path(os.path.realpath(above))).is_relative_to(self.root):
                return self.copy / real.relative_to(self.root) / path.relative_to(above)
        return path

    def _in_copy(self, reference: Reference) -> Reference:
        if reference.file is None or "\0" in reference.file or self.copy == self.root:
            return reference
        return Reference(file=str(self.in_copy(reference.file)))

    def _child_in_copy(self, reference: Reference) -> Script:
        root = next((plugin.root for plugin in self.plugins if plugin.name == self.own_plugin), None)
        if root and reference.file:
            reference = Reference(file=with_root(reference.file, root))
        return resolve_child(self._in_copy(reference), self.folder, self.plugin_folders, self.own_plugin)

    def _with_plugin_of(self, script: Script) -> "Project":
        """Adds the plugin that a script lies in. It takes the place of another version that is given or installed."""
        try:
            known = self._plugin_of(script)
            around = plugin_around(Path(script.path)) if script.path != INLINE_PATH and not script.plugin else None
        except Refused as refused:
            return replace(self, plugin_warnings=(*self.plugin_warnings, f"A plugin is left out. {refused}"))
        plugin = around if around and not (known and known.root.is_relative_to(around.root)) else known
        if plugin is None or plugin.name == self.own_plugin:
            return self
        return replace(self, plugin_folders=tuple(distinct([replace(plugin, is_direct=True), *self.plugin_folders])))

    def _plugin_of(self, script: Script) -> PluginFolder | None:
        """Returns the innermost of the run's plugins that holds a script in the copy."""
        if script.plugin or script.path == INLINE_PATH:
            return next((each for each in self.plugin_folders if each.name == script.plugin), None)
        holding = [each for each in self.plugin_folders if each.holds(Path(os.path.realpath(script.path)))]
        return max(holding, key=lambda each: len(each.root.parts), default=None)

    def _as_in_checkout(self, script: Script) -> Script:
        # A repository can be a plugin and have scripts of its own, which see the project's names first.
        if (plugin := self._plugin_of(script)) and not Path(script.path).is_relative_to(plugin.root / ".claude"):
            script = replace(script, plugin=plugin.name)
        path = self.shown(script.path)
        warnings = tuple(replace(each, location=replace(each.location, file=path)) for each in script.warnings)
        return replace(script, path=path, warnings=warnings)


@contextmanager
def project_at(workspace: Path, commit: str | None, level: ProjectSettings | None) -> Iterator[Project]:
    if commit is None:
        yield Project(workspace, workspace, workspace, level or "none")
        return
    repository = _repository_around(workspace)
    try:
        with files_at(repository, commit) as copy:
            yield (project := Project(workspace, repository.root, copy, level or "none"))
    except GitError as error:
        raise Refused(f"The files of commit {commit[:12]} cannot be read: {error}") from None
    except ScriptError as error:
        raise ScriptError(error.message, replace(error.location, file=project.shown(error.location.file))) from None
    except Refused as error:
        raise Refused(
            f"{project.shown(str(error))} (The project's files are those of commit {commit[:12]}.)", code=error.code
        ) from None


def config_commit(workspace: Path, ref: str) -> str:
    try:
        commit = local_commit("--config-ref", ref, _repository_around(workspace))
    except GitError:
        commit = None
    if commit is None:
        raise Refused(f"--config-ref {ref} is no commit of this repository. Fetch it, or try origin/{ref}.")
    return commit


def _repository_around(workspace: Path) -> Repository:
    if (repository := Repository.around(workspace)) is None:
        raise Refused(f"--config-ref needs a git repository, and {workspace} is in none.")
    return repository
