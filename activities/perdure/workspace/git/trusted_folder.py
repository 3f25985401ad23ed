"""The git folder in which a trusted command runs. It has the checkout's refs and remotes, and names no program."""

import os
import re
import secrets
import shutil
from dataclasses import dataclass
from pathlib import Path

from perdure.workspace.git import lfs
from perdure.workspace.git.git_dirs import configure, share_history
from perdure.workspace.git.repository import Git, Repository

_INHERITED = re.compile(r"remote\..+\.(fetch|promisor|partialclonefilter|gh-resolved)|http\..+|lfs\.(push)?url")
_SSH = re.compile(r"ssh://(?:[^@/]+@)?([^:/]+)(?::\d+)?/(.+)|(?:[^@/:]+@)?([^:/]+):(?!//|:)/?(.+)")


@dataclass(frozen=True)
class Remote:
    name: str
    url: str
    push_url: str

    @property
    def folders(self) -> set[Path]:
        """Returns where it is, if it is on this machine."""
        paths = (url.removeprefix("file://") for url in (self.url, self.push_url))
        return {Path(path).resolve() for path in paths if path.startswith("/")}


def remotes_of(repository: Repository, *, has_ssh: bool) -> list[Remote]:
    """Returns the remotes. The sandbox hides the user's SSH keys, so there an SSH address becomes an HTTPS one."""

    def address(name: str, *options: str) -> str:
        url = repository.git("remote", "get-url", *options, "--", name)
        if ssh := _SSH.fullmatch(url):
            return url if has_ssh else "https://" + "/".join(filter(None, ssh.groups()))
        return url if ":" in url.partition("/")[0] else str(repository.root / os.path.expanduser(url))

    return [Remote(name, address(name), address(name, "--push")) for name in repository.git("remote").splitlines()]


class TrustedFolder:
    def __init__(self, origin: Repository, path: Path, remotes: list[Remote]) -> None:
        self._origin, self._git_dir = origin, path / ".git"
        self._git = Git(origin, self._git_dir, path)
        self._git_dir.mkdir(parents=True)
        origin.init_like(self._git_dir)
        urls = [(f"remote.{each.name}.url", each.url) for each in remotes]
        urls += [(f"remote.{each.name}.pushurl", each.push_url) for each in remotes if each.push_url != each.url]
        inherited = [(key, value) for _, key, value in origin.configuration if _INHERITED.fullmatch(key)]
        own = {
            "core.bare": "false",
            "core.hooksPath": os.devnull,
            "gc.auto": "0",
            "maintenance.auto": "false",
            "credential.helper": "!gh auth git-credential",
        }
        configure(self._git_dir, [*own.items(), *origin.author.items(), *urls, *inherited])
        self._refs_at_start = set(share_history(origin, self._git_dir, "refs/perdure/heads").splitlines())
        if (store := lfs.store_of(origin)).is_dir():
            (self._git_dir / "lfs").mkdir()
            (self._git_dir / "lfs/objects").symlink_to(store)

    def update_checkout(self) -> None:
        """Gives the checkout the remote-tracking branches that the command has fetched or pushed."""
        listed = self._git("for-each-ref", "--format=%(objectname) %(refname)", "refs/remotes").splitlines()
        changed = [line.split(" ") for line in listed if line not in self._refs_at_start and not line.endswith("/HEAD")]
        if not changed:
            return
        objects = self._git_dir / "objects"
        # git takes a pack to exist once it has an index.
        for file in sorted(
            [*objects.glob("??/*"), *objects.glob("pack/pack-*")], key=lambda each: each.suffix == ".idx"
        ):
            if not (target := self._origin.common_dir / "objects" / file.relative_to(objects)).exists():
                target.parent.mkdir(exist_ok=True)
                Path(shutil.copy(file, target.with_name(f"tmp_{secrets.token_hex(6)}"))).replace(target)
        for commit, ref in changed:
            self._origin.set_ref(ref, commit)
