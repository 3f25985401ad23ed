"""Large runs, each on fresh services: python benchmarks/scale.py [WORKLOAD...]"""

import statistics
import sys
import time
from itertools import pairwise

from scratch import peak_megabytes, scratch_lab

from perdure.cli.watch.app import Watch
from support.lab import script, until
from support.model import say
from support.screen import Screen

FAN_OUT = (
    "return (await parallel(Array.from({ length: args }, (_, n) => () => agent(`item ${n}`)))).filter(Boolean).length"
)
CHAIN = "let done = 0; while (done < args && await agent(`step ${done}`)) done++; return done"


def timed(lab, body, calls, **options):
    """Asks for the status, as a whole command, every 10 s meanwhile."""
    began, statuses = time.monotonic(), []
    run_id = lab.start(body, args=calls, max_agents=calls, **options)
    while not lab.status(run_id).has_ended:
        if time.monotonic() - began > 10 * len(statuses) + 1:
            asked = time.monotonic()
            lab.json("status", run_id)
            statuses.append(time.monotonic() - asked)
        lab.model.requests.clear()
        time.sleep(0.2 if calls <= 1000 else 2)
    seconds, summary = time.monotonic() - began, lab.status(run_id)
    assert (summary.status, summary.result, summary.usage.requests) == ("completed", calls, calls), summary
    waits = f"; status: median {statistics.median(statuses):.2f} s, longest {max(statuses):.2f} s" if statuses else ""
    print(
        f"  {calls:,} calls: {seconds:.1f} s, {1000 * seconds / calls:.1f} ms each, {peak_megabytes(lab)} MB{waits}",
        flush=True,
    )


async def watch(client, calls):
    """On the last run, whose history nobody has read yet."""
    moments = [time.monotonic()]
    async with Watch(client, client.run("last")).run_test(size=(120, 40)) as pilot:
        for keys, shown in (((), f"{calls:,}/{calls:,}"), (["enter"], f"{calls:,} in all"), (["end"], f"#{calls}")):
            await Screen(pilot).press(*keys, then=[shown])
            moments.append(time.monotonic())
    phases, listed, key = (later - earlier for earlier, later in pairwise(moments))
    print(f"  watch: phases in {phases:.2f} s, all calls {listed:.2f} s later, a key in {key:.2f} s")


def fan_out(lab):
    for calls in (1000, 100_000):
        timed(lab, FAN_OUT, calls)
    lab.client(lambda client: watch(client, calls))


def chain(lab):
    for calls in (1000, 20_000):
        timed(lab, CHAIN, calls)


def large_values(lab):
    lab.model.answer = lambda request: say("y" * (10_000_000 if request.prompt == "huge" else 100_000))
    timed(lab, FAN_OUT.replace("`item ${n}`", "`${n}`.padEnd(100000, 'x')"), 1000, concurrency=256)
    began = time.monotonic()
    assert len(lab.json("run", "--script", script("return await agent('huge')"))["result"]) == 10_000_000
    print(f"  a result of 10 MB: {time.monotonic() - began:.1f} s")


def sharing(lab):
    large = lab.start(FAN_OUT, args=20_000, max_agents=20_000, concurrency=256)
    until(lambda: lab.status(large).calls.succeeded > 500)
    before = lab.status(large).calls.succeeded
    small = [lab.start(CHAIN, args=3) for _ in range(49)]
    assert [lab.wait(run_id).result for run_id in small] == [3] * 49
    ended = [each for each in lab.client(lambda client: client.list(limit=50)) if each.run_id in small]
    times = [(each.ended_at - each.started_at).total_seconds() for each in ended]
    done = lab.call(large, "stop").calls.succeeded - before
    print(
        f"  49 chains of 3: median {statistics.median(times):.1f} s, longest {max(times):.1f} s; meanwhile {done:,} of 20,000"
    )


if __name__ == "__main__":
    for workload in (fan_out, chain, large_values, sharing):
        if workload.__name__ in sys.argv or not sys.argv[1:]:
            print(workload.__name__)
            with scratch_lab() as each:
                each.run("await agent('warm up')")
                workload(each)
