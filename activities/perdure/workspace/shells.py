"""Builds the shells in which one run's commands work, in its workspace or in a worktree."""

import os
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from perdure.common.threads import in_thread
from perdure.model.plan import Plan
from perdure.settings.home import WorkerPaths
from perdure.workspace.call_context import CallContext
from perdure.workspace.git.repository import Repository
from perdure.workspace.git.trees import Tree
from perdure.workspace.sandbox.bounds import CAN_REMAP, Bounds
from perdure.workspace.sandbox.caches import keep_strays
from perdure.workspace.sandbox.git_guard import GitGuard
from perdure.workspace.sandbox.policy import TreeView, bounds_for, caches_folder, environment_for
from perdure.workspace.sandbox.restricted_commands import Covers, Place, RestrictedCommands
from perdure.workspace.sandbox.restrictions import Restrictions, patterns_of
from perdure.workspace.sandbox.shell import Shell

_DEPENDENCY_FOLDERS = (".venv", "venv", "node_modules")
_REFRESH_SECONDS = 120


class Shells:
    def __init__(self, plan: Plan, paths: WorkerPaths) -> None:
        self._plan, self._paths = plan, paths
        self._warnings: set[str] = set()
        self._caches: dict[str, Path] = {}
        """The caches folder of the workspace and of each worktree that is in use."""
        self._patterns = patterns_of(plan)
        self._covers: dict[Bounds, Covers] = {}
        self._in_workspace: dict[tuple[bool, tuple[Path, ...]], tuple[Bounds, GitGuard]] = {}

    async def in_workspace(
        self, context: CallContext, repository: Repository | None, *, read_only: bool, for_agent: bool
    ) -> Shell:
        key = read_only, context.logins  # unpause can bring a new login folder to hide
        built = self._in_workspace.get(key) or await in_thread(self._bounds, context, repository, None, read_only)
        bounds, guard = self._in_workspace.setdefault(key, built)
        # A Python that uv downloaded would be discarded with the caches, and break the user's own environment.
        variables = {"UV_PYTHON_DOWNLOADS": "never"} if bounds.confined else {}
        if not (for_agent and self._patterns):
            return self._shell(context, bounds, guard, variables)
        if bounds not in self._covers:
            self._covers[bounds] = self._covers_in(bounds, repository, None)
        return self._agents_shell(context, self._covers[bounds], guard, variables)

    async def in_tree(
        self, context: CallContext, tree: Tree, ignored: Sequence[str], *, read_only: bool, for_agent: bool
    ) -> Shell:
        """`ignored` lists what git ignores in the checkout."""
        view = TreeView(tree, await in_thread(_borrowed_by, tree, ignored))
        bounds, guard = await in_thread(self._bounds, context, tree.origin, view, read_only)
        self._warnings.update(_environment_warnings(self._plan, tree, bounds))
        # Python detects stale bytecode by size and time in whole seconds, and worktrees change faster than that.
        variables = {"PYTHONDONTWRITEBYTECODE": "1"}
        if not (for_agent and self._patterns):
            return self._shell(context, bounds, guard, variables)
        return self._agents_shell(context, self._covers_in(bounds, tree.origin, tree), guard, variables)

    def _covers_in(self, bounds: Bounds, repository: Repository | None, tree: Tree | None) -> Covers:
        options = self._plan.options
        root = repository.root if repository else Path(options.workspace)
        folders = [*([tree.path] if tree and not CAN_REMAP else []), root, *map(Path, options.writable)]
        restricted = bounds.restricted(Restrictions(self._patterns, (tree.path, root) if tree else None))
        scratch = caches_folder(self._plan, self._paths, tree).with_name("restricted")
        return Covers(Place(restricted, folders, repository, tree, scratch), self._warnings.add)

    def _agents_shell(self, context: CallContext, covers: Covers, guard: GitGuard, variables: dict[str, str]) -> Shell:
        """Returns a shell that obeys the project's restrictions. Under full access, only the file tools do."""
        bounds = covers.place.bounds
        if not (bounds.confined and context.sandbox):
            return self._shell(context, bounds, guard, variables)
        environment = self._environment(context, bounds, variables)
        commands, plain = RestrictedCommands(covers, environment), Shell(context.sandbox, bounds, environment)

        async def before_command(bounds: Bounds, rehearse: Callable[[], Awaitable[object]]) -> None:
            await covers.update(partial(plain.run, timeout=_REFRESH_SECONDS, keep=100))
            if context.before_command:
                await context.before_command(bounds, rehearse)

        sandbox = replace(context.sandbox, around=commands.around)
        return Shell(sandbox, bounds, environment, guard.followed_by(commands.sweep), before_command)

    def _shell(self, context: CallContext, bounds: Bounds, guard: GitGuard, variables: dict[str, str]) -> Shell:
        environment = self._environment(context, bounds, variables)
        return Shell(context.sandbox, bounds, environment, guard, context.before_command)

    def _environment(self, context: CallContext, bounds: Bounds, variables: dict[str, str]) -> dict[str, str]:
        if context.before_command:  # git status would rewrite the index, which counts as a change
            variables = {**variables, "GIT_OPTIONAL_LOCKS": "0"}
        return environment_for(self._plan, bounds, {**variables, **context.granted})

    async def warnings(self, *, after_commands: bool) -> list[str]:
        """Returns what the user should know after a call. Work that commands left in a copy of the home is saved."""
        strays = await in_thread(self._keep_strays) if self._caches and after_commands else []
        return [*sorted(self._warnings), *strays]

    def _keep_strays(self) -> list[str]:
        found = []
        for name, folder in list(self._caches.items()):
            kept = self._paths.caches / f"{self._plan.chain}-kept" / name
            strays = keep_strays(folder, kept)
            found += [f"An agent created ~/{each} in its copy of the home. It is kept in {kept}" for each in strays]
            if not folder.exists():
                self._caches.pop(name, None)
        return found

    def _bounds(
        self, context: CallContext, repository: Repository | None, view: TreeView | None, read_only: bool
    ) -> tuple[Bounds, GitGuard]:
        paths = replace(self._paths, private=(*self._paths.private, *context.logins))
        bounds = bounds_for(
            self._plan,
            paths,
            repository,
            view,
            read_only=read_only,
            sandbox=context.sandbox,
            closed_ports=context.closed_ports,
        )
        tree = view.tree if view else None
        self._caches[tree.folder.name if tree else "workspace"] = caches_folder(self._plan, self._paths, tree)
        guard = GitGuard(bounds, repository if bounds.confined and not (view or read_only) else None)
        guard.sweep()
        return bounds, guard


