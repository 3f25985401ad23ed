"""Manages schedules as Temporal Schedules. The SDK is slow to import, so this module is imported only when needed."""

import dataclasses
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

from temporalio import client as temporal
from temporalio.service import RPCError, RPCStatusCode

from perdure.client.backend import Backend
from perdure.client.handover import issue_ticket, ready_local_worker
from perdure.client.launch import check_id
from perdure.client.requests import MAX_INLINE_BYTES, checked
from perdure.client.schedules.schedule import Overlap, Schedule
from perdure.common.errors import Refused, refusing_as
from perdure.common.quantities import seconds_in
from perdure.common.text import suggestion
from perdure.common.values import Json, encode
from perdure.local.caller_variables import schedule_holder
from perdure.model import names
from perdure.settings.codec import Undecodable
from perdure.store import tickets

_POLICIES: dict[str, temporal.SchedulePolicy] = {
    "skip": temporal.SchedulePolicy(temporal.ScheduleOverlapPolicy.SKIP),
    "queue": temporal.SchedulePolicy(temporal.ScheduleOverlapPolicy.BUFFER_ONE),
    # Otherwise, after a week's downtime, every missed run would start at once.
    "allow": temporal.SchedulePolicy(temporal.ScheduleOverlapPolicy.ALLOW_ALL, catchup_window=timedelta(minutes=1)),
}
_MEMO = "perdure_when"
_LONGEST_INTERVAL = 3650 * 86_400


@dataclass(frozen=True)
class Timing:
    cron: str | None
    every: str | float | None
    time_zone: str | None

    @refusing_as("invalid_option")
    def spec(self) -> temporal.ScheduleSpec:
        if (self.cron is None) == (self.every is None):
            raise Refused("Say when, with one of --cron '0 9 * * 1-5' and --every 1h.")
        if self.cron is not None:
            return temporal.ScheduleSpec(cron_expressions=[self.cron], time_zone_name=self.time_zone)
        if self.time_zone:
            raise Refused("An interval has no time zone. Use --cron, or leave --time-zone out.")
        if not 1 <= (seconds := seconds_in("--every", str(self.every))) <= _LONGEST_INTERVAL:
            raise Refused("--every takes from 1s to 3650d.")
        return temporal.ScheduleSpec(intervals=[temporal.ScheduleIntervalSpec(timedelta(seconds=round(seconds)))])

    def __str__(self) -> str:
        return f"every {self.every}" if self.cron is None else f"{self.cron} ({self.time_zone or 'UTC'})"


