"""Where one run's calls work: its workspace and its worktrees, each with bounds and a shell."""

import secrets
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path, PurePosixPath

from perdure.common.errors import Refused
from perdure.common.threads import in_thread
from perdure.common.values import decode, digest, encode
from perdure.model.calls import CallFailed
from perdure.model.plan import Plan
from perdure.settings.home import Home, WorkerPaths
from perdure.workspace.call_context import CallContext
from perdure.workspace.filter_sandbox import FilterSandbox
from perdure.workspace.git.branch import RunBranch
from perdure.workspace.git.changes import Changes
from perdure.workspace.git.filters import Filters
from perdure.workspace.git.pins import pin_all, unpin, unpin_others
from perdure.workspace.git.repository import GitError, Repository
from perdure.workspace.git.tree_checkout import create
from perdure.workspace.git.trees import Tree, remove_folder
from perdure.workspace.sandbox.policy import temp_folder
from perdure.workspace.sandbox.shell import Shell
from perdure.workspace.shells import Shells
from perdure.workspace.writes import Writes


@contextmanager
def failing_as(code: str) -> Iterator[None]:
    """Turns a failure of git or of the disk into a failure of the call, with this code."""
    try:
        yield
    except (GitError, OSError) as error:
        raise CallFailed(
            code, f"{error}\nCheck the repository, and that the disk has room. Then resume the run."
        ) from None


def repository_of(plan: Plan) -> Repository | None:
    """Returns the repository around a run's workspace, set up for the run's options."""
    found = Repository.around(Path(plan.options.workspace), tuple(map(Path, plan.options.writable)))
    return found and replace(found, signs=plan.options.sign)


def in_home(plan: Plan, home: Home) -> Plan:
    """Returns the plan with its paths in this home's checkout of `--repo`, wherever the run was admitted."""
    here = str(home.checkouts / plan.chain)
    if plan.options.repo is None or plan.options.workspace == here:
        return plan
    old, new = (encode(path)[1:-1] for path in (plan.options.workspace, here))
    return decode(encode(plan).replace(old, new), Plan)


def branch_of(plan: Plan, repository: Repository, base: str) -> RunBranch:
    return RunBranch(repository, plan.options.branch or "", base, digest(plan.chain)[:12])


