"""Deletes runs for a client: the one that it names, or those that are past the store's retention."""

import shlex
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from perdure.client.backend import Backend
from perdure.client.reading.reader import Reader
from perdure.common.errors import Refused
from perdure.model.deleted import Deleted
from perdure.store import deletions, runs
from perdure.store.runs import RunRow
from perdure.upkeep.deleter import Deleter, finish


async def delete_run(backend: Backend, row: RunRow, *, chain: bool, force: bool) -> Deleted:
    rows = await backend.store.read(runs.in_chain, row.chain)
    if not rows:
        raise Refused(f"{row.run_id} has been deleted already.", code="no_such_run")
    if not chain and (others := [each.run_id for each in rows if each.key != row.key]):
        raise Refused(
            f"{row.run_id} shares results, transcripts and its spending ceiling with the runs that it resumes or that "
            f"resume it: {', '.join(others)}. To delete them all: perdure delete {shlex.quote(row.run_id)} --chain"
        )
    for each in rows:  # it may have been terminated in Temporal
        if not (await Reader(backend, each).check(settle=True)).has_ended:
            raise Refused(
                f"{each.run_id} is still open. End it first: perdure stop {shlex.quote(each.run_id)}", code="still_open"
            )
    keys = {each.key for each in rows}
    ended = [each for each in await backend.store.read(runs.in_chain, row.chain) if each.key in keys] or rows
    async with _deleter(backend) as deleter:
        done = await deleter.delete(ended, force=force)
        is_all_gone = not done.warnings
        done.warnings += await finish(backend.store, backend.home)
        if is_all_gone and await deleter.is_still_in_temporal(row):
            done.warnings.append(f"Temporal deletes its history in the background, and shows {row.run_id} until then.")
    return done


async def apply_retention(backend: Backend) -> Deleted:
    """Deletes the runs that are past `store_retention`, and finishes any deletion that was made elsewhere."""
    done, seconds = Deleted(), backend.config.store_retention_seconds
    chains = await backend.store.read(deletions.expired, time.time() - seconds) if seconds else []
    if seconds and chains:
        async with _deleter(backend) as deleter:
            done = await deleter.expire(seconds)
    done.warnings += await finish(backend.store, backend.home)
    return done


@asynccontextmanager
async def _deleter(backend: Backend) -> AsyncIterator[Deleter]:
    if is_local := backend.existing is None:
        await backend.ensure_services()
    async with backend.sdk.client() as client:
        yield Deleter(backend.store, backend.home, client, is_local=is_local)
