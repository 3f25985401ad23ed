"""Creates a worktree's two git folders, with the checkout's settings: one for agents, and one for the engine."""

import os
import re
import shutil
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from perdure.common.values import digest
from perdure.workspace.git import lfs
from perdure.workspace.git.filters import LFS, Filters, filter_settings, words_of
from perdure.workspace.git.repository import Repository, is_plain

_CONVERSION = re.compile(r"core\.(autocrlf|eol|safecrlf|symlinks|checkroundtripencoding|sparsecheckout(cone)?)")
_FOR_AGENTS = re.compile(
    r"remote\..+\.(url|fetch|promisor|partialclonefilter)|submodule\.(.+\.)?(url|active)|diff\..+\.textconv"
)
_GITS_OWN = {
    *("config", "config.worktree", "commondir", "HEAD", "index", "objects", "refs", "packed-refs", "reftable", "logs"),
    *("hooks", "info", "modules", "worktrees", "shallow", "core", "extensions", "include", "filter", LFS),
    *("http", "credential", "url", "remote", "alias", "user"),
}
_USERS_FILES = {"core.excludesfile": "ignore", "core.attributesfile": "attributes"}


def make_own_git_dir(origin: Repository, own: Path, included: Sequence[str]) -> str:
    """Creates the engine's git folder, which names no program. Returns a digest of what decides the files' form."""
    own.mkdir(parents=True)
    origin.init_like(own)
    never_committed = "".join("/" + re.sub(r"([*?\[\\ ])", r"\\\1", name) + "\n" for name in included)
    files = {
        "exclude": _read(origin.common_dir / "info/exclude") + b"\n" + os.fsencode(never_committed),
        "attributes": _read(origin.common_dir / "info/attributes"),
        "sparse-checkout": _read(origin.git_dir / "info/sparse-checkout"),
        **{f"user-{name}": users_file(origin, key) for key, name in _USERS_FILES.items()},
    }
    for folder in ("hooks", "info"):
        (own / folder).mkdir()
    for name, content in files.items():
        (own / "info" / name).write_bytes(content)
    conversion = [(key, value) for _, key, value in origin.configuration if _CONVERSION.fullmatch(key)]
    configure(own, [("core.bare", "false"), *conversion, *_users_files_in(str(own))])
    return digest([conversion, [content.hex() for content in files.values()]])


def make_agents_git_dir(origin: Repository, own: Path, git_dir: Path, files: Path) -> str:
    """Creates the git folder that agents use. Returns the refs that it begins with, as lines of `packed-refs`."""
    shutil.copytree(own, git_dir)
    inherited = [(key, value) for _, key, value in origin.configuration if _FOR_AGENTS.fullmatch(key)]
    if promisor := origin.setting("extensions.partialclone"):
        inherited.append((f"remote.{promisor}.promisor", "true"))
    # Paths are relative, because the sandbox shows the worktree in another place.
    from_files = os.path.relpath(git_dir, files)
    if git_dir.parent != files:
        inherited.append(("core.worktree", os.path.relpath(files, git_dir)))
        (files / ".git").write_bytes(os.fsencode(f"gitdir: {from_files}\n"))
    configure(git_dir, [*origin.author.items(), *inherited, *_users_files_in(from_files)])
    return share_history(origin, git_dir)


def share_history(origin: Repository, git_dir: Path, *more_refs: str) -> str:
    """Lends a git folder the checkout's objects, and copies its refs. Returns those as lines of `packed-refs`."""
    (git_dir / "objects/info/alternates").write_bytes(bytes(origin.common_dir / "objects") + b"\n")
    if shallow := _read(origin.common_dir / "shallow"):
        (git_dir / "shallow").write_bytes(shallow)
    # The refs are copied, so that `main` and `origin/main` mean here what they do in the checkout.
    folders = "refs/heads", "refs/remotes", "refs/tags", *more_refs
    refs = origin.git("for-each-ref", "--format=%(objectname) %(refname)", *folders)
    (git_dir / "packed-refs").write_bytes(os.fsencode(refs + "\n" if refs else ""))
    return refs


def install_filters(origin: Repository, git_dir: Path, filters: Filters) -> list[str]:
    """Gives agents' git the filters, with their settings and keys. Returns the names that it added to `git_dir`."""
    words = words_of(filters) - _GITS_OWN
    sections = (*(f"{word}." for word in words), *(f"filter.{name}." for name in filters))
    settings = [(key, value) for _, key, value in origin.configuration if key.startswith(sections)]
    configure(
        git_dir, [*settings, *filter_settings(filters).items(), *(lfs.SETTINGS if LFS in filters else {}).items()]
    )
    kept = {each.name: each for folder in (origin.common_dir, origin.git_dir) for each in folder.iterdir()}
    names = [name for name in words & kept.keys() if is_plain(kept[name])]
    for name in names:
        if kept[name].is_dir():
            shutil.copytree(kept[name], git_dir / name, symlinks=True)
        else:
            shutil.copy2(kept[name], git_dir / name)
    return names


def switch_off_filters(git_dir: Path, names: Collection[str]) -> None:
    configure(git_dir, filter_settings({}, off=names).items())


def _users_files_in(git_dir: str) -> list[tuple[str, str]]:
    return [(key, f"{git_dir}/info/user-{name}") for key, name in _USERS_FILES.items()]


def users_file(origin: Repository, key: str) -> bytes:
    """Reads the ignore or attributes file that the user has for all repositories."""
    default = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "git", _USERS_FILES[key])
    named = origin.setting(key)
    file = origin.root / os.path.expanduser(default if named is None else named)
    return _read(file if file.is_relative_to(origin.root) else file.resolve())


def _read(file: Path) -> bytes:
    """Reads an optional file. An agent in the workspace could have replaced it with a link to a secret."""
    return file.read_bytes() if is_plain(file) and file.is_file() else b""


def configure(git_dir: Path, settings: Iterable[tuple[str, str]]) -> None:
    """Appends settings to the configuration file, which is much quicker than running `git config` for each."""

    def quoted(text: str) -> str:
        return '"' + re.sub(r'(["\\])', r"\\\1", text).replace("\n", r"\n") + '"'

    with (git_dir / "config").open("ab") as file:
        for key, value in settings:
            section, *inner, name = key.split(".")
            header = f"{section} {quoted('.'.join(inner))}" if inner else section
            file.write(os.fsencode(f"[{header}]\n\t{name} = {quoted(value)}\n"))
