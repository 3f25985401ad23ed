"""Copies the work of a `--repo` run to the store as it goes, so that another worker can rebuild its files."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection, Mapping
from functools import partial
from pathlib import Path

from filelock import AsyncFileLock

from perdure.common.text import well_formed
from perdure.common.threads import in_thread
from perdure.model.calls import SCRATCH_PREFIX, CallFailed
from perdure.store import checkouts
from perdure.store.checkouts import Change
from perdure.store.connection import Connection
from perdure.workspace import temp_archive
from perdure.workspace.git import lfs
from perdure.workspace.git.clones import Clone
from perdure.workspace.git.packs import pack_of
from perdure.workspace.git.repository import GitError
from perdure.workspace.sandbox.policy import temp_folder
from perdure.workspace.worktrees import Worktrees

Write = Callable[[Callable[[Connection], None]], Awaitable[None]]
CHECKOUT = "."
"""The place that stands for the checkout's own files. Any other place is the name of a worktree."""
_REFS = "*"
_TREES, _PINS = "refs/perdure/trees/", "refs/perdure/pins/"


class Keeper:
    def __init__(self, worktrees: Worktrees) -> None:
        self._worktrees, self._workspace = worktrees, worktrees.workspace
        self._clone = Clone(Path(self._workspace.plan.options.workspace))
        self._in_turn = asyncio.Lock()
        self._checkout_seen_at = 0.0
        self._temp: temp_archive.Listing = {}

    async def keep(self, epoch: int, places: Collection[str] = (), write: Write | None = None) -> list[str]:
        """Keeps the refs, the temporary folder and the files of some places. Returns warnings. Raises LeaseLost."""
        store, chain, asked_at = self._worktrees.store, self._workspace.plan.chain, time.monotonic()
        places = [place for place in places if not place.startswith(SCRATCH_PREFIX)]
        gaps = {place: await self._record_tree(place) for place in places if place != CHECKOUT}
        async with self._in_turn, self._clone.keeping_lock():
            seen_at = self._checkout_seen_at
            if CHECKOUT in places and seen_at < asked_at:  # calls that end together share one look
                seen_at, gaps[CHECKOUT] = time.monotonic(), await in_thread(self._record_checkout)
            kept = await store.read(checkouts.refs_of, chain)
            change, temp = await in_thread(self._change, kept, gaps)
            await (write or store.write)(partial(checkouts.keep, chain=chain, epoch=epoch, change=change))
            self._checkout_seen_at, self._temp = seen_at, temp
        return [
            f"{well_formed(gap)} The run cannot go on without this worker's disk."
            for gap in change.gaps.values()
            if gap
        ]

    async def _record_tree(self, name: str) -> str | None:
        if not (tree := self._workspace.tree(name)).exists or name.startswith("isolated-"):
            return None
        try:
            async with AsyncFileLock(f"{tree.folder}.lock"):
                left_out = (await in_thread(self._worktrees.record, tree)).omissions
        except (GitError, OSError, CallFailed) as error:
            left_out = str(error)
        return f"The worktree {name} has work that the store cannot keep: {left_out}." if left_out else None

    def _record_checkout(self) -> str | None:
        try:
            left_out = self._clone.record(self._workspace.filter_sandbox.in_checkout).omissions
        except (GitError, OSError) as error:
            left_out = str(error)
        return f"The checkout has work that the store cannot keep: {left_out}." if left_out else None

    def _change(self, kept: Mapping[str, str], gaps: Mapping[str, str | None]) -> tuple[Change, temp_archive.Listing]:
        folder = temp_folder(self._workspace.plan, self._workspace.paths)
        listing = temp_archive.listing_of(folder)
        temp = None if listing == self._temp else temp_archive.packed(folder, listing)
        try:
            repository, now = self._workspace.repository, self._refs()
            if odd := [name for name in now if well_formed(name) != name]:
                raise GitError(f"The name {odd[0]} is not UTF-8.")
            # A worktree's ref changes only with its own call, which comes after the merge that may have released it.
            own = [name for name in {*kept, *now} if not name.startswith(_TREES) or name.rpartition("/")[2] in gaps]
            refs = {name: now.get(name) for name in own if now.get(name) != kept.get(name)}
            pack = pack_of(repository, {*filter(None, refs.values())}, {self._workspace.base_commit, *kept.values()})
            gap = "The store cannot keep LFS objects." if lfs.objects_in(lfs.store_of(repository)) else None
        except (GitError, OSError, CallFailed) as error:
            cause = f"The run's commits could not be kept in the store. {error}"
            return Change(None, {}, dict.fromkeys([*gaps, _REFS], cause), temp), listing
        return Change(pack, refs, {**gaps, _REFS: gap}, temp), listing

    def _refs(self) -> dict[str, str]:
        """Returns the refs that hold work, which leaves out those that any new clone has too."""
        head, fetched = "refs/remotes/origin/HEAD", self._clone.fetched()
        listed = self._workspace.repository.git(
            "for-each-ref",
            "--format=%(refname) %(objectname) %(symref)",
            "refs/heads",
            "refs/tags",
            "refs/perdure",
            head,
        )
        rows = [line.split(" ") for line in listed.split("\n") if line]
        cloned = {link.replace("refs/remotes/origin/", "refs/heads/") for name, _, link in rows if name == head}
        return {
            name: target
            for name, target, _ in rows
            if not name.startswith((head, _PINS))
            and not (target in fetched and (name in cloned or name.startswith("refs/tags/")))
        }
