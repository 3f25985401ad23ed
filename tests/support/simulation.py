"""Plays the world for the I/O-free core, in an order drawn from a seed."""

import random

from perdure.common.values import decode, encode, to_plain
from perdure.model.calls import Call, Failure, Outcome, Usage
from perdure.model.commands import CancelCall, CancelEffect, LoadChild, LoadedChild, Sleep, StartEffect
from perdure.model.events import (
    Logged,
)
from perdure.model.inputs import Began, CallReturned, EffectDone, Input
from perdure.model.options import Options
from perdure.model.plan import AgentType, Checkout, Plan
from perdure.replay.core.run import Run
from perdure.script.parse import parse_script
from perdure.simulation.in_process import simulate_effect
from support.lab import script


def succeed(value, tokens=10, **more):
    return Outcome("succeeded", value, usage=Usage(output_tokens=tokens, requests=1), **more)


def failure(code):
    return Outcome("failed", failure=Failure(code, f"scripted {code}"))


def plan_for(body, *, args_json=None, agent_types=(), meta=None, **options):
    return Plan(
        run_id="test",
        key="key",
        chain="key",
        script=parse_script(script(body, **meta or {}), "main.js"),
        options=Options(**{"model": "default-model", "dialect": "claude", **options}),
        args_json=args_json,
        agent_types={kind.name: kind for kind in (AgentType("general-purpose"), *agent_types)},
        aliases={"haiku": "claude-haiku"},
        checkout=Checkout("/repo", "abc"),
    )


class World:
    """With no seed, calls end in the order in which they started, and timers fire when no call is left."""

    def __init__(self, plan, *, answer=None, children=None, seed=None, earlier=(), guard=None):
        self.plan, self._earlier = plan, earlier
        self._answer = answer or (lambda call: succeed(f"<{call.task.prompt}>"))
        self._children = children or {}
        self._random = None if seed is None else random.Random(seed)
        self.run = Run(plan, earlier, guard)
        self.open, self.calls, self.events, self.log = {}, [], [], []
        self.now = 0.0
        self.send(Began())

    def send(self, message):
        commands, events = self.run.apply(message, self.now)
        self.log.append((self.now, message, commands, events))
        self.events += events
        for command in commands:
            match command:
                case Call():
                    self.open["call", command.id.number] = command
                    self.calls.append(command)
                case StartEffect():
                    self.open["effect_id", command.id] = command
                case CancelCall(number):
                    self.open.pop(("call", number), None)
                case CancelEffect(effect_id):
                    self.open.pop(("effect_id", effect_id), None)

    def step(self):
        assert self.open, "the run has not ended, and waits for nothing"
        name = self._random.choice(list(self.open)) if self._random else min(self.open, key=self._due)
        match self.open.pop(name):
            case Call() as call:
                self.send(CallReturned(call.id.number, self._answer(call)))
            case StartEffect(effect_id, effect):
                self.send(EffectDone(effect_id, to_plain(self._do(effect))))

    def finish(self):
        while not self.run.has_ended:
            self.step()
        return self.run.summary()

    def rebuilt(self, count):
        """A new run from the first inputs, as they come back from history. It must say what this one said."""
        run = Run(decode(encode(self.plan), Plan), self._earlier)
        for at, message, commands, events in self.log[:count]:
            assert run.apply(decode(encode(message), Input), at) == (commands, events)
        return run

    @property
    def prompts(self):
        return [call.task.prompt for call in self.calls]

    @property
    def logs(self):
        return [event.message for event in self.events if isinstance(event, Logged)]

    def _due(self, name):
        effect = getattr(self.open[name], "effect", None)
        return effect.until if isinstance(effect, Sleep) else -1

    def _do(self, effect):
        match effect:
            case Sleep(until):
                self.now = max(self.now, until)
            case LoadChild(_, reference) if reference.name in self._children:
                return LoadedChild(parse_script(self._children[reference.name], f"{reference.name}.js"))
            case LoadChild():
                return LoadedChild(error={"code": "unknown_workflow", "message": "no such child"})
        return simulate_effect(effect, self.plan)


def play(body, *, answer=None, children=None, seed=None, earlier=(), **options):
    """Runs a script to its end, and then once more from its log."""
    world = World(plan_for(body, **options), answer=answer, children=children, seed=seed, earlier=earlier)
    world.summary = world.finish()
    assert world.rebuilt(len(world.log)).summary() == world.summary
    return world


def result_of(body, **options):
    summary = play(body, **options).summary
    assert summary.error is None, summary.error
    return summary.result
