import pytest

from perdure.client import Refused
from support.lab import until
from support.model import echo, say, turns, use


def test_skip_gives_null_and_does_not_degrade_the_run(lab):
    lab.model.answer = lab.model.hold
    run_id = lab.start("return await parallel(['a', 'b', 'c'].map(prompt => () => agent(prompt)))", concurrency=1)
    until(lambda: lab.model.requests)
    with pytest.raises(Refused, match="nothing to restart"):
        lab.call(run_id, "restart", call=2)
    assert lab.json("skip", run_id, "2")["calls"]["skipped"] == 1
    lab.call(run_id, "skip", call=1)
    with pytest.raises(Refused, match="was skipped"):
        lab.call(run_id, "skip", call=1)
    lab.model.release.set()
    summary = lab.wait(run_id)
    assert (summary.status, summary.result, lab.model.prompts) == ("completed", [None, None, "released"], ["a", "c"])


def test_restart_drops_the_conversation_and_keeps_the_files_and_the_spending(lab):
    lab.model.answer = turns(use("Write", file_path="a.txt", content="first try"), lab.model.hold)
    run_id = lab.start("return await agent('a')")
    until(lambda: len(lab.model.requests) == 2)
    lab.model.answer = turns(use("Bash", command="cat a.txt"), echo)
    assert lab.cli("restart", run_id, "1").returncode == 0
    summary = lab.wait(run_id)
    assert (summary.status, summary.result, summary.calls.total) == ("completed", "first try", 1)
    assert [request.turn for request in lab.model.requests] == [0, 1, 0, 1]
    assert (summary.usage.output_tokens, summary.usage.lost_requests) == (30, 1)
    events = [event for event in lab.events(run_id) if event["type"] in ("turn", "call_restarted")]
    assert [event.get("turn") for event in events] == [1, None, 1, 2]


def test_restart_ends_the_command_that_the_call_was_running(lab):
    lab.model.answer = turns(use("Bash", command="touch began; until [ -e go ]; do sleep 0.1; done; touch late"))
    run_id = lab.start("return await agent('a')")
    until((lab.workspace.path / "began").exists)
    lab.model.answer = turns(use("Bash", command="touch go; sleep 1"), say("second"))
    lab.temporal(lambda client: client.get_workflow_handle(run_id).signal("restart", {"call": 1}))
    assert (lab.wait(run_id).result, (lab.workspace.path / "late").exists()) == ("second", False)


def test_a_call_that_is_restarted_in_a_pause_begins_afresh_after_it(lab):
    def slow(request):
        lab.model.hold(request)
        return use("Bash", command="true")

    lab.model.answer = turns(slow, say("went on"))
    run_id = lab.start("return await agent('a')")
    until(lambda: lab.model.requests)
    lab.call(run_id, "pause")
    lab.model.release.set()
    until(lambda: lab.status(run_id).calls.queued)
    lab.model.answer = turns(say("afresh"), say("went on"))
    lab.call(run_id, "restart", call=1)
    assert len(lab.model.requests) == 1
    lab.call(run_id, "unpause")
    assert lab.wait(run_id).result == "afresh"


@pytest.mark.parametrize("details", [None, {"call": 99}, {"call": "one"}, 7])
def test_a_restart_signal_that_names_no_call_changes_nothing(lab, details):
    lab.model.answer = lab.model.hold
    run_id = lab.start("return await agent('a')")
    until(lambda: lab.model.requests)
    lab.temporal(lambda client: client.get_workflow_handle(run_id).signal("restart", details))
    lab.model.release.set()
    assert (lab.wait(run_id).result, len(lab.model.requests)) == ("released", 1)
