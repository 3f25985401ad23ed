"""Runs that are hard to keep alive, each on fresh services: python benchmarks/long_runs.py [WORKLOAD...]"""

import os
import signal
import sys
import time

from scratch import peak_megabytes, scratch_lab

from scale import FAN_OUT
from support.lab import until

BATCHES = """
    const { done, calls, seconds } = args
    const said = await parallel(Array.from({ length: 5000 }, (_, n) => () => agent(`item ${done + n}`)))
    const now = done + said.filter(Boolean).length
    if (now >= calls || perdure.usage().elapsedMs > 1000 * seconds) return now
    await perdure.continueWith({ ...args, done: now })"""
OUTPUT = """
    for (let n = args.from; n < args.count; n++) {
      await perdure.exec('head -c 750000 /dev/urandom | base64 -w0')
      if (args.batch && n % args.batch === 0) await perdure.continueWith({ ...args, from: n + 1 })
    }"""
BUSY = "for (let n = 0; ; n++) { await agent(`step ${n}`); for (let i = 0; i < 3e7; i++); }"


def store_megabytes(lab):
    return sum(each.stat().st_size for each in lab.home.path.glob(f"{lab.home.store_file.name}*")) >> 20


def succeeded(lab, run_id):
    lab.model.requests.clear()  # they would fill the memory
    return lab.status(run_id).calls.succeeded


def seconds_to_recover(lab, run_id, in_flight):
    """Kills the worker, and waits for a call that can only have been started after a rebuild."""
    os.kill(lab.pid("worker"), signal.SIGKILL)
    killed, before = time.monotonic(), succeeded(lab, run_id)
    until(lambda: succeeded(lab, run_id) > before + in_flight, 3600)
    return time.monotonic() - killed


def kill_at_90_percent(lab, calls=100_000):
    began, run_id = time.monotonic(), lab.start(FAN_OUT, args=calls, max_agents=calls)
    until(lambda: succeeded(lab, run_id) >= 0.9 * calls, 3600)
    seconds, peak = time.monotonic() - began, peak_megabytes(lab)
    recovery, summary = seconds_to_recover(lab, run_id, in_flight=64), lab.wait(run_id)
    assert (summary.status, summary.result) == ("completed", calls), summary
    print(
        f"  killed after {seconds:.0f} s, at {peak} MB; it went on {recovery:.0f} s later, at {peak_megabytes(lab)} MB"
    )
    print(f"  {summary.usage.requests - calls} requests were repeated")


def million(lab, calls=1_000_000, seconds=3570):
    args = {"done": 0, "calls": calls, "seconds": seconds}
    began, run_id = time.monotonic(), lab.start(BATCHES, args=args, max_agents=calls, concurrency=64)
    marked_at, marked, slowest = began, 0, 0
    while True:
        asked = time.monotonic()
        summary = lab.json("status", run_id)
        now, done, has_ended = time.monotonic(), succeeded(lab, run_id), summary["status"] != "running"
        slowest = max(slowest, now - asked)
        if done // 100_000 > marked // 100_000 or (has_ended and done > marked):
            each = 1000 * (now - marked_at) / (done - marked)
            print(
                f"  {done:,} calls in {now - began:.0f} s: lately {each:.2f} ms each; worker {peak_megabytes(lab)} MB "
                f"at most; store {store_megabytes(lab):,} MB; slowest status lately {slowest:.2f} s",
                flush=True,
            )
            marked_at, marked, slowest = now, done, 0
        if has_ended:
            break
        time.sleep(10)
    ended = lab.status(run_id)
    assert (ended.status, ended.result) == ("completed", ended.usage.requests), ended


def output(lab):
    """Commands print 1 MB each, and the script keeps none of it."""
    before = peak_megabytes(lab)
    for count, batch in ((200, 0), (600, 50)):
        began, stored = time.monotonic(), store_megabytes(lab)
        summary = lab.run(OUTPUT, args={"from": 0, "count": count, "batch": batch}, allow_exec=True)
        assert (summary.status, summary.calls.succeeded) == ("completed", count), summary
        print(
            f"  {count} MB, {batch or count} at a time: {time.monotonic() - began:.0f} s; the worker grew by "
            f"{peak_megabytes(lab) - before} MB at most, and the store by {store_megabytes(lab) - stored} MB"
        )


def busy_script(lab):
    """The worker is killed once the script has used more CPU time than the longest workflow task has."""
    run_id = lab.start(BUSY)
    time.sleep(150)
    recovery = seconds_to_recover(lab, run_id, in_flight=1)
    assert lab.wait(run_id).error.code == "rebuild_limit"
    print(f"  killed after 150 s; it went on {recovery:.0f} s later, and ended at its limit")


if __name__ == "__main__":
    for workload in (kill_at_90_percent, output, busy_script, million):
        if workload.__name__ in sys.argv or not sys.argv[1:]:
            print(workload.__name__, flush=True)
            with scratch_lab() as each:
                each.model.is_strict = False
                each.run("await agent('warm up')")
                workload(each)
