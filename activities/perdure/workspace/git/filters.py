"""The user's clean and smudge filters, such as git-crypt and git-lfs, and the settings that run them."""

import re
import shlex
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

from perdure.common.values import digest
from perdure.workspace.git.repository import Repository

Filters = dict[str, dict[str, str]]
"""Each filter's commands, by the filter's name and then by `clean`, `smudge` or `process`."""

LFS = "lfs"
ATTRIBUTE_FILES = ":(glob)**/.gitattributes"
_KINDS = ("clean", "smudge", "process")


def configured_filters(repository: Repository) -> Filters:
    found: Filters = {}
    for key, command in {key: value for _, key, value in repository.configuration}.items():
        name, _, kind = key.removeprefix("filter.").rpartition(".")
        if key.startswith("filter.") and kind in _KINDS and command:
            found.setdefault(name, {})[kind] = command
    return found


def filter_digests(repository: Repository) -> dict[str, tuple[str, ...]]:
    """Returns what a plan records of the filters of a checkout and its submodules. A command may hold a password."""
    digests: dict[str, tuple[str, ...]] = {}
    for each in repository.with_submodules():
        # git ignores a filter that is not configured. In a locked repository, that would commit secrets as they are.
        digests = {name: () for name in named_filters(each) if "crypt" in name} | digests
        for name, commands in configured_filters(each).items():
            digests[name] = tuple({*digests.get(name, ()), digest(commands)})
    return digests


def unchanged_filters(repository: Repository, digests: Mapping[str, Sequence[str]] | None) -> Filters:
    """Returns the filters that are still as they were recorded. A run that recorded none uses the present ones."""
    found = configured_filters(repository).items()
    return {name: commands for name, commands in found if digests is None or digest(commands) in digests.get(name, ())}


def named_filters(repository: Repository) -> set[str]:
    """Returns the filters that the checkout's .gitattributes files name, whether or not they are configured."""
    search = "grep", "-hE", "--no-color", "--no-recurse-submodules", "^[^#].*[[:space:]]filter="
    lines = repository.git(*search, "--", ATTRIBUTE_FILES, ok=(0, 1))
    return set(re.findall(r"\sfilter=(\S+)", lines))


def filter_settings(filters: Filters, off: Collection[str] = (), launch: Sequence[str] = ()) -> dict[str, str]:
    """Returns the settings that run some filters, and that switch others off.

    `launch`, if given, is the start of a command line that acts like `sh -c`, but in the sandbox.
    Every filter is required, because git would otherwise store the plain text of a file whose filter fails.
    """
    settings = {f"filter.{name}.{kind}": "" for name in off for kind in (*_KINDS, "required")}
    for name, commands in filters.items():
        settings |= {f"filter.{name}.{kind}": "/bin/cat" for kind in ("clean", "smudge")}
        settings[f"filter.{name}.required"] = "true"
        for kind, command in commands.items():
            settings[f"filter.{name}.{kind}"] = _launched(launch, kind, command) if launch else command
    return settings


def _launched(launch: Sequence[str], kind: str, command: str) -> str:
    if kind == "process":
        return shlex.join([*launch, command])
    # git quotes the file's name for one shell only, so the name travels as an argument.
    inner = re.sub("%[%f]", lambda found: '"$1"' if found[0] == "%f" else "%", command)
    return shlex.join([*launch, inner, "sh"]).replace("%", "%%") + " %f"


def words_of(filters: Filters) -> set[str]:
    """Returns the words in the filters' names and commands. A tool names its own settings and files after itself."""
    text = " ".join(f"{name} {' '.join(commands.values())}" for name, commands in filters.items())
    return set(re.findall(r"[\w.-]+", text))


def programs_of(filters: Filters) -> set[Path]:
    """Returns the absolute paths in the filters' commands."""
    text = " ".join(command for commands in filters.values() for command in commands.values())
    found = re.findall(r"""'(/[^']+)'|"(/[^"]+)"|(?:^|[\s=:])(/[^\s;|&'"]+)""", text)
    return {Path("".join(groups)) for groups in found}


def filters_of(git: Callable[..., str], paths: Collection[str], *options: str) -> dict[str, str]:
    """Returns the name of the filter of each path that has one."""
    if not paths:
        return {}
    fields = git("check-attr", *options, "-z", "--stdin", "filter", stdin="\0".join(paths) + "\0").split("\0")
    pairs = zip(fields[::3], fields[2::3], strict=False)
    return {path: name for path, name in pairs if name not in ("unspecified", "unset", "set")}
