"""The most that a worker grants to a run."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from perdure.common.errors import Refused
from perdure.model.options import PERMISSIONS, Options, Permissions
from perdure.planning.addresses import is_under, repo_folder


@dataclass(frozen=True)
class GrantLimits:
    permissions: Permissions = "workspace-write"
    network: bool = False
    allow_exec: bool = False
    writable: tuple[str, ...] = ()
    env: tuple[str, ...] = ()
    mcp_config: tuple[str, ...] = ()
    workspaces: tuple[str, ...] | None = None
    """The folders that it serves, with all below them."""
    repos: tuple[str, ...] | None = None
    """The URLs that it serves, likewise. If this and `workspaces` are both None, it serves any."""
    notify: tuple[str, ...] | None = None
    """The URLs that it posts to, likewise. None allows any."""
    max_cost: float | None = None

    def check_grants(self, options: Options) -> None:
        asked = [
            *(
                [f"--permissions {options.permissions}"]
                if PERMISSIONS.index(options.permissions) > PERMISSIONS.index(self.permissions)
                else []
            ),
            *(["--network"] if options.network and not self.network else []),
            *(["--allow-exec"] if options.allow_exec and not self.allow_exec else []),
            *(f"--writable {path}" for path in options.writable if not is_within(path, self.writable)),
            *(f"--env {name}" for name in options.env if name not in self.env),
            *(
                f"--mcp-config {file}"
                for file in options.mcp_config
                if file not in map(os.path.realpath, self.mcp_config)
            ),
            *(
                [f"--max-cost {options.max_cost:g}"]
                if self.max_cost is not None and (options.max_cost or 0) > self.max_cost
                else []
            ),
        ]
        if asked:
            wanted = " ".join(asked)
            raise Refused(f"This worker does not grant {wanted}. Use perdure run, or start: perdure worker {wanted}")
        if options.notify and self.notify is not None and not any(is_under(options.notify, url) for url in self.notify):
            raise Refused("This worker does not post to that URL. Give it to perdure worker --notify.")

    def check_places(self, options: Options, file: str | None, copies: Path) -> None:
        """`copies` holds the scripts that runs are resumed from."""
        if self.workspaces is None and self.repos is None:
            return
        folders = self.workspaces or ()
        if options.repo is None and not is_within(options.workspace, folders):
            raise Refused(
                f"This worker does not serve {options.workspace}. "
                "Type perdure up there, or give it to perdure worker --workspace."
            )
        if options.repo is not None and not self._serves(options.repo):
            raise Refused(
                f"This worker does not serve {options.repo}. "
                "Use it once with perdure run, or give it to perdure worker --repo."
            )
        if not file or (options.repo and not os.path.isabs(file) and ".." not in Path(file).parts):
            return
        # A refusal quotes the line at fault, which would show a plain client any file that the worker can read.
        may_climb = ".." in Path(file).parts and bool(options.repo or options.config_ref)
        if may_climb or not is_within(os.path.realpath(Path(options.workspace, file)), (*folders, str(copies))):
            raise Refused(
                f"{file} is outside the folders that this worker serves. Move it, or send its text as script."
            )

    def _serves(self, repo: str) -> bool:
        if (folder := repo_folder(repo)) is None:
            return any(is_under(repo, prefix) for prefix in self.repos or ())
        folders = [*(self.workspaces or ()), *filter(None, map(repo_folder, self.repos or ()))]
        return is_within(os.path.realpath(folder), folders)


def is_within(path: str, folders: Sequence[str | Path]) -> bool:
    return any(Path(path).is_relative_to(Path(folder).resolve()) for folder in folders)
