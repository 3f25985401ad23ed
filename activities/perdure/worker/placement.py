"""Makes sure that a run's file work happens on the home that has its files, and moves a `--repo` run whose home is gone."""

import asyncio
from contextlib import suppress
from pathlib import Path

from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from perdure.common.errors import Refused
from perdure.model import names
from perdure.model.plan import Plan
from perdure.store import checkouts, homes, runs
from perdure.store.checkouts import Holder
from perdure.store.connection import Connection
from perdure.worker.context import WorkerContext
from perdure.workspace.git.clones import Clone
from perdure.workspace.rebuilding import rebuild

_REBUILT = (
    "The run's files {}, and were built again from the store. That leaves out ignored files, such as build output "
    "and installed packages, scratch worktrees, and large files in /tmp."
)


class Elsewhere(ApplicationError):
    """The activity belongs to another home."""

    def __init__(self, queue: str) -> None:
        message, benign = f"The run's files are with the workers of {queue}.", ApplicationErrorCategory.BENIGN
        super().__init__(message, queue, type=names.ELSEWHERE, non_retryable=True, category=benign)


class Placement:
    def __init__(self, worker: WorkerContext, queue: str, *, is_alone: bool) -> None:
        """`queue` is the home's own task queue. With the local Temporal the home `is_alone`, and does not use it."""
        self._worker, self._store, self.queue, self.is_alone = worker, worker.store, queue, is_alone
        self.pool: str | None = None
        """The homes with which this one shares runs. It has none if it serves only its owner."""

    async def keep_announcing(self) -> None:
        while not self.is_alone:
            await self._store.write(homes.announce, self.queue, self._worker.home.full_name, self.pool)
            await asyncio.sleep(homes.ANNOUNCE_SECONDS)

    async def ready(self, run_key: str) -> Holder | None:
        """Makes sure that a `--repo` run's files are here, and returns their holder. Raises Elsewhere or Refused."""
        plan = (await self._worker.run_context(run_key)).plan
        if not plan.keeps_work:
            return None
        clone = Clone(Path(plan.options.workspace))
        if self._has(holder := await self._store.read(checkouts.holder_of, plan.chain), clone):
            return holder
        async with clone.lock():
            while not self._has(holder := await self._store.read(checkouts.holder_of, plan.chain), clone):
                assert holder is not None, "admission records the holder"
                if holder.queue != self.queue and not self.is_alone:
                    raise Elsewhere(holder.queue)
                await self._build(plan, holder, holder.notice or _REBUILT.format("were missing"))
                await self._worker.forget(run_key)
        return holder

    async def take_for_resume(self, before: Plan) -> None:
        """Brings the files of a run that has ended here. Hold the clone's lock. Raises Refused."""
        clone = Clone(Path(before.options.workspace))
        while not self._has(holder := await self._store.read(checkouts.holder_of, before.chain), clone):
            await self._build(before, holder, None)

    async def note_new(self, chain: str, run_key: str) -> None:
        """Records that this home has the checkout, which it has just cloned or restored from a bundle."""

        def take(connection: Connection) -> Holder | None:
            if runs.by_key(connection, run_key):  # this attempt was slow, and another worker has admitted the run
                return None
            return checkouts.take(connection, chain, self.queue, checkouts.holder_of(connection, chain), None)

        if taken := await self._store.write(take):
            Clone(self._worker.home.checkouts / chain).set_epoch(taken.epoch)

    async def find_home(self, run_key: str) -> str:
        """Returns the queue of the home that is to have a run's files: this one's, once their holder is gone."""
        chain = (await self._worker.run_context(run_key)).plan.chain
        while holder := await self._store.read(checkouts.holder_of, chain):
            before = await self._store.read(homes.by_queue, holder.queue)
            if holder.queue == self.queue:
                break
            await asyncio.sleep(2 * homes.ANNOUNCE_SECONDS)  # clocks differ, so a change is the only sure sign of life
            if (home := await self._store.read(homes.by_queue, holder.queue)).seen_at != before.seen_at:
                return holder.queue
            if home.is_silent and not await self._store.read(checkouts.gaps_of, chain):
                notice = _REBUILT.format(f"were lost with the worker on {home.name}")
                await self._store.write(checkouts.take, chain, self.queue, holder, notice)
        return self.queue

    async def ready_if_possible(self, run_key: str) -> Holder | None:
        """Like `ready`, for work that reports missing files by itself, or has to go on without them."""
        with suppress(Refused):
            return await self.ready(run_key)
        return None

    def _has(self, holder: Holder | None, clone: Clone) -> bool:
        return holder is not None and holder.queue == self.queue and clone.epoch() == holder.epoch

    async def _build(self, plan: Plan, holder: Holder | None, notice: str | None) -> None:
        if holder and (gaps := await self._store.read(checkouts.gaps_of, plan.chain)):
            home = await self._store.read(homes.by_queue, holder.queue)
            raise Refused(
                f"Some of the run's work is only on the disk of {home.name}. {gaps[0]} Bring that disk back, or start a new run."
            )
        if taken := await self._store.write(checkouts.take, plan.chain, self.queue, holder, notice):
            was_here = notice is None and holder is not None and holder.queue == self.queue
            await rebuild(plan, self._worker.paths, self._store, is_temp_current=was_here)
            Clone(Path(plan.options.workspace)).set_epoch(taken.epoch)
