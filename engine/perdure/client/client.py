"""The entry point."""

import os
import warnings
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Self

from perdure.client.backend import Backend
from perdure.client.cleanup import Collected, collect_garbage
from perdure.client.handle import RunHandle
from perdure.client.reader import Reader
from perdure.client.starting import start_run
from perdure.common.values import Json
from perdure.local.home import Home
from perdure.run.calls import Usage
from perdure.run.summary import CallCounts, Summary
from perdure.store import runs


@dataclass(frozen=True)
class RunListing:
    run_id: str
    name: str
    status: str
    started_at: datetime
    ended_at: datetime | None
    calls: CallCounts
    usage: Usage


class Client:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    @classmethod
    async def connect(
        cls, *, home: str | os.PathLike[str] | None = None, on_notice: Callable[[str], None] = warnings.warn
    ) -> Self:
        """The local services start with the first run, not here."""
        return cls(Backend(Home.open(home), on_notice))

    async def start(
        self,
        *,
        name: str | None = None,
        file: str | os.PathLike[str] | None = None,
        script: str | None = None,
        id: str | None = None,
        **options: Json,
    ) -> RunHandle:
        """Takes `args`, `workspace`, and the options of `perdure run` in snake_case. Raises Refused or Unreachable."""
        given = {"name": name, "file": file, "script": script, **options}
        return RunHandle(self._backend, await start_run(self._backend, given, id))

    def run(self, run_id: str) -> RunHandle:
        """By its id, a unique prefix, or `last`."""
        return RunHandle(self._backend, run_id)

    async def list(
        self, *, limit: int = 20, status: Collection[str] = (), name: str | None = None, since: datetime | None = None
    ) -> list[RunListing]:
        """Newest first. `status` keeps the runs that have one of those, and `since` those started from then on."""
        listed: list[RunListing] = []
        rows = await self._backend.store.read(runs.matching, status, name, since.timestamp() if since else 0.0)
        for row in rows:
            if len(listed) >= limit:
                break
            summary = await Reader(self._backend, row).check()
            if not status or summary.status in status:
                started, ended = (
                    datetime.fromtimestamp(row.started_at, UTC),
                    datetime.fromtimestamp(row.ended_at, UTC) if row.ended_at else None,
                )
                listed.append(
                    RunListing(row.run_id, row.name, summary.status, started, ended, summary.calls, summary.usage)
                )
        return listed

    async def inbox(self) -> Sequence[Summary]:
        """The open runs that are paused, or have a question."""
        summaries = [await Reader(self._backend, row).check() for row in await self._backend.store.read(runs.unended)]
        return [each for each in summaries if each.status == "paused" or each.questions]

    async def gc(self) -> Collected:
        return await collect_garbage(self._backend)

    def close(self) -> None:
        """Runs go on."""
        self._backend.store.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()
