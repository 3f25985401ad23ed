"""A worker's share of deleting runs: it applies `store_retention`, and clears its home of runs deleted elsewhere."""

import asyncio
import time

import structlog
from temporalio.client import Client

from perdure.upkeep.deleter import Deleter, finish
from perdure.worker.context import WorkerContext

log = structlog.get_logger()

_PAUSE_SECONDS = 600
_EXPIRY_SECONDS = 24 * 3600  # reclaiming the space rewrites a SQLite store, so deletions are gathered


async def keep_deleting(worker: WorkerContext, client: Client, *, is_local: bool) -> None:
    deleter, expired_at = Deleter(worker.store, worker.home, client, is_local=is_local), 0.0
    while True:
        try:
            warnings, seconds = [], worker.config.store_retention_seconds
            if seconds and time.time() - expired_at > min(seconds, _EXPIRY_SECONDS):
                done, expired_at = await deleter.expire(seconds), time.time()
                log.info("retention.applied", deleted=done.runs)
                warnings = done.warnings
            for warning in (*warnings, *await finish(worker.store, worker.home)):
                log.warning("retention.kept", cause=warning)
        except Exception:  # the worker's runs matter more, and the next round tries again
            log.exception("retention.failed")
        await asyncio.sleep(_PAUSE_SECONDS)
