"""Agents of 100 turns, each of which reads 5 to 30 KB: python benchmarks/long_agents.py [--peer CLAUDE] [--agents N]"""

import argparse
import random
import subprocess
import threading
import time
from contextlib import contextmanager

import psutil
from peer import PEER_SETTINGS, is_peers_own, peer_command, start_workflow
from scratch import cpu_seconds, peak_megabytes, scratch_lab, with_cpu_seconds

from support.lab import PERDURE, script
from support.model import Reply, tool_call

TURNS, DELTAS, AT_ONCE = 100, 200, 16
FIRST_TURNS, LAST_TURNS = (4, 14), (89, 99)
NOTE = {"type": "text", "text": "I have read that file, and will now go on to the next one. " * 17}
RUN = [PERDURE, "run", "script.js", "--json"]


def source_file(draw):
    """Quotes, backslashes and a few letters outside ASCII make it as slow to encode as real code."""
    line = '    total_{0} = compute("item {0}", limit={0}) + len("caf\u00e9\\n")  # step {0} of the report\n'
    return "".join(line.format(draw.randrange(10**6)) for _ in range(draw.randint(5_000, 30_000) // 102))


@contextmanager
def reading_lab():
    with scratch_lab(**PEER_SETTINGS) as lab:
        lab.model.is_strict, draw = False, random.Random(1)
        lab.workspace.commit(**{f"{turn}.py": source_file(draw) for turn in range(TURNS)})
        yield lab


def run(lab, command, agents, on_turn=lambda turn: None):
    """Returns the seconds that the command took, and the size of a request at each turn."""
    path = lab.workspace.write(
        "script.js", script(f"await parallel(Array.from({{ length: {agents} }}, (_, n) => () => agent(`READ ${{n}}`)))")
    )
    sizes = []

    def answer(request):
        lab.model.requests.clear()  # they would fill the memory
        if is_peers_own(request):
            return start_workflow(request, path)
        sizes.append((turn := request.turn, request.size))
        on_turn(turn)
        if turn == TURNS - 1:
            return Reply([NOTE], deltas=DELTAS)
        return Reply(
            [NOTE, tool_call("Read", {"file_path": str(path.with_name(f"{turn}.py"))})], "tool_use", deltas=DELTAS
        )

    lab.model.answer, began = answer, time.monotonic()
    subprocess.run(command, cwd=lab.workspace.path, stdin=subprocess.DEVNULL, capture_output=True, check=True)
    assert len(sizes) == agents * TURNS, f"{len(sizes)} requests, not {agents * TURNS}"
    return time.monotonic() - began, dict(sizes)


def turn_costs(lab, worker):
    """The agents wait for each other at the ends of two spans of turns, where the worker's CPU time is read."""
    used = []
    together = threading.Barrier(AT_ONCE, lambda: used.append(cpu_seconds(worker)), timeout=120)
    _, sizes = run(lab, RUN, AT_ONCE, lambda turn: turn in (*FIRST_TURNS, *LAST_TURNS) and together.wait())
    for (start, end), seconds in ((FIRST_TURNS, used[1] - used[0]), (LAST_TURNS, used[3] - used[2])):
        each, size = 1000 * seconds / (AT_ONCE * (end - start)), sizes[(start + end) // 2] / 1000
        print(f"turns {start + 1} to {end}: {each:.1f} ms of the worker's CPU each, with requests of {size:,.0f} KB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", type=peer_command, help="a copy of Claude Code, to time as well")
    parser.add_argument("--agents", type=int, default=64)
    options = parser.parse_args()
    with reading_lab() as lab:
        lab.run("await agent('warm up')")
        worker = psutil.Process(lab.pid("worker"))
        before = worker.memory_info().rss >> 20
        (seconds, sizes), own, models = with_cpu_seconds(
            lambda: run(lab, RUN, options.agents), worker, psutil.Process()
        )
        time.sleep(3)
        print(f"perdure: {seconds:.1f} s, with requests of up to {max(sizes.values()) / 1000:,.0f} KB")
        print(f"CPU of the worker: {own:.1f} s; of the scripted model: {models:.1f} s")
        print(
            f"worker: {before} MB before, {peak_megabytes(lab)} MB at most, {worker.memory_info().rss >> 20} MB after"
        )
        turn_costs(lab, worker)
    if options.peer:
        with reading_lab() as lab:
            seconds, sizes = run(lab, options.peer, options.agents)
            print(f"peer: {seconds:.1f} s, with requests of up to {max(sizes.values()) / 1000:,.0f} KB")


if __name__ == "__main__":
    main()
