"""Agents that are sent to a worker ahead of their slots."""

import random
from dataclasses import replace

import pytest

from perdure.model.calls import Call, Hold, Outcome
from perdure.model.commands import RevokeCalls
from perdure.model.events import CallEnded, CallQueued, CallStarted
from perdure.model.inputs import CallReturned, EffectDone, Pause, Restart, Skip, Unpause
from perdure.model.plan import PlanFlag
from support.simulation import World, plan_for, succeed

SLOTS = 8
PIPELINE = "return await pipeline([...Array(30).keys()], (_, n) => agent(`a${n}`), said => agent(said))"


def sending_ahead(body=PIPELINE, concurrency=SLOTS):
    return World(replace(plan_for(body, concurrency=concurrency), flags=(PlanFlag.SEND_AHEAD,)))


def ahead(world):
    return [
        call for call in world.open_calls.values() if call.behind and call.id.number not in world.run.started_calls()
    ]


class Workers:
    """Begin, end and report a run's calls in any order, by the rule of the workers' gate."""

    def __init__(self, world, seed):
        self.world, self.dice = world, random.Random(seed)
        self.at_work, self.ended, self.unreported = set(), set(), {}

    def has_slot(self, call):
        return not call.behind or len(set(call.behind) - self.ended) < SLOTS

    def step(self):
        world = self.world
        if isinstance(pending := self.dice.choice(world.open), Call):
            return self._advance(pending, pending.id.number)
        del world.open_effects[pending.id]
        numbers = pending.effect.numbers if isinstance(pending.effect, RevokeCalls) else ()
        for number in numbers:
            self._end(number, None)
        return world.send(EffectDone(pending.id, [{"status": "cancelled"} for _ in numbers]))

    def _advance(self, call, number):
        is_paused = self.world.run.controls.paused
        if outcome := self.unreported.pop(number, None):
            del self.world.open_calls[number]
            self.world.send(CallReturned(number, outcome))
        elif is_paused or (not self.has_slot(call) and self.dice.random() < 0.05):
            self.at_work.discard(number)
            self.unreported[number] = Outcome("held", hold=Hold("paused" if is_paused else "no_slot"))
        elif number in self.at_work:
            self._end(number, succeed(f"<{call.task.prompt}>"))
        elif self.has_slot(call):
            self.ended.discard(number)
            self.at_work.add(number)

    def _end(self, number, outcome):
        self.at_work.discard(number)
        self.ended.add(number)
        self.unreported[number] = outcome


@pytest.mark.parametrize("mishaps", [(), (Pause, Unpause), (Skip, Restart, Pause, Unpause)])
def test_concurrency_is_exact_in_every_order_and_no_result_is_lost(mishaps):
    for seed in range(15):
        workers = Workers(world := sending_ahead(), seed)
        while not world.run.has_ended:
            if not world.open:
                world.send(Unpause())
            elif mishaps and workers.dice.random() < 0.04:
                mishap = workers.dice.choice(mishaps)
                world.send(
                    mishap(workers.dice.choice([1, *world.open_calls])) if mishap in (Skip, Restart) else mishap()
                )
            else:
                workers.step()
            # A call that the run has cancelled loses its slot at once, although it may take a moment to stop.
            assert len(workers.at_work & world.open_calls.keys()) <= SLOTS
            running = {number for number, call in world.run.started_calls().items() if call.state == "running"}
            assert len(running & world.open_calls.keys()) <= SLOTS
        summary = world.run.summary()
        assert (summary.status, any(call.behind for call in world.calls)) == ("completed", True)
        if Skip not in mishaps:
            assert summary.result == [f"<<a{n}>>" for n in range(30)]
        started = {event.call for event in world.events if isinstance(event, CallStarted)}
        assert started >= {e.call for e in world.events if isinstance(e, CallEnded) and e.status == "succeeded"}
        assert world.rebuilt(len(world.log)).summary() == summary


def test_a_call_counts_as_started_only_once_its_slot_is_free():
    (world := sending_ahead()).step()
    [waiting] = ahead(world)
    assert (len(world.run.started_calls()), len(world.open_calls)) == (SLOTS, SLOTS + 1)
    world.step()
    assert waiting.id.number in world.run.started_calls()


def test_a_paused_run_neither_sends_nor_starts_a_call():
    (world := sending_ahead()).step()
    world.send(Pause())
    sent, events = len(world.calls), len(world.events)
    for _ in range(SLOTS):
        world.step()
    assert (len(world.calls), {type(event) for event in world.events[events:]}) == (sent, {CallEnded, CallQueued})


def test_a_slow_agent_stops_the_sending():
    world = sending_ahead()
    for _ in range(4):
        world.now += 3
        world.step()
        assert (len(world.open_calls), ahead(world)) == (SLOTS, [])


@pytest.mark.parametrize(
    ("body", "concurrency"),
    [(PIPELINE, 7), ("await parallel(Array(30).fill(() => agent('a', { isolation: 'worktree' })))", SLOTS)],
)
def test_nothing_is_sent_ahead_at_a_low_concurrency_or_into_a_worktree(body, concurrency):
    (world := sending_ahead(body, concurrency)).finish()
    assert (len(world.calls) >= 30, any(call.behind for call in world.calls)) == (True, False)
