"""What earlier releases recorded still works."""

import asyncio
import base64
import json
from pathlib import Path

import pytest
from temporalio.api.common.v1 import Payload
from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer
from temporalio.workflow import NondeterminismError

from perdure.replay.core.run import Run
from perdure.replay.workflow import placement
from perdure.replay.workflow.activity_workflow import PerdureActivity
from perdure.replay.workflow.run_workflow import PerdureRun
from perdure.settings.large_payloads import data_converter
from perdure.worker.store_access import WorkflowStore
from support.simulation import play

RECORDED = sorted((Path(__file__).parents[1] / "histories").glob("*.json"))


class RecordedBlobs:
    def __init__(self, blobs):
        self._blobs = blobs

    async def read(self, _query, digest):
        return base64.b64decode(self._blobs[digest])

    async def write(self, _query, *_arguments):
        return "unused"

    def wait_for(self, query, **_):
        return base64.b64decode(self._blobs[query.keywords["digest"]])


def replay(path):
    recorded = json.loads(path.read_text())
    replayer = Replayer(
        workflows=[PerdureRun, PerdureActivity],
        data_converter=data_converter(RecordedBlobs(recorded["blobs"])),
        interceptors=[WorkflowStore(RecordedBlobs(recorded["blobs"]))],
        debug_mode=True,
    )
    for history in (*recorded.get("activities", ()), *recorded["histories"]):
        asyncio.run(replayer.replay_workflow(WorkflowHistory.from_json(recorded["run_id"], history)))
    return recorded["histories"][-1]["events"][-1]


@pytest.mark.parametrize("path", RECORDED, ids=lambda path: path.stem)
def test_a_recorded_history_replays_to_the_same_summary(path, monkeypatch):
    """Temporal compares only the kinds of the commands, so the outcome is compared as well."""
    summaries, summarise = [], Run.summary
    monkeypatch.setattr(Run, "summary", lambda run: summaries.append(summarise(run)) or summaries[-1])
    match replay(path):
        case {"workflowExecutionCompletedEventAttributes": {"result": {"payloads": [payload]}}}:
            then = json.loads(base64.b64decode(payload["data"]))
        case {"workflowExecutionFailedEventAttributes": {"failure": failure}}:
            then = json.loads(base64.b64decode(failure["applicationFailureInfo"]["details"]["payloads"][0]["data"]))
        case _:
            then = {"status": "stopped", "result": None}
    assert (summaries[-1].status, summaries[-1].result) == (then["status"], then["result"])


def sent_to_calls(recorded):
    """Yields the input of each activity that ran a call, as it was recorded."""
    for event in (event for history in recorded["histories"] for event in history["events"]):
        scheduled = event.get("activityTaskScheduledEventAttributes")
        if scheduled and scheduled["activityType"]["name"] in ("perdure.agent", "perdure.exec", "perdure.merge"):
            data = base64.b64decode(scheduled["input"]["payloads"][0]["data"])
            blob = next((blob for digest, blob in recorded["blobs"].items() if digest.encode() in data), None)
            yield json.loads(Payload.FromString(base64.b64decode(blob)).data if blob else data)


@pytest.mark.parametrize("name", ["fan_out", "merged_and_asked", "resumed", "steered"])
def test_a_replayed_run_sends_its_calls_and_events_in_the_same_json(name, monkeypatch):
    """Their size decides how many calls one workflow task starts, so a new field could break a large run's replay."""
    sent, start = [], placement.start_activity

    def note(activity, *arguments, **more):
        if activity in ("perdure.agent", "perdure.exec", "perdure.merge"):
            sent.append(json.loads(arguments[0].payload.data))
        return start(activity, *arguments, **more)

    monkeypatch.setattr(placement, "start_activity", note)
    replay(path := RECORDED[0].with_name(f"{name}.json"))
    assert sent
    assert sent == list(sent_to_calls(json.loads(path.read_text())))


def test_the_replay_notices_a_change_in_behaviour(monkeypatch):
    monkeypatch.setattr("perdure.replay.workflow.event_batcher._MAX_PIGGYBACK_EVENTS", 0)
    with pytest.raises(NondeterminismError):
        replay(RECORDED[0].with_name("fan_out.json"))


def test_the_key_by_which_stored_calls_are_reused_stays_the_same():
    [call] = play("await agent('a', { schema: { type: 'object' }, effort: 'low' })").calls
    assert call.identity == "2c1a1bf9585a4802f574c651f054e344#1"
