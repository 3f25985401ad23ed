"""`Client`, the entry point of the Python API."""

import warnings
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Self, Unpack

from perdure.client.backend import Backend
from perdure.client.cleanup import Collected, collect_garbage
from perdure.client.drafting.draft import Draft
from perdure.client.handle import RunHandle
from perdure.client.launch import start_run
from perdure.client.options import RunOptions
from perdure.client.reading.listing import RunListing, list_runs, needing_a_person
from perdure.client.reading.usage import UsageTotals, total_usage
from perdure.client.schedules.handle import ScheduleHandle, schedule_manager
from perdure.client.schedules.schedule import Overlap, Schedule
from perdure.client.transport.endpoint import Given, TemporalClient
from perdure.common.values import AnyPath
from perdure.model.options import Effort
from perdure.model.plan import Plan
from perdure.model.summary import Summary
from perdure.planning.plugins import workflows_in
from perdure.script.find import Saved
from perdure.script.parsed import Meta
from perdure.settings.home import Home


class Client:
    """Starts, finds and schedules runs. Create one with `Client.connect()`."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    @classmethod
    async def connect(
        cls,
        address: str | None = None,
        *,
        namespace: str | None = None,
        store: str | None = None,
        temporal: TemporalClient | None = None,
        home: AnyPath | None = None,
        on_notice: Callable[[str], None] = warnings.warn,
    ) -> Self:
        """Returns a client.

        `address`, `namespace` and `store` (a URL) beat the environment and config.toml. In place of the first two,
        `temporal` is a client of Temporal's SDK to use. A client that is given them starts no worker. Otherwise, the
        local services start with the first run. `on_notice` is called with each warning or progress message.
        """
        given = Given(address, namespace, store, temporal)
        return cls(Backend(Home.open(home), on_notice, given))

    async def start(self, *, id: str | None = None, **options: Unpack[RunOptions]) -> RunHandle:
        """Starts a run from one of `name`, `file` and `script`. Raises Refused if none was started, or Unreachable."""
        return RunHandle(self._backend, await start_run(self._backend, options, id))

    async def validate(self, **options: Unpack[RunOptions]) -> Meta:
        """Runs every static check, with no server and no key. Returns the script's meta, or raises Refused."""
        return (await self._validated(options)).script.meta

    async def warnings(self, **options: Unpack[RunOptions]) -> Sequence[str]:
        """Validates a script, and returns what it or its project asks for that such a run would not give."""
        return (await self._validated(options)).warnings

    async def _validated(self, options: RunOptions) -> Plan:
        from perdure.planning.validation import validate  # slow to import

        return await validate(options, self._backend.config)

    async def workflows(self, *, workspace: AnyPath = ".", plugin_dir: Iterable[AnyPath] = ()) -> Sequence[Saved]:
        """Returns the saved and bundled scripts and those of plugins, in the order in which a name is looked up."""
        return workflows_in(Path(workspace).resolve(), plugin_dir, self._backend.config.project_settings)[0]

    async def draft(
        self,
        task: str,
        *,
        workspace: AnyPath = ".",
        output: AnyPath | None = None,
        model: str | None = None,
        effort: Effort | None = None,
        max_cost: float | None = None,
    ) -> Draft:
        """Has an agent write a script for the task, then checks and saves it without running it."""
        from perdure.client.drafting.drafter import Drafter  # slow to import

        options = {"model": model, "effort": effort, "max_cost": max_cost}
        return await Drafter(self._backend, task, Path(workspace), Path(output) if output else None, options).draft()

    def run(self, run_id: str) -> RunHandle:
        """Returns a handle for a run, given its id, a unique prefix of its id, or `last`."""
        return RunHandle(self._backend, run_id)

    async def list(
        self,
        *,
        limit: int = 20,
        status: Collection[str] = (),
        name: str | None = None,
        since: datetime | None = None,
        labels: Mapping[str, str] | None = None,
        all_namespaces: bool = False,
    ) -> list[RunListing]:
        """Returns this namespace's runs, newest first, filtered by `status`, `name`, `labels` and earliest start."""
        earliest, namespace = since.timestamp() if since else 0.0, None if all_namespaces else self._backend.namespace
        return await list_runs(self._backend, limit, status, name, earliest, labels or {}, namespace)

    async def usage(
        self,
        *,
        by: str = "script",
        since: datetime | None = None,
        labels: Mapping[str, str] | None = None,
        all_namespaces: bool = False,
    ) -> UsageTotals:
        """Totals what runs have spent, open ones included, by `script`, `model`, `day` or `label:KEY`."""
        earliest, namespace = since.timestamp() if since else 0.0, None if all_namespaces else self._backend.namespace
        return await total_usage(self._backend, by, earliest, labels or {}, namespace)

    async def inbox(self) -> Sequence[Summary]:
        """Returns the runs that are paused, have a question or need review. Each summary's `reason` says why."""
        return await needing_a_person(self._backend)

    async def add_schedule(
        self,
        schedule: str,
        /,
        *,
        cron: str | None = None,
        every: str | float | None = None,
        time_zone: str | None = None,
        overlap: Overlap = "skip",
        replace: bool = False,
        **options: Unpack[RunOptions],
    ) -> Schedule:
        """Creates a schedule that starts a run by `cron` or at the interval `every`, with the options of `start`."""
        from perdure.client.schedules.manager import Timing

        timing = Timing(cron, every, time_zone)
        return await schedule_manager(self._backend).add(schedule, options, timing, overlap, replace=replace)

    def schedule(self, name: str) -> ScheduleHandle:
        """Returns a handle for the schedule with this name."""
        return ScheduleHandle(self._backend, name)

    async def schedules(self) -> Sequence[Schedule]:
        """Returns every schedule, sorted by name."""
        return await schedule_manager(self._backend).list()

    async def gc(self) -> Collected:
        """Frees the disk space that ended runs still use, and returns what was removed and what was kept."""
        return await collect_garbage(self._backend)

    def close(self) -> None:
        """Closes the client's connection to the store. Open runs continue, and a Temporal client stays open."""
        self._backend.store.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()
