"""`RunHandle`, through which a program reads and controls one run."""

from collections.abc import AsyncGenerator, AsyncIterator, Collection, Sequence
from contextlib import aclosing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, Unpack, overload

from perdure.client import workers
from perdure.client.backend import Backend
from perdure.client.events import RunEvent
from perdure.client.handover import hand_over_variables
from perdure.client.launch import start_run
from perdure.client.options import RunOptions
from perdure.client.reading.changes import read_diff
from perdure.client.reading.details import MAX_PAGE, HistoryPage, catch_up, history_page
from perdure.client.reading.foreign import ForeignReader
from perdure.client.reading.reader import Reader, Update
from perdure.client.reading.unstored import newer_last, stored_row
from perdure.client.resume import queue_for_resume, resuming_request
from perdure.client.save import save_script
from perdure.client.steering import Steering
from perdure.common.errors import PerdureError, Refused
from perdure.common.user_types import as_json, name_of, validator_of
from perdure.common.values import AnyPath, Json, JsonObject, parse_json
from perdure.model.changes import RunDiff
from perdure.model.deleted import Deleted
from perdure.model.fetched import Fetched
from perdure.model.options import MAX_COST, Options
from perdure.model.summary import Summary
from perdure.model.units import UNIT_STATES, Unit
from perdure.planning.requests import read_request
from perdure.store import events, inbox, ledger, runs, units
from perdure.store.details import call_detail
from perdure.store.runs import RunRow
from perdure.views.detail import CallDetail
from perdure.views.next_steps import needs_of
from perdure.views.roster import Roster

if TYPE_CHECKING:
    from typing_extensions import TypeForm

T = TypeVar("T")


class NoResult(PerdureError):
    """The run ended without a result that this client can read. `summary` says how it ended."""

    def __init__(self, summary: Summary) -> None:
        why = "The result is too large for Temporal, and is in the workers' store." * summary.result_omitted
        super().__init__(f"{summary.run_id} {summary.status}. {why or needs_of(summary)}", code="no_result")
        self.summary = summary


class InvalidResult(PerdureError):
    """The script returned a value that does not fit the type that was asked for. `result` is that value."""

    def __init__(self, summary: Summary, fault: str) -> None:
        remedy = f"Change the type, or see the result: perdure result {summary.run_id}"
        super().__init__(f"The result of {summary.run_id} {fault}\n{remedy}", code="invalid_result")
        self.summary, self.result = summary, summary.result


