"""The life of a call: numbered, reused or queued, started, held, settled or called off."""

import heapq
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from perdure.common.text import one_line
from perdure.common.values import Json, JsonObject, from_plain
from perdure.run.agenda import Agenda
from perdure.run.calls import Call, CallFailed, CallId, Controls, Outcome, Usage
from perdure.run.frames import Waiter, rejection
from perdure.run.messages import DropCall, RevokeCalls
from perdure.run.outbox import Outbox
from perdure.run.plan import Plan
from perdure.run.reuse import Reuse, Reused, WhyLive
from perdure.run.summary import RunError
from perdure.run.tasks import agent_key, agent_task

Answer = Callable[[Waiter, JsonObject], None]

_GIVE_NULL = {"provider_rejected", "refusal", "retries_exhausted"}
_WORKSPACE = "workspace"
_LABEL_WIDTH = 60


@dataclass
class _Open:
    call: Call
    waiter: Waiter
    was_started: bool = False


class Scheduler:
    def __init__(self, plan: Plan, reuse: Reuse, outbox: Outbox, agenda: Agenda, answer: Answer) -> None:
        self.controls = Controls(max_cost=plan.options.max_cost)
        self._plan, self._reuse, self._outbox, self._agenda, self._answer = plan, reuse, outbox, agenda, answer
        self._made = 0
        self._open: dict[int, _Open] = {}
        self._queue: list[tuple[tuple[int, ...], int]] = []
        self._running: dict[int, Call] = {}
        self._to_revoke: dict[int, Waiter | None] = {}
        """A skipped call keeps its waiter."""
        self._settled = Usage()
        self._reused_tokens = 0
        self._hit_agent_limit = False

    @property
    def running_calls(self) -> list[Call]:
        return list(self._running.values())

    @property
    def has_open_calls(self) -> bool:
        return bool(self._open or self._to_revoke)

    def counters(self) -> JsonObject:
        """What `budget` shows."""
        return {
            "spent": self._settled.output_tokens,
            "lost": self._settled.lost_output_tokens,
            "totalTokens": self._settled.total_tokens,
            "agentCalls": self._made,
            "activeAgents": len(self._running),
            "queuedAgents": len(self._open) - len(self._running),
        }

    def submit(self, request: JsonObject, waiter: Waiter) -> None:
        if self._made >= self._plan.options.max_agents:
            return self._refuse_at_limit(waiter)
        self._made += 1
        number, phase = self._made, request.get("phase")
        label = request.get("label") or one_line(request["prompt"], _LABEL_WIDTH)
        queued = partial(self._outbox.event, "call_queued", call=number, kind="agent", label=label, phase=phase)
        try:
            task = agent_task(request, self._plan, self._outbox.warn_once)
        except CallFailed as error:
            queued()
            outcome = Outcome("failed", failure=error.failure)
            self._record_end(number, outcome)
            return self._agenda.add_immediate(partial(self._deliver, waiter, outcome))

        identity = self._reuse.identify(agent_key(task, self._plan))
        decision = self._reuse.decide(identity, number, reads=None if task.isolated else _WORKSPACE)
        why_live = decision if isinstance(decision, WhyLive) else None
        queued(model=task.model, identity=identity, reused=isinstance(decision, Reused) or None, why_live=why_live)
        call = Call(CallId(self._plan.key, number), label, phase, task, identity)
        self._open[number] = _Open(replace(call, continues=why_live.continues) if why_live else call, waiter)
        waiter.frame.cancellers[waiter.request_id] = partial(self._call_off, number, skip=False)
        if isinstance(decision, Reused):
            self._agenda.add_reused(decision.order, partial(self._settle_reused, number, decision))
        else:
            heapq.heappush(self._queue, (waiter.place, number))
        return None

    def dispatch(self) -> None:
        """Revokes what was called off, and fills the free slots."""
        if self._to_revoke:
            revoked, self._to_revoke = self._to_revoke, {}
            self._outbox.send_errand(RevokeCalls(self._plan.key, tuple(revoked)), partial(self._revoked, revoked))
        budget = self._plan.options.budget
        while self._queue and len(self._running) < self._plan.options.concurrency and not self.controls.paused:
            _, number = heapq.heappop(self._queue)
            if entry := self._open.get(number):
                ceiling = None if budget is None else budget - self._reused_tokens
                self._running[number] = call = replace(entry.call, controls=self.controls, token_ceiling=ceiling)
                entry.was_started = True
                self._outbox.event("call_started", call=number)
                self._outbox.commands.append(call)

    def returned(self, number: int, outcome: Outcome) -> None:
        if not self._running.pop(number, None):
            return  # called off, and the revocation brings its outcome
        entry = self._open[number]
        if outcome.status == "held":
            self._outbox.event("call_held", call=number, cause=outcome.hold and outcome.hold.code)
            heapq.heappush(self._queue, (entry.waiter.place, number))
            return
        del self._open[number]
        self._record_end(number, outcome)
        self._settled += outcome.usage
        if outcome.wrote and not entry.call.task.isolated:
            self._reuse.note_write(_WORKSPACE, number)
        self._deliver(entry.waiter, outcome)

    def skip(self, number: int) -> None:
        self._call_off(number, skip=True)

    def _call_off(self, number: int, *, skip: bool) -> None:
        if (entry := self._open.pop(number, None)) is None:
            return
        if self._running.pop(number, None):
            self._outbox.commands.append(DropCall(number))
        if entry.was_started:
            self._to_revoke[number] = entry.waiter if skip else None
        else:
            self._end_called_off(number, entry.waiter if skip else None, Outcome("cancelled"))

    def _revoked(self, waiters: dict[int, Waiter | None], result: Json) -> None:
        for (number, waiter), outcome in zip(waiters.items(), from_plain(result, list[Outcome]), strict=True):
            self._settled += outcome.usage
            if outcome.wrote:
                self._reuse.note_write(_WORKSPACE, number)
            self._end_called_off(number, waiter, outcome)

    def _end_called_off(self, number: int, skipped: Waiter | None, outcome: Outcome) -> None:
        # A call that won the race and succeeded is recorded as such, so that a resume reuses it.
        status = "skipped" if skipped else "succeeded" if outcome.status == "succeeded" else "cancelled"
        self._record_end(number, Outcome(status, None, None, None, outcome.usage, outcome.wrote, outcome.branches))  # type: ignore[arg-type]
        if skipped:
            self._agenda.add_immediate(partial(self._answer, skipped, {"value": None}))

    def _settle_reused(self, number: int, reused: Reused) -> None:
        if entry := self._open.pop(number, None):
            outcome = reused.outcome
            self._outbox.event(
                "call_ended", call=number, status="succeeded", source=reused.source, branches=outcome.branches or None
            )
            self._settled += outcome.usage
            self._reused_tokens += outcome.usage.output_tokens + outcome.usage.lost_output_tokens
            self._deliver(entry.waiter, outcome)

    def _record_end(self, number: int, outcome: Outcome) -> None:
        for warning in outcome.warnings:
            self._outbox.warn_once(warning)
        self._outbox.event(
            "call_ended",
            call=number,
            status=outcome.status,
            failure=outcome.failure,
            usage=outcome.usage if outcome.usage.requests else None,
            branches=outcome.branches or None,
        )

    def _deliver(self, waiter: Waiter, outcome: Outcome) -> None:
        failure = outcome.failure
        if failure is None or (failure.code in _GIVE_NULL and self._plan.options.dialect != "bb"):
            self._answer(waiter, {"value": outcome.value})
        else:
            self._answer(waiter, rejection(RunError(failure.code, failure.message), recorded=True))

    def agent_limit_error(self) -> RunError:
        limit = self._plan.options.max_agents
        return RunError(
            "agent_limit", f"The run reached its limit of {limit:,} agent calls. Raise it with --max-agents."
        )

    def _refuse_at_limit(self, waiter: Waiter) -> None:
        error = self.agent_limit_error()
        if not self._hit_agent_limit:
            self._hit_agent_limit = True
            self._outbox.event("script_error", where="agent()", error=error)
        refused = replace(waiter, refusals=waiter.refusals + 1)
        self._agenda.add_immediate(partial(self._answer, refused, rejection(error, recorded=True)))
