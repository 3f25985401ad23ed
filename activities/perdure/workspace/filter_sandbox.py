"""Runs the user's git filters for the engine. A filter may run an agent's code, so it is confined as an agent is."""

import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from perdure.model.plan import Plan
from perdure.settings.home import WorkerPaths
from perdure.settings.programs import BUBBLEWRAP
from perdure.workspace.call_context import CallContext
from perdure.workspace.git.filters import Filters
from perdure.workspace.git.repository import GitError, Repository, is_plain
from perdure.workspace.git.trees import Tree
from perdure.workspace.sandbox.bounds import CAN_REMAP
from perdure.workspace.sandbox.launcher import Sandbox
from perdure.workspace.sandbox.policy import TreeView, bounds_for, environment_for
from perdure.workspace.sandbox.program import SEATBELT

_ENGINES_VARIABLES = (
    *("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_ALLOW_PROTOCOL"),
    *("GIT_CONFIG_GLOBAL", "GIT_CONFIG_NOSYSTEM", "GIT_CONFIG_COUNT"),
)
_SHELL_IN_FOLDER = ("/bin/sh", "-c", 'cd "$0" && exec /bin/sh -c "$@"')


class FilterSandbox:
    def __init__(self, plan: Plan, paths: WorkerPaths) -> None:
        self._plan, self._paths = plan, paths
        self.context: CallContext | None = None
        """The run's latest call on this worker, for its sandbox and the folders that it hides."""

    @contextmanager
    def in_tree(self, tree: Tree, filters: Filters, ignored: Sequence[str]) -> Iterator[Sequence[str]]:
        """Yields `sh -c` in a worktree's sandbox, which shows any ignored folder of the checkout that holds a filter."""
        top, root = tree.top, tree.top.origin.root
        named = [self._plan.shell.get("PATH", ""), *(each for kinds in filters.values() for each in kinds.values())]
        folders = [name.rstrip("/") for name in ignored if name.endswith("/") and any(name in each for each in named)]
        folders = [name for name in folders if is_plain(root / name) and is_plain(top.path / name)]
        view = TreeView(top, tuple(name for name in folders if (top.path / name).parent.is_dir()))
        with self._launch(top.origin, view, tree.path) as launch:
            yield launch

    @contextmanager
    def in_checkout(self, repository: Repository) -> Iterator[Sequence[str]]:
        """Yields `sh -c` in the sandbox of the checkout of `--repo`."""
        with self._launch(repository, None, repository.root) as launch:
            yield launch

    @contextmanager
    def _launch(self, repository: Repository, view: TreeView | None, folder: Path) -> Iterator[Sequence[str]]:
        if self._plan.options.permissions == "full-access":
            unset = [part for name in _ENGINES_VARIABLES for part in ("-u", name)]
            path = self._plan.shell.get("PATH", os.defpath)
            yield ["/usr/bin/env", *unset, f"PATH={path}", *_SHELL_IN_FOLDER, str(folder)]
            return
        # git-lfs writes to the git folder even to read a file. No filter gets the network.
        options = replace(
            self._plan.options,
            workspace=str(repository.root),
            permissions="workspace-write",
            network=False,
            allow_host=(),
        )
        plan, sandbox = replace(self._plan, options=options), self._sandbox(repository)
        logins = self.context.logins if self.context else ()
        paths = replace(self._paths, private=(*self._paths.private, *logins))
        bounds = bounds_for(plan, paths, repository, view, read_only=False, sandbox=sandbox)
        seen = repository.root / folder.relative_to(view.tree.path) if view and CAN_REMAP else folder
        variables = environment_for(plan, bounds, {"PYTHONDONTWRITEBYTECODE": "1"})
        # The variables are set only inside, where a PATH that agents can write to does no harm.
        inside = ["/usr/bin/env", *(f"{name}={value}" for name, value in variables.items())]
        files = view.tree.path if view else repository.root
        with (
            sandbox.wrapped(bounds, [*inside, *_SHELL_IN_FOLDER, str(seen)]) as wrapped,
            tempfile.NamedTemporaryFile(dir=files.parent, prefix=f"{files.name}.", suffix=".part") as script,
        ):
            # The command line can be too long for one of git's settings.
            script.write(os.fsencode(f'exec /usr/bin/env -i {shlex.join(wrapped)} "$@"\n'))
            script.flush()
            yield ["/bin/sh", script.name]

    def _sandbox(self, repository: Repository) -> Sandbox:
        """Returns the sandbox without overlays, so that a filter never sees what an agent has installed."""
        if self.context and self.context.sandbox:
            return Sandbox(self.context.sandbox.program)
        if sys.platform == "darwin":
            return Sandbox(SEATBELT)
        program = shutil.which(BUBBLEWRAP.name, path=repository.search_path)
        fetched = None if shutil.which(BUBBLEWRAP.name) else BUBBLEWRAP.find()  # never one that an agent planted
        if found := program or fetched:
            return Sandbox(Path(found))
        raise GitError("The repository's filters need the sandbox, which is missing. Run perdure doctor.")