def _environment_warnings(plan: Plan, tree: Tree, bounds: Bounds) -> Iterator[str]:
    """Yields a warning if the caller's active virtual environment is not one to which the worktree has a layer."""
    if not (active := plan.shell.get("VIRTUAL_ENV")) or bounds.rule_for(folder := Path(active).resolve()).layer:
        return
    if folder.is_relative_to(tree.origin.root):
        effect = "so its programs are missing there. Have git ignore it"
    else:
        effect = "so they cannot install packages of their own in it. Keep it in the repository, ignored by git"
    yield f"The active virtual environment {active} is not in the worktrees, {effect}, or give them a setup."


def _borrowed_by(tree: Tree, ignored: Sequence[str]) -> tuple[str, ...]:
    """Returns the checkout's dependency folders, and creates mount points for them in the worktree.

    Build output is left out, because tests would then run it instead of the worktree's code.
    """
    root, folders = tree.origin.root, []
    for name in (name.rstrip("/") for name in ignored if name.endswith("/")):
        is_dependency = (
            Path(name).name in _DEPENDENCY_FOLDERS
            or name.endswith(".egg-info")
            or (root / name / "pyvenv.cfg").exists()
        )
        # A link, on either side, could lead anywhere.
        is_plain = all(os.path.realpath(path) == str(path) for path in (root / name, tree.path / name))
        if is_dependency and is_plain and (root / name).is_dir() and (tree.path / name).parent.is_dir():
            with suppress(FileExistsError):
                (tree.path / name).mkdir(exist_ok=True)
                folders.append(name)
    return tuple(folders)
