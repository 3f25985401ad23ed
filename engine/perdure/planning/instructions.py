"""Reads a project's CLAUDE.md and AGENTS.md, and the files that they import."""

import os
import re
from pathlib import Path

from perdure.common.errors import Refused
from perdure.common.text import read_text, size_in_words
from perdure.script.find import project_folders
from perdure.workspace.sandbox.policy import is_secret

MAX_FILE_BYTES = 512 << 10
INSTRUCTION_FILES = ("CLAUDE.md", ".claude/CLAUDE.md", "AGENTS.md")
_MAX_HOPS = 5
_CODE = re.compile(r"^[ \t]*(```|~~~).*?(?:^[ \t]*\1|\Z)|`[^`\n]*`|<!--.*?(?:-->|\Z)", re.S | re.M)
_IMPORT = re.compile(r"(?<![^\s(*_])@((?:\\ |\S)+)")


def project_instructions(workspace: Path) -> tuple[str, list[str]]:
    """Returns the project's instructions, and a warning for each import that was left out.

    Each folder from the repository's root down to the workspace contributes the first of `INSTRUCTION_FILES` that it has.
    """
    folders = project_folders(workspace)
    reader = InstructionReader(folders[-1])
    for folder in reversed(folders):
        if path := next((folder / name for name in INSTRUCTION_FILES if (folder / name).is_file()), None):
            reader.check_readable(path)
            reader.read(path)
    return "\n\n".join(reader.sections.values()), reader.warnings


class InstructionReader:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._imported = 0
        self._seen: set[str] = set()
        """The imports that were already read or refused, so that each is handled only once."""
        self.sections: dict[Path, str] = {}
        self.warnings: list[str] = []

    def may_read(self, path: Path) -> bool:
        """Whether a file is in the project and not secret. The worker could otherwise reveal what the sandbox hides."""
        return path.resolve().is_relative_to(self._root) and not is_secret(path.resolve())

    def check_readable(self, path: Path) -> None:
        if not self.may_read(path):
            raise Refused(f"{path} links to a file outside the project. Replace the link with a copy.")

    def read(self, path: Path, hops: int = 0, *, text: str | None = None) -> None:
        if path.resolve() in self.sections:
            return
        text = (text or read_text(path, max_bytes=MAX_FILE_BYTES)).strip()
        if hops and self._imported + len(text) > MAX_FILE_BYTES:
            raise Refused(f"The imports are larger than the limit of {size_in_words(MAX_FILE_BYTES)} in all.")
        self._imported += len(text) if hops else 0
        self.sections[path.resolve()] = f"The project's instructions, from {path}:\n\n{text}"
        for name in dict.fromkeys(_IMPORT.findall(_CODE.sub(" ", text))):
            if (target := _file_named(name, path.parent)) and os.path.realpath(target) not in self._seen:
                if hops < _MAX_HOPS:  # otherwise a shorter chain of imports may still reach it
                    self._seen.add(os.path.realpath(target))
                try:
                    self._import(target, hops + 1)
                except Refused as refused:
                    self.warnings.append(f"{path} imports {name}, which is left out. {refused}")

    def _import(self, path: Path, hops: int) -> None:
        if not self.may_read(path):
            raise Refused("It is outside the project, or in a place for secrets.")
        if hops > _MAX_HOPS and path.resolve() not in self.sections:
            raise Refused(f"It is more than {_MAX_HOPS} imports deep.")
        self.read(path, hops)


def _file_named(name: str, folder: Path) -> Path | None:
    """Returns the file that an @name refers to, or None if it is only a mention, such as of a person or a package."""
    name = name.replace("\\ ", " ").partition("#")[0].replace("\0", "")
    paths = (os.path.normpath(folder / os.path.expanduser(each)) for each in (name, name.rstrip(".,;:!?)*_")))
    return next((Path(path) for path in paths if os.path.isfile(path)), None)