class RunHandle:
    """A handle for reading and controlling one run. `id` may be a prefix or `last` until a method has found the run."""

    def __init__(self, backend: Backend, run: RunRow | str) -> None:
        self._backend = backend
        self._row = None if isinstance(run, str) else run
        self.id = run if isinstance(run, str) else run.run_id

    async def status(self) -> Summary:
        """Returns the run's current summary. It starts no services, and works without a worker."""
        return await (await self._reader()).check()

    async def updates(self, *, from_start: bool = True) -> AsyncGenerator[Update, None]:
        """Yields updates until the run ends. Starts the local services if they are down."""
        reader = await self._reader()
        await self.wake()
        async with aclosing(reader.follow(from_start=from_start)) as following:
            async for update in following:
                yield update

    async def wake(self) -> None:
        """Starts the local services, if the run is open and they are down."""
        await self._reader()
        if self._row:
            await workers.wake_if_open(self._backend, self._row)

    async def events(self, *, cursor: int = 0) -> AsyncIterator[RunEvent]:
        """Yields the events of the run's history as they happen, until the run ends."""
        await self._stored_row()
        async with aclosing(self.updates(from_start=False)) as updates:
            async for _ in updates:
                while page := (await self.history(cursor=cursor, limit=MAX_PAGE)).events:
                    cursor = page[-1]["seq"]
                    for event in page:
                        yield event

    async def history(self, *, cursor: int = 0, limit: int = 1000) -> HistoryPage:
        """Returns a page of the events whose `seq` is above `cursor`."""
        return await history_page(self._backend.store, (await self._stored_row()).key, cursor, limit)

    async def roster(self, earlier: Roster | None = None) -> Roster:
        """Returns every call so far. Given an earlier roster of this run, it brings that one up to date."""
        await catch_up(self._backend.store, (await self._stored_row()).key, roster := earlier or Roster())
        return roster

    async def units(self, *, state: str | Collection[str] = ()) -> list[Unit]:
        """Returns the units in the order in which the script first reported them. `state` is one state or several."""
        wanted = [state] if isinstance(state, str) else state or UNIT_STATES
        if unknown := [each for each in wanted if each not in UNIT_STATES]:
            raise Refused(
                f"{unknown[0]!r} is not a state of a unit. Give one of: {', '.join(UNIT_STATES)}.",
                code="invalid_option",
            )
        found = await self._backend.store.read(units.of_run, (await self._stored_row()).key)
        return [unit for unit in found if unit.state in wanted]

    async def show(self, call: int) -> CallDetail:
        """Returns the details of one call, given its number."""
        return await self._backend.store.read(call_detail, await self._stored_row(), call)

    async def diff(
        self, unit: str | None = None, *, patches: bool = True, max_patch_chars: int | None = None, exact: bool = False
    ) -> RunDiff:
        """Returns the run's changes to code, or those of one unit, label or branch. It writes to no repository.

        A patch longer than `max_patch_chars` is cut at the end of a line. An `exact` patch is for `git apply`: it holds
        binary files too, and `os.fsencode` restores any bytes in it that are not UTF-8.
        """
        row = await self._stored_row()
        return await read_diff(
            self._backend, row, unit, patches=patches, max_chars=max_patch_chars, exact=exact, uncommitted=unit is None
        )

    async def report(self, *, full: bool = False) -> str:
        """Returns a report on the run as a self-contained HTML page. `full` adds its prompts, tools, answers and diffs."""
        from perdure.client.report import report_on

        summary, row = await self.status(), await self._stored_row()
        return await report_on(self._backend, row, summary, await self.roster(), await self.units(), full=full)

    async def save(self, *, user: bool = False, force: bool = False) -> Path:
        """Saves the run's recorded script in the project's `.claude/workflows`, or the user's, and returns its path."""
        plan = await self._backend.store.read(runs.plan_of, (await self._stored_row()).key)
        return save_script(plan, user=user, force=force)

    async def wait(self) -> Summary:
        """Waits until the run has ended or cannot continue without a person, and returns its summary."""
        async with aclosing(self.updates(from_start=False)) as updates:
            return await anext(update.summary async for update in updates if update.summary.status != "running")

    @overload
    async def result(self) -> Json: ...
    @overload
    async def result(self, type: type[T]) -> T: ...
    @overload
    async def result(self, type: "TypeForm[T]") -> T: ...
    async def result(self, type: object = Any) -> Json:
        """Waits for the run to end, and returns the script's result, as an instance of `type` if one is given.

        Raises NoResult if the run fails or is stopped, and InvalidResult if the result does not fit the type.
        """
        validate = validator_of(type)  # before the wait, which can take days
        if not (summary := await self._ended()).has_returned or summary.result_omitted:
            raise NoResult(summary)
        try:
            return validate(summary.result)
        except ValueError as error:
            raise InvalidResult(summary, f"does not fit {name_of(type)}: {error}") from error

    async def dismiss(self) -> None:
        """Removes the run from the inbox, unless it is paused or has a question."""
        await self._backend.store.write(inbox.dismiss, (await self._stored_row()).key)

    async def delete(self, *, chain: bool = False, force: bool = False) -> Deleted:
        """Deletes an ended run from the store, the home and Temporal. `chain` includes the runs related by `resume`.

        Raises Refused if work that was never fetched or archived would go with it, unless `force` is given.
        """
        from perdure.client.deleting import delete_run  # slow to import

        deleted = await delete_run(self._backend, await self._stored_row(), chain=chain, force=force)
        self._row = None
        return deleted

    async def stop(self, *, force: bool = False) -> Summary:
        """Stops the run, and returns once its calls have stopped. What they had finished is kept for `resume`.

        Raises Refused if the run may live in another Temporal than this client's. If that one is gone for good, `force`
        records the run as stopped, so that it can be resumed.
        """
        return await (await self._steering()).stop(force=force)

    async def pause(self) -> Summary:
        """Pauses the run. Requests and commands in flight finish, and nothing new starts."""
        await (await self._steering_open()).pause()
        return await self.status()

    async def unpause(self, *, max_cost: float | None = None) -> Summary:
        """Continues a paused run. The caller's credentials and `--env` values are passed to the local worker."""
        if max_cost is not None and not 0 <= max_cost <= MAX_COST:
            raise Refused(
                f"--max-cost is {max_cost}. Give an amount in dollars, up to {MAX_COST:,}.", code="invalid_option"
            )
        steering = await self._steering_open()
        if self._row and await workers.is_for_local_worker(self._backend, self.id):
            await workers.hand_over_credentials(self._backend)
            await hand_over_variables(self._backend, self.id, read_request(await self.request()))
        await steering.unpause(max_cost)
        return await self.status()

    async def answer(self, value: Json, *, question: int | None = None) -> Summary:
        """Answers a question. Raises Refused if the value does not fit its schema, or if another answer came first."""
        plain = as_json(value, "The answer", "invalid_answer")
        await (await self._steering_open()).answer(plain, question)
        return await self.status()

    async def skip(self, call: int) -> Summary:
        """Cancels one call, for which the script gets null. Raises Refused if the call ends first."""
        await (await self._steering_open()).steer_call(await self._stored_row(), "skip", call)
        return await self.status()

    async def restart(self, call: int) -> Summary:
        """Restarts one agent from the beginning. Its changes to files stay, and what it has spent still counts."""
        await (await self._steering_open()).steer_call(await self._stored_row(), "restart", call)
        return await self.status()

    async def request(self) -> JsonObject:
        """Returns the input that started the run."""
        request: JsonObject = await self._backend.store.read(runs.request_of, await self._stored_row())
        return request

    async def latest_request(self) -> JsonObject:
        """Returns the input that started the run, with the args of its last `perdure.continueWith`."""
        request = await self.request()
        if restart := await self._backend.store.read(events.last_restart, (await self._stored_row()).key):
            request.pop("args", None)
            request |= {} if restart.args_json is None else {"args": parse_json(restart.args_json)}
        return request

    async def options(self) -> Options:
        """Returns the options as the worker resolved them, with defaults filled in and the current `max_cost`."""
        plan = await self._backend.store.read(runs.plan_of, (await self._stored_row()).key)
        return replace(plan.options, max_cost=await self._max_cost())

    async def fetch(self, clone: AnyPath = ".") -> Fetched:
        """Brings the branches and other work of a `--repo` run into a clone. The run may still be open."""
        from perdure.client.fetching import fetch  # slow to import

        plan = await self._backend.store.read(runs.plan_of, (await self._stored_row()).key)
        return await fetch(self._backend.store, plan, Path(clone).resolve())

    async def warnings(self) -> Sequence[str]:
        """Returns the warnings with which the run began, such as which of its project's settings do not apply."""
        return (await self._backend.store.read(runs.plan_of, (await self._stored_row()).key)).warnings

    async def resume(self, *, id: str | None = None, **options: Unpack[RunOptions]) -> "RunHandle":
        """Starts a new run that reuses this one's work. Any options of `Client.start` override this run's."""
        row, store = await self._stored_row(), self._backend.store
        if not (summary := await (await self._steering()).locate()).has_ended:
            await workers.wake(self._backend, self.id)
            next_command = (
                f"perdure unpause {self.id}" if summary.status == "paused" else f"perdure result {self.id} --wait"
            )
            raise Refused(
                f"{self.id} is still {summary.status}. Continue: {next_command}\nOr end it first: perdure stop {self.id}",
                code="still_open",
            )
        plan, max_cost = await store.read(runs.plan_of, row.key), await self._max_cost()
        request = await self.latest_request()
        if max_cost != plan.options.max_cost:  # a default ceiling is left to apply afresh, if it still can
            request |= {"max_cost": max_cost}
        given = resuming_request(plan, request, options)
        return RunHandle(
            self._backend, await start_run(self._backend, given, id, queue_for_resume(self._backend, row, options))
        )

    async def _max_cost(self) -> float | None:
        return (await self._backend.store.read(ledger.account, (await self._stored_row()).key)).controls.max_cost

    async def _ended(self) -> Summary:
        async with aclosing(self.updates(from_start=False)) as updates:
            return await anext(update.summary async for update in updates if update.summary.has_ended)

    async def _reader(self) -> Reader | ForeignReader:
        if self._row is None:
            try:
                await self._stored_row()
            except Refused:
                if await (foreign := ForeignReader(self._backend, self.id)).find():
                    return foreign
                raise
        return Reader(self._backend, await self._stored_row())

    async def _stored_row(self) -> RunRow:
        if self._row is None:
            if self.id == "last":
                self.id = await newer_last(self._backend) or self.id
            self._row = await stored_row(self._backend, self.id)
        self.id = self._row.run_id
        return self._row

    async def _steering(self) -> Steering:
        await self._reader()  # this finds the run
        return Steering(self._backend, self.id, self._row)

    async def _steering_open(self) -> Steering:
        await (steering := await self._steering()).require_open()
        return steering
