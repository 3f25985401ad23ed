"""The most that a worker grants to a run."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from perdure.common.errors import Refused
from perdure.run.options import PERMISSIONS, Options, Permissions


@dataclass(frozen=True)
class Ceiling:
    permissions: Permissions = "workspace-write"
    network: bool = False
    allow_exec: bool = False
    writable: tuple[str, ...] = ()
    env: tuple[str, ...] = ()
    workspaces: tuple[str, ...] | None = None
    """The folders that it serves, with all below them. None serves any."""
    max_cost: float | None = None

    def check(self, options: Options, file: str | None) -> None:
        asked = [
            *(
                [f"--permissions {options.permissions}"]
                if PERMISSIONS.index(options.permissions) > PERMISSIONS.index(self.permissions)
                else []
            ),
            *(["--network"] if options.network and not self.network else []),
            *(["--allow-exec"] if options.allow_exec and not self.allow_exec else []),
            *(f"--writable {path}" for path in options.writable if not _is_within(path, self.writable)),
            *(f"--env {name}" for name in options.env if name not in self.env),
            *(
                [f"--max-cost {options.max_cost:g}"]
                if self.max_cost is not None and (options.max_cost or 0) > self.max_cost
                else []
            ),
        ]
        if asked:
            wanted = " ".join(asked)
            raise Refused(f"This worker does not grant {wanted}. Use perdure run, or start: perdure worker {wanted}")
        if self.workspaces is not None and not _is_within(options.workspace, self.workspaces):
            raise Refused(
                f"This worker does not serve {options.workspace}. "
                "Type perdure up there, or give it to perdure worker --workspace."
            )
        # A refusal quotes the line at fault, which would show a plain client any file that the worker can read.
        if (
            self.workspaces is not None
            and file
            and not _is_within(os.path.realpath(Path(options.workspace, file)), self.workspaces)
        ):
            raise Refused(
                f"{file} is outside the folders that this worker serves. Move it, or send its text as script."
            )


def _is_within(path: str, folders: Sequence[str]) -> bool:
    return any(Path(path).is_relative_to(Path(folder).resolve()) for folder in folders)
