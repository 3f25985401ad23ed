"""Plays the world for the I/O-free core, in an order drawn from a seed."""

from perdure.common.values import decode, encode
from perdure.model.calls import Call, Failure, Outcome, Usage
from perdure.model.commands import LoadChild, LoadedChild
from perdure.model.events import Logged
from perdure.model.inputs import Input
from perdure.model.options import Options
from perdure.model.plan import AgentType, Checkout, Plan
from perdure.replay.core.run import Run
from perdure.script.parse import parse_script
from perdure.simulation.in_process import Simulation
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


class World(Simulation):
    """A simulation that logs its inputs. A seed shuffles timers too, and only the test answers questions."""

    def __init__(self, plan, *, answer=None, children=None, seed=None, earlier=(), guard=None):
        self.plan, self._earlier, self._children = plan, earlier, children or {}
        self.calls, self.log = [], []
        answer = answer or (lambda call: succeed(f"<{call.task.prompt}>"))
        super().__init__(plan, answer, seed=seed, earlier=earlier, guard=guard)

    @property
    def open(self):
        """The commands that have no result yet."""
        return [*self.open_calls.values(), *self.open_effects.values()]

    def send(self, message):
        commands, events = super().send(message)
        self.log.append((self.now, message, commands, events))
        self.calls += [command for command in commands if isinstance(command, Call)]
        self.open_calls = {number: call for number, call in self.open_calls.items() if isinstance(call, Call)}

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

    def _next(self):
        assert self.open, "the run has not ended, and waits for nothing"
        return self._random.choice(self.open) if self._random else super()._next()

    def _outcome(self, call):
        return self._answer(call)

    def _effect_result(self, effect):
        if not isinstance(effect, LoadChild):
            return super()._effect_result(effect)
        if (name := effect.reference.name) in self._children:
            return LoadedChild(parse_script(self._children[name], f"{name}.js"))
        return LoadedChild(error={"code": "unknown_workflow", "message": "no such child"})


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
