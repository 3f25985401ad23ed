"""Reads a run's scripts, agent files and instructions, either from its workspace or from one commit."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from perdure.common.errors import Refused
from perdure.model.plan import AgentType, Skill
from perdure.model.project import ProjectSettings
from perdure.planning.definitions import agent_types, skills
from perdure.planning.instructions import project_instructions
from perdure.planning.settings_files import SettingsFile, settings_files
from perdure.script.find import resolve_child, resolve_script
from perdure.script.parsed import Reference, Script, ScriptError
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

    @cached_property
    def settings(self) -> list[SettingsFile]:
        """The settings files that apply, with their paths in the copy. Raises Refused."""
        return [] if self.level == "none" else settings_files(self.folder)

    def script(self, reference: Reference) -> Script:
        return self._as_in_checkout(resolve_script(self._in_copy(reference), self.folder))

    def child(self, reference: Reference) -> Script:
        return self._as_in_checkout(resolve_child(self._in_copy(reference), self.folder))

    def agent_types(self) -> dict[str, AgentType]:
        found = agent_types(self.folder)
        return {name: replace(kind, fault=kind.fault and self.shown(kind.fault)) for name, kind in found.items()}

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

    def _in_copy(self, reference: Reference) -> Reference:
        """Returns the reference to the same file in the copy. Symlinks in the untrusted checkout are not followed."""
        if reference.file is None or "\0" in reference.file or self.copy == self.root:
            return reference
        path = Path(os.path.normpath(self.workspace / reference.file))
        for above in reversed(path.parents):
            if (real := Path(os.path.realpath(above))).is_relative_to(self.root):
                return Reference(file=str(self.copy / real.relative_to(self.root) / path.relative_to(above)))
        return Reference(file=str(path))

    def _as_in_checkout(self, script: Script) -> Script:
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
        raise Refused(f"{project.shown(str(error))} (The project's files are those of commit {commit[:12]}.)") from None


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
