"""Times whole commands, from start to exit: python benchmarks/speed.py [--peer CLAUDE] [--rounds N] [WORKLOAD...]"""

import argparse
import json
import statistics
import subprocess
import time

from peer import PEER_SETTINGS, is_peers_own, peer_command, start_workflow
from scratch import scratch_lab

from support.lab import PERDURE, script
from support.model import say, use

READS, PACE_SECONDS = 5, 0.5
MANY = "await parallel(Array.from({ length: %d }, (_, n) => () => agent(`%s ${n}`)))"
# Each script, and the requests that its agents make.
WORKLOADS = {
    "one": ("await agent('QUICK')", 1),
    "chain": ("for (let n = 0; n < 200; n++) await agent(`QUICK ${n}`)", 200),
    "fan-out": (MANY % (1000, "QUICK"), 1000),
    "tools": (MANY % (100, "READER"), 100 * (READS + 1)),
    "paced": (
        "const slow = (_, n) => agent(`PACED ${n}`); await pipeline([...Array(64).keys()], slow, slow, slow)",
        192,
    ),
}


def answer(request, path):
    task = json.dumps(request.body["messages"][0])
    if is_peers_own(request):
        return start_workflow(request, path)
    if "READER" in task and request.turn < READS:
        return use("Read", file_path=str(path.with_name(f"{request.turn}.txt")))
    if "PACED" in task:
        time.sleep(PACE_SECONDS)
    return say("ok")


def seconds_for(lab, command, body, requests):
    path = lab.workspace.write("script.js", script(body))
    lab.model.reset()
    lab.model.answer = lambda request: answer(request, path)
    began = time.monotonic()
    subprocess.run(command, cwd=lab.workspace.path, stdin=subprocess.DEVNULL, capture_output=True, check=True)
    seconds, made = time.monotonic() - began, [each for each in lab.model.requests if not is_peers_own(each)]
    assert len(made) == requests, f"{len(made)} requests, not {requests}"
    return seconds, made[0].size


def measure(command, workload):
    """On fresh services, which one small run has warmed."""
    with scratch_lab(**PEER_SETTINGS) as lab:
        lab.model.is_strict = False
        lab.workspace.commit(**{f"{n}.txt": "one line of text\n" * 200 for n in range(READS)})
        seconds_for(lab, command, *WORKLOADS["one"])
        return seconds_for(lab, command, *WORKLOADS[workload])


def start_up_seconds(*arguments):
    def once():
        began = time.monotonic()
        assert lab.cli(*arguments).returncode == 0
        return time.monotonic() - began

    with scratch_lab() as lab:
        return statistics.median(once() for _ in range(9))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--peer", type=peer_command, help="a copy of Claude Code, to time as well")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    commands = {"perdure": [PERDURE, "run", "script.js", "--json"]}
    if options.peer:
        commands["peer"] = options.peer
    print(f"--help: {start_up_seconds('--help'):.2f} s; validate: {start_up_seconds('validate', 'migrate'):.2f} s")
    for workload in options.workloads:
        rounds = [[measure(command, workload) for command in commands.values()] for _ in range(options.rounds)]
        for name, results in zip(commands, zip(*rounds, strict=True), strict=True):
            times = sorted(seconds for seconds, _ in results)
            spread = f"{statistics.median(times):.2f} s ({times[0]:.2f} to {times[-1]:.2f})"
            print(f"{workload}, {name}: {spread}; first request {results[0][1] / 1000:.1f} KB", flush=True)


if __name__ == "__main__":
    main()
