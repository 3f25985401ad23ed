"""What a plain Temporal client sees of a run's activities, and what its signals do."""

import pytest
from temporalio.api.enums.v1 import EventType

from support.lab import cached_only, script, until
from support.model import fail, say, use


def signal(lab, run_id, name, *arguments):
    async def send(client):
        await (handle := client.get_workflow_handle(run_id)).signal(name, args=arguments)
        return await handle.query("status")

    return lab.temporal(send)


def details(lab, run_id):
    asked = lab.temporal(lambda client: client.get_workflow_handle(run_id).query("__temporal_workflow_metadata"))
    return asked.current_details


def pending_ids(lab, run_id):
    described = lab.temporal(lambda client: client.get_workflow_handle(run_id).describe())
    return {each.activity_id for each in described.raw_description.pending_activities}


def history(lab, run_id):
    return lab.temporal(lambda client: client.get_workflow_handle(run_id).fetch_history()).events


@pytest.mark.ci_only
@cached_only
def test_a_signal_that_cannot_be_acted_on_changes_nothing_and_is_noted_in_the_details_and_the_log(lab):
    lab.model.answer = lambda request: lab.model.hold(request) if request.prompt == "held" else say("ok")
    run_id = lab.start("await agent('a'); return await parallel([() => agent('held'), () => perdure.ask('?')])")
    until(lambda: "held" in lab.model.prompts and lab.status(run_id).questions)
    shape = "Give the activity id of a call"
    cases = [
        (("skip",), shape),
        (("skip", {"id": 2}), shape),
        (("skip", {"call": True}), shape),
        (("skip", {"call": 2.5}), shape),
        (("skip", {"call": "record-2"}), shape),
        (("skip", 2, 3), shape),
        (("skip", b"\xff"), shape),
        (("skip", {"call": 1}), "Call 1 has ended."),
        (("skip", {"call": 4}), "The run has no call 4."),
        (("restart", {"call": 3}), "Call 3 is not an agent that has begun."),
        (("unpause", {"maxCost": 5}), "It set no limit"),
        (("answer", {"value": 1}), "It is an update"),
        (("Skip", 2), "Did you mean 'skip'"),
    ]
    for sent, why in cases:
        assert signal(lab, run_id, *sent)["calls"]["skipped"] == 0
        [line] = [line for line in details(lab, run_id).splitlines() if line.startswith("`Ignored")]
        assert (f"signal {sent[0]}" in line, why in line) == (True, True), line
    lab.model.release.set()
    signal(lab, run_id, "skip", 3)
    assert lab.call(run_id, "result") == ["released", None]
    logged = [event["message"] for event in lab.events(run_id) if event.get("level") == "warning"]
    assert [why in message for (_, why), message in zip(cases, logged, strict=True)] == [True] * len(cases)


def test_a_call_is_steered_by_its_activity_id_which_no_other_open_activity_can_be_taken_for(lab):
    lab.model.answer = lab.model.hold
    run_id = lab.start("await perdure.ask('?'); return await parallel(['a', 'b'].map(p => () => agent(p)))")
    lab.wait(run_id)
    lab.call(run_id, "answer", value="go")
    until(lambda: len(lab.model.requests) == 2 and pending_ids(lab, run_id) == {"2", "3"})
    signal(lab, run_id, "restart", {"call": "3"})
    until(lambda: "3-restart-1" in pending_ids(lab, run_id))
    assert signal(lab, run_id, "skip", "3-restart-1")["status"] == "running"
    lab.model.release.set()
    assert lab.call(run_id, "result") == ["released", None]
    scheduled = [event.activity_task_scheduled_event_attributes for event in history(lab, run_id)]
    numbered = {each.activity_type.name for each in scheduled if each.activity_id.isdigit()}
    assert numbered == {"perdure.prepare", "perdure.agent"}


@cached_only
def test_a_skip_that_comes_before_the_run_has_begun_skips_nothing(lab):
    async def start(client):
        request = {"script": script("return await agent('a')"), "workspace": str(lab.workspace.path)}
        early = {"start_signal": "skip", "start_signal_args": [{"call": 1}]}
        return await client.execute_workflow("PerdureRun", request, id="early-skip", task_queue="perdure", **early)

    lab.json("up")
    lab.model.answer = lambda _: say("ok")
    assert lab.temporal(start)["result"] == "ok"
    assert "The run had made no call yet." in details(lab, "early-skip")


def test_the_latest_ignored_signal_outlasts_rollovers_and_continue_with(lab):
    lab.home.config_file.write_text("history_events = 50")
    body = """
        await perdure.ask(`${args}?`)
        for (let i = 0; i < 10; i++) await agent(`${i}`)
        if (!args) await perdure.continueWith(1)"""
    lab.wait(run_id := lab.start(body, args=0))
    signal(lab, run_id, "skip", 77)
    lab.call(run_id, "answer", value="go")
    until(lambda: lab.status(run_id).calls.total == 12)
    assert history(lab, run_id)[0].workflow_execution_started_event_attributes.continued_execution_run_id
    until(lambda: "The run has no call 77." in details(lab, run_id), 30)  # a query can meet a rollover


@cached_only
def test_the_status_query_counts_what_running_agents_have_spent(lab):
    lab.model.answer = lambda request: lab.model.hold(request) if request.turn else use("Glob", pattern="*")
    run_id = lab.start("await agent('a')")
    until(lambda: len(lab.model.requests) == 2)
    queried = lab.temporal(lambda client: client.get_workflow_handle(run_id).query("status"))
    assert queried["usage"]["cost_usd"] == lab.status(run_id).usage.cost_usd > 0


@pytest.mark.parametrize("size", [10, 30_000], ids=["inline", "in the store"])
def test_bad_news_fails_its_activity_once_and_reaches_the_script_whole(lab, size):
    lab.model.answer = lambda _: fail(400, "no")
    body = f"return [await agent('a'), await perdure.exec('yes é | head -n {size}; exit 2')]"
    summary = lab.run(body, allow_exec=True)
    nothing, ran = summary.result
    assert (nothing, ran["exitCode"], ran["stdout"]) == (None, 2, "é\n" * size)
    assert (summary.status, [each.code for each in summary.failures]) == ("degraded", ["provider_rejected"])
    events = history(lab, summary.run_id)
    kind = EventType.EVENT_TYPE_ACTIVITY_TASK_FAILED
    failures = [event.activity_task_failed_event_attributes.failure for event in events if event.event_type == kind]
    shown = [(each.application_failure_info.type, each.message.split(":")[0], each.stack_trace) for each in failures]
    assert shown == [("CallFailed", "provider_rejected", ""), ("CallProblem", "exit 2", "")]
    assert max(event.activity_task_started_event_attributes.attempt for event in events) == 1
    assert max(each.ByteSize() for each in failures) < 4000
    assert "Traceback" not in lab.home.log_file("worker").read_text()
