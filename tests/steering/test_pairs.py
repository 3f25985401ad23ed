"""Two clients steer one run at once. Whatever is acknowledged has happened, and whatever is refused has not."""

import asyncio
import os
import signal
from itertools import combinations_with_replacement

import pytest

from perdure.client import Client, Refused
from support.lab import cached_only, until

pytestmark = cached_only

OPERATIONS = ("stop", "resume", "answer", "pause", "unpause", "skip", "restart")
QUESTION, AGENT = 1, 2
BODY = (
    "return await Promise.all([perdure.ask('?', { schema: { type: 'integer' } }), agent('a'), agent('keeps it open')])"
)
# Every pair meets a running run. A paused or a stopped one is added where it changes what an operation does.
CASES = [
    pytest.param(pair, state, id="-".join((*pair, state)))
    for pair in combinations_with_replacement(OPERATIONS, 2)
    for state, matters in (("running", OPERATIONS), ("paused", ["unpause"]), ("stopped", ["resume"]))
    if set(pair) & set(matters)
]


def send(run, name, own_number, skipped_call):
    """Each client's answer and spending limit are its own number, so that the history shows whose took effect."""
    arguments = {
        "answer": {"value": own_number},
        "unpause": {"max_cost": own_number},
        "skip": {"call": skipped_call},
        "restart": {"call": AGENT},
    }
    return getattr(run, name)(**arguments.get(name, {}))


async def at_once(lab, run_id, pair, skipped_call):
    """The worker is frozen meanwhile, so both operations pass their checks before either takes effect."""
    async with await Client.connect() as one, await Client.connect() as two:
        os.kill(worker := lab.pid("worker"), signal.SIGSTOP)
        asyncio.get_running_loop().call_later(0.3, os.kill, worker, signal.SIGCONT)
        try:
            sent = (
                send(client.run(run_id), name, number, skipped_call)
                for client, name, number in zip((one, two), pair, (100, 200), strict=True)
            )
            return await asyncio.gather(*sent, return_exceptions=True)
        finally:
            os.kill(worker, signal.SIGCONT)


@pytest.mark.parametrize(("pair", "state"), CASES)
def test_each_of_two_operations_takes_effect_or_is_refused(lab, pair, state):
    lab.model.answer = lab.model.hold
    run_id, skipped_call = lab.start(BODY), QUESTION if "answer" in pair else AGENT
    until(lambda: len(lab.model.requests) == 2 and lab.status(run_id).questions)
    if state != "running":
        lab.call(run_id, {"paused": "pause", "stopped": "stop"}[state])
    cursor = lab.call(run_id, "history").events[-1]["seq"]

    ends = asyncio.run(at_once(lab, run_id, pair, skipped_call))

    assert [end for end in ends if isinstance(end, Exception) and not isinstance(end, Refused)] == []
    taken = [
        (name, number) for name, number, end in zip(pair, (100, 200), ends, strict=True) if not isinstance(end, Refused)
    ]
    names, status = [name for name, _ in taken], lab.status(run_id).status
    lab.call(run_id, "stop")  # after which the history is complete
    events = lab.call(run_id, "history", cursor=cursor).events
    resumes = [run.run_id for run in lab.runs() if run.run_id != run_id]

    def of_type(kind):
        return [event for event in events if event["type"] == kind]

    def numbers_of(operation):
        return [number for name, number in taken if name == operation]

    assert taken or (pair, state) == (("resume", "resume"), "running")
    assert (status == "stopped") == (state == "stopped" or "stop" in names)
    assert resumes == [
        end.id for name, end in zip(pair, ends, strict=True) if name == "resume" and not isinstance(end, Refused)
    ]
    assert len(resumes) <= (status == "stopped")
    assert len(resumes) == 1 or state != "stopped"
    assert [event["answer"]["value"] for event in of_type("call_ended") if "answer" in event] == numbers_of("answer")
    assert sorted(event["max_cost"] for event in of_type("run_unpaused")) == numbers_of("unpause")
    assert [event["call"] for event in of_type("call_ended") if event["status"] == "skipped"] == [skipped_call] * (
        "skip" in names
    )
    assert ("restart" in names) <= len(of_type("call_restarted")) <= names.count("restart")
    if state == "running":
        assert len(of_type("run_paused")) == ("pause" in names)
    if status != "stopped":
        changes = [event["type"] for event in events if event["type"] in ("run_paused", "run_unpaused")]
        assert (status == "paused") == (changes[-1] == "run_paused" if changes else state == "paused")
