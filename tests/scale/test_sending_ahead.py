"""On real workers, agents that are sent ahead wait for their slots."""

import os
import signal

import pytest

from support.crowd import Crowd
from support.lab import cached_only, until
from support.model import say

FAN_OUT = "return await parallel(Array.from({ length: args }, (_, n) => () => agent(`${n}`)))"


def open_agents(lab, run_id):
    described = lab.temporal(lambda client: client.get_workflow_handle(run_id).describe())
    return sum(each.activity_type.name == "perdure.agent" for each in described.raw_description.pending_activities)


def start_with_calls_ahead(lab):
    """The first agents are quick, and the others wait for the model's release."""
    lab.model.answer = lambda request: say(request.prompt) if int(request.prompt) < 8 else lab.model.hold(request)
    run_id = lab.start(FAN_OUT, args=40, concurrency=8)
    until(lambda: len(lab.model.requests) == 16 and lab.status(run_id).calls.succeeded == 8)
    return run_id


@cached_only
def test_concurrency_is_exact(lab):
    lab.model.answer = crowd = Crowd()
    summary = lab.run(FAN_OUT, args=60, concurrency=8)
    assert (summary.result, len(lab.model.requests)) == ([str(n) for n in range(60)], 60)
    assert crowd.most <= 8


@cached_only
def test_a_call_that_gets_no_slot_goes_back_to_the_queue_without_an_event(lab):
    run_id = start_with_calls_ahead(lab)
    until(lambda: open_agents(lab, run_id) == 8)
    calls = lab.status(run_id).calls
    assert (calls.running, calls.queued, len(lab.model.requests)) == (8, 24, 16)
    lab.model.release.set()
    types = [event["type"] for event in lab.events(run_id)]
    assert (types.count("call_started"), "call_held" in types, len(lab.model.requests)) == (40, False, 40)


@cached_only
def test_a_pause_starts_nothing(lab):
    lab.call(run_id := start_with_calls_ahead(lab), "pause")
    lab.model.release.set()
    until(lambda: lab.status(run_id).calls.succeeded == 16 and not open_agents(lab, run_id))
    assert (lab.status(run_id).calls.queued, len(lab.model.requests)) == (24, 16)
    lab.call(run_id, "unpause")
    assert (lab.wait(run_id).calls.succeeded, len(lab.model.requests)) == (40, 40)


@pytest.mark.ci_only
@cached_only
def test_a_killed_worker_repeats_only_the_requests_in_flight(lab):
    run_id = start_with_calls_ahead(lab)
    os.kill(lab.pid("worker"), signal.SIGKILL)
    until(lambda: len(lab.model.requests) >= 24)
    until(lambda: open_agents(lab, run_id) == 8)
    assert sorted(map(int, lab.model.prompts[16:])) == [*range(8, 16)]
    lab.model.release.set()
    assert (lab.wait(run_id).calls.succeeded, len(lab.model.requests)) == (40, 48)
