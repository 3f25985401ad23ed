"""The core gives the same commands and result for the same inputs, in whatever order the world answers."""

import os
import random

import pytest

from perdure.model.calls import Hold, Outcome
from perdure.model.inputs import Pause, Skip, Stop, Unpause
from support.lab import script
from support.simulation import World, failure, plan_for, succeed

ORDERS = int(os.environ.get("SIMULATED_ORDERS") or 250)
CHILDREN = {"vote": script("return (await parallel([1, 2].map(n => () => agent(args + n)))).filter(Boolean)")}
SCRIPTS = {
    "pipeline": "return await pipeline([1, 2, 3], n => agent('find' + n), (found, n) => workflow('vote', found))",
    "race": """
        const late = ms => new Promise(done => setTimeout(done, ms, 'late'))
        return await parallel([1, 2, 3].map(n => () => Promise.race([agent('a' + n), late(n)]).then(agent)))""",
    "pool": """
        const seen = []
        const finder = async id => { while (budget.spent() < 50 && seen.length < 8) seen.push(await agent(`${id}:${seen}`.slice(0, 40))) }
        await parallel([1, 2, 3].map(id => () => finder(id)))
        return seen""",
}


def play_with_mishaps(plan, seed):
    dice = random.Random(seed)

    def answer(call):
        held = Outcome("held", hold=Hold("credentials", "bad key", call.controls.version))
        return dice.choices(
            [succeed(f"r{call.id.number}"), failure("refusal"), failure("schema_tries"), held], [12, 1, 1, 1]
        )[0]

    world = World(plan, answer=answer, children=CHILDREN, seed=seed)
    world.open_after = [set(map(repr, world.open))]
    while not world.run.has_ended:
        mishap = dice.choices([None, Pause(), Unpause(), Skip(dice.randint(1, 8)), Stop()], [100, 3, 6, 4, 0.5])[0]
        if mishap or not world.open:
            assert world.open or world.run.controls.paused
            world.send(mishap or Unpause())
        else:
            world.step()
        world.open_after.append(set(map(repr, world.open)))
    return world


@pytest.mark.parametrize("name", SCRIPTS)
@pytest.mark.ci_only
def test_every_prefix_of_every_order_rebuilds_the_same_run(name):
    plan, endings = plan_for(SCRIPTS[name], concurrency=2), set()
    for seed in range(ORDERS):
        world = play_with_mishaps(plan, seed)
        summary = world.run.summary()
        # One pass visits every prefix, and checks the commands and events after each.
        rebuilt = world.rebuilt(0)
        for (at, message, commands, events), still_open in zip(world.log, world.open_after, strict=True):
            assert rebuilt.apply(message, at) == (commands, events)
            assert set(map(repr, rebuilt.open_commands())) == still_open
        assert rebuilt.summary() == summary
        assert [event.seq for event in world.events] == list(range(1, len(world.events) + 1))
        assert (summary.calls.running, summary.calls.queued, world.open) == (0, 0, [])
        endings.add(repr((summary.status, summary.result)))
    assert len(endings) > 50


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_run_rebuilt_from_stored_inputs_at_any_point_ends_the_same(name):
    plan = plan_for(SCRIPTS[name], concurrency=2)
    for seed in range(ORDERS // 40):
        world = play_with_mishaps(plan, seed)
        for count in range(len(world.log)):
            rebuilt = world.rebuilt(count)
            for at, message, _, _ in world.log[count:]:
                rebuilt.apply(message, at)
            assert rebuilt.summary() == world.run.summary()