class RunWorkspace:
    def __init__(self, plan: Plan, paths: WorkerPaths) -> None:
        self.plan, self.paths = plan, paths
        self.trees_folder = paths.trees / plan.chain
        self.conversations_folder = paths.conversations / plan.chain
        self._shells = Shells(plan, paths)
        self.writes = Writes()
        self.filter_sandbox = FilterSandbox(plan, paths)
        self._lacks: set[str] = set()
        """What the worktrees that this worker has made lack."""

    async def warnings(self, *, after_commands: bool) -> list[str]:
        """Returns what the user should know about the places where calls have worked."""
        return [*sorted(self._lacks), *await self._shells.warnings(after_commands=after_commands)]

    @cached_property
    def _found_repository(self) -> Repository | None:
        return repository_of(self.plan) if self.plan.checkout else None

    @property
    def repository(self) -> Repository:
        if self._found_repository is None:
            raise CallFailed("no_repository", f"{self.plan.options.workspace} is not in a git repository.")
        return self._found_repository

    @property
    def base_commit(self) -> str:
        if not (self.plan.checkout and self.plan.checkout.base_commit):
            raise CallFailed("no_repository", f"{self.plan.options.workspace} had no commit when the run began.")
        return self.plan.checkout.base_commit

    @property
    def changes(self) -> Changes:
        return Changes(self.repository, Path(self.plan.options.workspace))

    def folder_in(self, tree: Tree | None) -> Path:
        """Returns the workspace, or its place in a worktree."""
        workspace = Path(self.plan.options.workspace)
        return tree.path / workspace.relative_to(self.repository.root) if tree else workspace

    async def shell(
        self, context: CallContext, tree: Tree | None, *, read_only: bool = False, for_agent: bool = False
    ) -> Shell:
        """The project's restrictions bind only a shell that is `for_agent`."""
        if not Path(workspace := self.plan.options.workspace).is_dir():
            raise CallFailed("no_workspace", f"The workspace {workspace} is gone. Restore it, and resume.")

        if tree is None:
            return await self._shells.in_workspace(
                context, self._found_repository, read_only=read_only, for_agent=for_agent
            )
        with failing_as("worktree_failed"):
            return await self._shells.in_tree(
                context, tree, await in_thread(lambda: self._ignored), read_only=read_only, for_agent=for_agent
            )

    def tree(self, name: str) -> Tree:
        digests, base = (checkout.filters, checkout.base_commit) if (checkout := self.plan.checkout) else (None, None)
        root, files = self.repository.root, map(Path, self.plan.protected_files)
        protected = tuple(str(file.relative_to(root)) for file in files if file.is_relative_to(root))
        return Tree(self.repository, self.trees_folder / name, self._launch_filters, digests, base, protected=protected)

    def make(self, tree: Tree, base: str, content: str) -> None:
        """Creates a worktree, reusing a folder from the pool if there is one."""
        tree.remove()  # a crash may have left it half made
        self._pool.mkdir(parents=True, exist_ok=True)
        for spare in self._pool.iterdir():
            with suppress(FileNotFoundError):  # another call took it
                spare.rename(tree.folder)
                break
        try:
            create(tree, base, content, self._included)
        except (GitError, OSError):  # its last user may have left what git cannot clear, or blobs are missing
            tree.remove()
            if not self.repository.is_sparse:
                self.repository.fetch_missing(content)
            create(tree, base, content, self._included)
        tips = [target for ref, target in tree.refs_at_start.items() if not ref.startswith("refs/tags/")]
        pin_all(tree, "start", f"{content}^{{tree}}", {base, self.base_commit, *tips})
        self._lacks.update(warning for each in tree.with_submodules() for warning in each.state.warnings)

    def release(self, tree: Tree) -> None:
        if tree.folder.exists():
            tree.forget()
            unpin(tree)
            self._pool.mkdir(exist_ok=True)
            tree.folder.rename(self._pool / secrets.token_hex(6))

    def try_a_tree(self) -> set[str]:
        """Makes and removes a worktree, before the run begins. Returns the warnings that its worktrees would give."""
        try:
            self.make(self.tree(".trial"), self.base_commit, self.base_commit)
        except (GitError, OSError) as error:
            raise Refused(f"No worktree can be made of {self.repository.root}: {error}") from None
        finally:
            self.tidy()
            remove_folder(temp_folder(self.plan, self.paths))
        return self._lacks

    def tidy(self) -> None:
        """Cleans up after the run has ended. The temporary folder stays if agents left anything in it."""
        if self.trees_folder.exists() and self._found_repository:
            kept = [self.tree(notes.parent.name) for notes in self.trees_folder.glob("*/notes")]
            unpin_others(self.repository, self.trees_folder, kept)
        for leftover in self.trees_folder.glob(".*"):  # the pool, and checks that a crash cut short
            remove_folder(leftover)
        for leftover in self.trees_folder.glob("*.lock"):
            leftover.unlink(missing_ok=True)
        for folder in (self.trees_folder, self.conversations_folder, temp_folder(self.plan, self.paths)):
            with suppress(OSError):
                folder.rmdir()

    def _launch_filters(self, tree: Tree, filters: Filters) -> AbstractContextManager[Sequence[str]]:
        return self.filter_sandbox.in_tree(tree, filters, self._ignored)

    @property
    def _pool(self) -> Path:
        return self.trees_folder / ".pool"

    @cached_property
    def _ignored(self) -> list[str]:
        return self.repository.git(
            "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"
        ).split("\0")

    @cached_property
    def _included(self) -> list[str]:
        """Returns the ignored files that .worktreeinclude names."""
        if not (patterns := self.repository.root / ".worktreeinclude").is_file():
            return []
        lines = patterns.read_text(encoding="utf-8-sig", errors="surrogateescape").splitlines()
        wanted = [f"--exclude={line.rstrip()}" for line in lines if line.strip() and not line.startswith("#")]
        named = self.repository.git("ls-files", "-z", "--others", "--ignored", *wanted).split("\0") if wanted else []
        ignored = {PurePosixPath(name) for name in self._ignored if name}
        files = [PurePosixPath(name) for name in named if name and not name.endswith("/") and "\n" not in name]
        return [str(file) for file in files if not ignored.isdisjoint((file, *file.parents))]
