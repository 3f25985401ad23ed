"""Reads the instructions beyond a project's main CLAUDE.md: .claude/rules, CLAUDE.local.md and those of subfolders."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from perdure.common.errors import Refused
from perdure.common.front_matter import FrontMatter, front_matter
from perdure.common.text import listed, read_text, size_in_words
from perdure.model.plan import Plan
from perdure.model.project import ScopedInstructions
from perdure.planning.instructions import INSTRUCTION_FILES, MAX_FILE_BYTES, InstructionReader
from perdure.planning.project import Project
from perdure.script.find import project_folders
from perdure.workspace.git.repository import Repository

_LOCAL_FILE = "CLAUDE.local.md"
_MAX_CHARACTERS = 4 << 20
_MAX_WALKED_FOLDERS = 5000
_LIST_SYNTAX = re.compile(r"""^\s*-\s+|["']|\A\[|\]\Z""", re.M)
"""What remains of a list that is not valid YAML, as when a glob begins with an unquoted star."""


@dataclass(frozen=True)
class _File:
    path: Path
    base: Path
    """The folder that it belongs to."""
    is_rule: bool = False


@dataclass
class _Read:
    general: list[str] = field(default_factory=list)
    scoped: list[ScopedInstructions] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    size: int = 0


def with_further_instructions(plan: Plan, project: Project) -> Plan:
    """Returns the plan with the further instructions, or with a warning that it lacks them."""
    if project.level == "none" or not (files := list(_files(project))):
        return plan
    if project.level != "all":
        names = [os.path.relpath(file.path, project.folder) for file in files]
        warning = f"The instructions in {listed(names)} apply only with --project-settings all."
        return replace(plan, warnings=(*plan.warnings, warning))
    read = _Read()
    for file in files:
        try:
            _read(file, project, read)
        except Refused as refused:
            read.warnings.append(f"Some instructions are left out. {refused}")
    return replace(
        plan,
        project_instructions="\n\n".join(filter(None, [plan.project_instructions, *read.general])),
        scoped_instructions=tuple(read.scoped),
        warnings=(*plan.warnings, *map(project.shown, read.warnings)),
    )


def _read(file: _File, project: Project, read: _Read) -> None:
    reader = InstructionReader(project_folders(project.folder)[-1])
    reader.check_readable(file.path)
    text = read_text(file.path, max_bytes=MAX_FILE_BYTES)
    parts = (front_matter(text, file.path, ["paths"]) if file.is_rule else None) or FrontMatter({}, text)
    if not parts.body.strip():
        return
    reader.read(file.path, text=parts.body)
    text = project.shown("\n\n".join(reader.sections.values()))
    if read.size + len(text) > _MAX_CHARACTERS:
        raise Refused(f"With {file.path}, they would pass the limit of {size_in_words(_MAX_CHARACTERS)} in all.")
    read.size += len(text)
    read.warnings += reader.warnings
    globs = tuple(filter(None, map(str.strip, _LIST_SYNTAX.sub("", parts.settings.get("paths", "")).splitlines())))
    if globs or not project.folder.is_relative_to(file.base):
        read.scoped.append(
            ScopedInstructions(project.shown(str(file.path)), globs, project.shown(str(file.base)), text)
        )
    else:
        read.general.append(text)


def _files(project: Project) -> Iterator[_File]:
    above = project_folders(project.folder)[::-1]
    for folder in (*above, *_subfolders(project)):
        main = [path for name in INSTRUCTION_FILES if (path := folder / name).is_file()]
        # AGENTS.md only stands in for a CLAUDE.md. In the upper folders, the first file has already been read.
        paths = [path for path in main if path is main[0] or path.name != "AGENTS.md"][folder in above :]
        if main and folder in above:
            paths = [path for path in paths if path.resolve() != main[0].resolve()]
        rules = folder / ".claude" / "rules"
        found = sorted({*rules.rglob("*.md"), *rules.glob("*/*.md")})  # rglob does not enter symlinked folders
        yield from (_File(path, folder) for path in paths)
        yield from (_File(path, folder, is_rule=True) for path in found if path.is_file())
        if (folder / _LOCAL_FILE).is_file():
            yield _File(folder / _LOCAL_FILE, folder)


def _subfolders(project: Project) -> list[Path]:
    """Returns the folders below the workspace that have instructions. In a checkout, git knows which to skip."""
    top, names = project.folder, ("CLAUDE.md", "AGENTS.md", _LOCAL_FILE)
    if project.copy == project.root and (repository := Repository.around(top)):
        inside = top.relative_to(repository.root)
        patterns = [f":(glob)**/{name}" for name in (*names, ".claude/rules/**/*.md")]
        untracked = ["--others", "--exclude-standard"] * (project.level == "all")  # too slow for a mere warning
        files = [
            Path(name) for name in repository.git("ls-files", "-z", "--cached", *untracked, "--", *patterns).split("\0")
        ]
        paths = [top / file.relative_to(inside) for file in files if file.name and file.is_relative_to(inside)]
    else:
        paths = [
            Path(folder, name) for folder, entries in _walked(top) for name in entries if name in (*names, ".claude")
        ]
    folders = {_owner(path.relative_to(top)) for path in paths}
    return [top / folder for folder in sorted(folders - {Path()})]


def _walked(top: Path) -> Iterator[tuple[str, list[str]]]:
    for folder, folders, files in islice(os.walk(top), _MAX_WALKED_FOLDERS):
        yield folder, [*folders, *files]
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name != "node_modules")


def _owner(path: Path) -> Path:
    return Path(*path.parts[: path.parts.index(".claude")]) if ".claude" in path.parts else path.parent
