import threading
from dataclasses import dataclass, field

import pytest

from perdure.replay.core.frames import UnrecordedGuard
from perdure.script.parse import parse_script
from perdure.script.vm import MEMORY_BYTES, CpuAllowance, Crowded, OutOfMemory, OutOfTime, Vm
from support.lab import script
from support.simulation import World, plan_for

CONFIG = {"phase": None, "budget": None, "maxItems": 10_000}


def start(body, cpu=None, **limits):
    return Vm(parse_script(script(body)), CONFIG, **limits).start({"counters": {}}, cpu or CpuAllowance())


@pytest.mark.parametrize(
    "body",
    [
        "for (;;);",
        "for (;;) try { for (;;); } catch {}",
        "for (;;) await null",
        "for (;;) new Promise(() => { for (;;); })",
        "for (;;) Promise.try(() => { for (;;); })",
        "for (;;) (async () => { for (;;); })()",
        "await parallel([() => { for (;;); }])",
        "return /(a+)+$/.test('a'.repeat(60) + 'b')",
    ],
)
def test_no_loop_escapes_the_cpu_limit(body):
    with pytest.raises(OutOfTime):
        start(body, CpuAllowance(0.2, headroom=2))


@pytest.mark.parametrize(
    "hog",
    [
        "const all = []; for (;;) all.push('x'.repeat(1e5) + all.length)",
        "let list; for (;;) list = { list }",
        "new ArrayBuffer(1 << 30)",
    ],
)
@pytest.mark.parametrize("around", ["{}", "return await parallel([() => {{ {} }}])"])
def test_a_lack_of_memory_is_never_turned_into_null(hog, around):
    with pytest.raises(OutOfMemory):
        start(around.format(hog), memory_bytes=16 << 20)


@pytest.mark.parametrize(
    "fan_out", ["await parallel(items.map(n => () => review(n)))", "await pipeline(items, review, review)"]
)
def test_a_tenth_of_the_memory_holds_a_tenth_of_100_000_waiting_calls(fan_out):
    body = """
        const items = [...Array(10000).keys()], schema = { type: 'string', description: 'y'.repeat(300) }
        const review = async n => await agent(`${n}`.padEnd(500), { label: `review ${n}`, schema })
    """
    requests = start(body + fan_out, memory_bytes=MEMORY_BYTES // 10)
    assert [int(request["prompt"]) for request in requests] == list(range(10_000))


def test_a_script_is_not_blamed_for_other_threads():
    allowance = CpuAllowance(0.05)
    neighbour = threading.Thread(target=lambda: sum(range(20_000_000)))
    neighbour.start()
    neighbour.join()
    with pytest.raises(Crowded) as caught:
        start("return 1", allowance)
    assert caught.value.headroom > allowance.headroom


@dataclass
class QuickGuard(UnrecordedGuard):
    overruns: list = field(default_factory=list)

    def allowance(self, step):
        return CpuAllowance(0.2, headroom=2)

    def overran(self, step, limit):
        self.overruns.append(step)


def test_a_runaway_child_fails_the_run_and_its_step_is_reported():
    guard, children = QuickGuard(), {"kid": script("for (;;);")}
    summary = World(
        plan_for("agent('open'); await workflow('kid').catch(() => {})"), children=children, guard=guard
    ).finish()
    assert (summary.error.code, guard.overruns) == ("cpu_limit", [2])
    assert summary.error.message.startswith("kid.js")
