"""A pipeline of agents that append to files, while its worker and server are killed."""

import asyncio
import os
import random
import signal
import threading
import time
from contextlib import closing
from dataclasses import dataclass, field
from itertools import pairwise

import psutil

from perdure.model.calls import CallId
from perdure.model.entries import ModelReply, ToolResult
from perdure.settings.config import Config
from perdure.store import calls, runs
from perdure.store.database import Store
from support.lab import until
from support.model import say, use

LANES, STAGES, APPENDS = 2, ("draft", "check"), 2
SCRIPT = """
    return await pipeline(Array.from({ length: args }, (_, item) => item),
      item => agent(`${item} draft`), (drafted, item) => agent(`${item} check ${drafted}`))"""


@dataclass
class Report:
    result: object = None
    files: dict = field(default_factory=dict)
    kills: list = field(default_factory=list)
    """The victims, what was in progress, and the longest silence of any lane afterwards."""
    requests: int = 0
    repeated: int = 0
    """Requests that were in flight at a kill, and were made again."""
    bought_twice: int = 0
    unknown_outcomes: int = 0


def _next_move(request):
    """Told that an outcome is unknown, it reads the file before it appends."""
    item, stage = request.prompt.split()[:2]
    last = request.results[-1]["content"] if request.results else ""
    if "outcome is unknown" in last:
        return use("Bash", command=f"cat {item}.txt; true")
    done = last.count(f"{stage}-")
    if done == APPENDS:
        return say(last.replace("\n", ","))
    return use("Bash", command=f"sleep 0.05; echo {stage}-{done} >> {item}.txt; sleep 0.1; cat {item}.txt")


def run_chaos(lab, *, rounds, seed=None):
    """Each round lets one item into each lane, and kills once while they work. With no seed nothing is killed."""
    dice, report, model = random.Random(seed), Report(), lab.model
    admitted = [threading.Event() for _ in range(rounds)]
    unanswered = set()

    def answer(request):
        admitted[round_of(request)].wait(300)
        unanswered.add(request.signature)
        time.sleep(0.1)
        unanswered.discard(request.signature)
        return _next_move(request)

    def round_of(request):
        return int(request.prompt.split()[0]) // LANES

    def has_begun(number):
        if number == rounds:
            return lab.status(run_id).has_ended
        return len({request.prompt for request in model.requests[-4 * LANES :] if round_of(request) == number}) == LANES

    def in_progress():
        return "request" if unanswered else "command" if psutil.Process(lab.pid("worker")).children() else None

    model.reset()
    model.answer = answer
    run_id = lab.start(SCRIPT, args=rounds * LANES, concurrency=LANES, max_agents=10_000)
    until(lambda: has_begun(0))
    for number in range(rounds):
        admitted[number].set()
        if seed is not None:
            time.sleep(dice.uniform(0, 0.9))  # an item's replies and commands take at least 1.2 s
            moment, victims = (
                until(in_progress),
                dice.choice([("worker",), ("worker",), ("server",), ("server", "worker")]),
            )
            killed_at = time.monotonic()
            for victim in victims:
                os.kill(lab.pid(victim), signal.SIGKILL)
        until(lambda: has_begun(number + 1), 120)  # noqa: B023
        if seed is not None:
            report.kills.append((victims, moment, _longest_silence(model.requests, killed_at)))

    report.result = lab.wait(run_id).result
    report.files = {file.name: file.read_text() for file in lab.workspace.path.iterdir()}
    _audit(lab, run_id, report, rounds * LANES * len(STAGES))
    return report


def _longest_silence(requests, since):
    """Every lane's requests, in order. A lane's next item begins when its last one has ended."""
    last_heard, longest = {}, 0.0
    for request in (request for request in requests if request.at > since):
        item = request.prompt.split()[0]
        longest = max(longest, request.at - last_heard.get(item, since) if item in last_heard or request.turn else 0)
        last_heard[item] = request.at
    moments = [since, *sorted(request.at for request in requests if request.at > since), time.monotonic()]
    return max(longest, *(later - earlier for earlier, later in pairwise(moments)))


def _audit(lab, run_id, report, call_count):
    def recorded_entries(connection):
        key = runs.find(connection, run_id).key
        return [entry for n in range(1, call_count + 1) for entry in calls.transcript_of(connection, CallId(key, n))]

    with closing(Store(Config().store_url(lab.home))) as store:
        entries = asyncio.run(store.read(recorded_entries))
    recorded = {entry.content[0]["signature"].partition("@")[0] for entry in entries if isinstance(entry, ModelReply)}
    asked, answered = set(), set()
    for request in lab.model.requests:
        question = request.prompt, request.turn
        report.repeated += question in asked
        report.bought_twice += question in answered
        asked.add(question)
        if request.signature in recorded:
            answered.add(question)
    assert len(answered) == len(recorded) == len(asked)
    report.requests = len(lab.model.requests)
    report.unknown_outcomes = sum(
        "outcome is unknown" in str(entry.content) for entry in entries if isinstance(entry, ToolResult)
    )