class ScheduleManager:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    async def add(
        self, name: str, given: Mapping[str, Json], timing: Timing, overlap: Overlap, *, replace: bool
    ) -> Schedule:
        check_id(name, "a schedule's name")
        if overlap not in _POLICIES:
            raise Refused(f"There is no overlap {overlap!r}. {suggestion(overlap, _POLICIES)}", code="invalid_option")
        spec, store, ready = timing.spec(), self._backend.store, await checked(self._backend, given)
        if len(encode(ready.plain)) > MAX_INLINE_BYTES:
            raise Refused(
                "A schedule's script and args have room for 1 MB. Have an agent read a file instead.",
                code="invalid_args",
            )
        await self._wake()
        if not replace and await self._described(name):
            raise Refused(
                f"There is a schedule {name} already. Give another name, or add --replace.", code="already_exists"
            )
        task_queue = ready.task_queue
        if ready.is_local:
            task_queue = await ready_local_worker(self._backend, schedule_holder(name), ready)
        summary, details = ready.headings
        action = temporal.ScheduleActionStartWorkflow(
            names.WORKFLOW,
            ready.plain,
            id=name,
            task_queue=task_queue,
            task_timeout=names.TASK_TIMEOUT,
            memo={_MEMO: str(timing)},  # the server keeps a cron expression only as ranges
            static_summary=summary,
            static_details=details,
        )
        await self._backend.sdk.check_codec_for(action.task_queue)
        await issue_ticket(self._backend, tickets.issue_for_schedule, name, ready)
        try:
            await self._put(name, temporal.Schedule(action, spec, _POLICIES[overlap]))
        finally:
            now = await self._described(name)
            await store.write(tickets.withdraw_from_schedule, self._holder(name), but=now and now.request)
        if not ((added := await self.find(name)).next_times or added.paused):
            self._backend.notify(f"{timing} never comes, so {name} starts a run only when it is triggered.")
        return added

    async def list(self) -> list[Schedule]:
        # Temporal's own list lags.
        known = set(await self._backend.store.read(tickets.schedule_names, self._backend.namespace))
        if self._backend.is_down and not known:
            return []
        await self._wake()
        async with self._backend.sdk.client() as client:
            known |= {each.id async for each in await client.list_schedules()}
        return [found for name in sorted(known) if (found := await self._described(name))]

    async def find(self, name: str) -> Schedule:
        await self._wake()
        if found := await self._described(name):
            return found
        raise Refused(
            f"There is no schedule {name!r}. {suggestion(name, [each.name for each in await self.list()])}",
            code="no_such_schedule",
        )

    async def steer(self, name: str, action: Literal["pause", "unpause", "trigger"]) -> Schedule:
        await self.find(name)
        async with self._backend.sdk.client() as client:
            await getattr(client.get_schedule_handle(name), action)()
        return await self.find(name)

    async def remove(self, name: str) -> None:
        try:
            await self.find(name)
            async with self._backend.sdk.client(if_found=True) as client:
                await client.get_schedule_handle(name).delete()
        except Undecodable:
            raise
        except Refused:  # it may have been deleted in Temporal
            await self._backend.store.write(tickets.withdraw_from_schedule, self._holder(name))
            raise
        await self._backend.store.write(tickets.withdraw_from_schedule, self._holder(name))

    def _holder(self, name: str) -> str:
        return tickets.holder(self._backend.namespace, name)

    async def _wake(self) -> None:
        if self._backend.existing is None:
            await self._backend.ensure_services()

    async def _put(self, name: str, schedule: temporal.Schedule) -> None:
        def keeping_any_pause(now: temporal.ScheduleUpdateInput) -> temporal.ScheduleUpdate:
            return temporal.ScheduleUpdate(dataclasses.replace(schedule, state=now.description.schedule.state))

        async with self._backend.sdk.client() as client:
            try:
                with suppress(temporal.ScheduleAlreadyRunningError):
                    await client.create_schedule(name, schedule)
                    return
                if await self._described(name) is None:
                    raise Refused(
                        f"{name} is a schedule of something else than perdure. Give another name.",
                        code="already_exists",
                    )
                await client.get_schedule_handle(name).update(keeping_any_pause)
            except RPCError as error:
                if error.status != RPCStatusCode.INVALID_ARGUMENT:
                    raise
                remedy = "Write it like --cron '0 9 * * 1-5' --time-zone Europe/Paris."
                raise Refused(
                    f"Temporal refuses the schedule: {error.message}. {remedy}", code="invalid_option"
                ) from None

    async def _described(self, name: str) -> Schedule | None:
        """Returns the schedule, or None if it does not exist or does not start a perdure run."""
        async with self._backend.sdk.client(if_found=True) as client:
            described = await client.get_schedule_handle(name).describe()
            start = described.raw_description.schedule.action.start_workflow
            if start.workflow_type.name != names.WORKFLOW:
                return None
            memo = [start.memo.fields[_MEMO]] if _MEMO in start.memo.fields else []
            when, inputs = (
                await client.data_converter.decode(memo),
                await client.data_converter.decode(start.input.payloads),
            )
            schedule, info = described.schedule, described.info
            overlaps = {policy.overlap: word for word, policy in _POLICIES.items()}
            started = [each.action for each in reversed(info.recent_actions)]
            return Schedule(
                name=name,
                when=next(iter(when), "as set in Temporal"),
                overlap=overlaps.get(schedule.policy.overlap, schedule.policy.overlap.name.lower()),
                paused=schedule.state.paused,
                next_times=() if schedule.state.paused else tuple(info.next_action_times[:3]),
                recent_runs=tuple(
                    each.workflow_id
                    for each in started
                    if isinstance(each, temporal.ScheduleActionExecutionStartWorkflow)
                ),
                skipped=info.num_actions_skipped_overlap,
                request=next(iter(inputs), None),
            )
        return None
