"""The workflow as Temporal and its plain clients see it."""

import asyncio
import os
import signal

import pytest
from temporalio.api.common.v1 import Payload
from temporalio.client import (
    Client,
    WorkflowExecutionStatus,
    WorkflowFailureError,
    WorkflowHistoryEventFilterType,
    WorkflowUpdateFailedError,
)
from temporalio.common import RawValue

from support.lab import cached_only, script, until
from support.model import say


def plain(lab, action):
    """A bare client, in a folder where the owner has typed `perdure up`."""

    async def act():
        return await action(await Client.connect(address))

    address = lab.json("up")["address"]
    return asyncio.run(act())


def start(client, lab, body, **more):
    given = {"script": script(body), "workspace": str(lab.workspace.path), **more}
    return client.start_workflow(
        "PerdureRun", given, id=f"plain-{lab.workspace.path.parent.name}", task_queue="perdure"
    )


def test_a_plain_client_starts_queries_signals_and_reads_a_run(lab):
    async def scenario(client):
        handle = await start(client, lab, "return [args, await agent('a'), 'x'.repeat(300000)]", args=1)
        until(lambda: lab.model.requests)
        assert (await handle.query("status"))["calls"]["running"] == 1
        await handle.signal("skip", {"call": 1})
        return await handle.result()

    lab.model.answer = lab.model.hold
    summary = plain(lab, scenario)
    assert (summary["status"], summary["result"]) == ("completed", [1, None, "x" * 300_000])


def test_a_result_too_large_for_temporal_is_left_to_the_store(lab):
    async def scenario(client):
        return await (await start(client, lab, "return 'x'.repeat(3e6)")).result()

    summary = plain(lab, scenario)
    assert (summary["result"], summary["result_omitted"]) == (None, True)
    assert lab.status(summary["run_id"]).result == "x" * 3_000_000


@pytest.mark.parametrize(
    ("more", "said"),
    [
        ({}, "not defined"),
        ({"permissions": "full-access"}, "does not grant --permissions full-access"),
        ({"network": True, "env": ["HOME"]}, "does not grant --network --env HOME"),
        ({"workspace": "/usr"}, "does not serve /usr"),
        ({"script": None, "file": "/etc/hostname"}, "outside the folders"),
        ({"name": "too"}, "exactly one of"),
    ],
)
def test_a_failed_or_refused_run_fails_the_workflow(lab, more, said):
    async def scenario(client):
        with pytest.raises(WorkflowFailureError) as caught:
            await (await start(client, lab, "missing()", **more)).result()
        return caught.value.cause

    failure = plain(lab, scenario)
    assert said in failure.message
    assert [summary["status"] for summary in failure.details] == ([] if more else ["failed"])


def payload(encoding, data):
    return RawValue(Payload(metadata={"encoding": encoding}, data=data))


def test_any_bad_input_fails_the_workflow_at_its_first_try(lab):
    good = {"script": script(""), "workspace": str(lab.workspace.path)}
    cases = [
        ([], "one JSON object"),
        (["branch-summary"], "one JSON object"),
        ([b"bytes"], "one JSON object"),
        ([good, good], "one JSON object"),
        ([{"rollover": {}}], "exactly one of"),
        ([payload(b"json/plain", b"{name: 'a'}")], "cannot be read"),
        ([payload(b"binary/encrypted", b"?")], "cannot be read"),
        ([payload(b"json/plain", b"[" * 500 + b"]" * 500)], "levels deep"),
        ([payload(b"json/plain", b"[" * 100_000 + b"]" * 100_000)], "cannot be read"),
        ([good | {"args": float("nan")}], "not usable JSON"),
        ([good | {"maxCost": 1}], "Did you mean 'max_cost'"),
        ([good | {"concurrency": "many"}], "wrong kind"),
        ([good | {"concurrency": 10**30}], "--concurrency is"),
        ([good | {"workspace": "\0"}], "absolute path"),
        ([good | {"workspace": "/\ud800"}], "not a folder"),
        ([good | {"script": "x" * 600_000}], "larger than the limit"),
        ([good | {"x" * 1_500_000: 1}], "no option"),
        ([good | {"resume": "nothing"}], "no run"),
        ([{"name": "a", "repo": "https://127.0.0.1:1/never-used"}], "does not serve"),
    ]

    async def refusal(client, number, inputs):
        name = f"bad-{number}-{lab.workspace.path.parent.name}"
        handle = await client.start_workflow("PerdureRun", args=inputs, id=name, task_queue="perdure")
        with pytest.raises(WorkflowFailureError) as caught:
            await asyncio.wait_for(handle.result(), 60)
        return caught.value.cause

    failures = plain(
        lab,
        lambda client: asyncio.gather(*(refusal(client, number, inputs) for number, (inputs, _) in enumerate(cases))),
    )
    assert [
        (each.type, said if said in each.message else each.message[:200])
        for each, (_, said) in zip(failures, cases, strict=True)
    ] == [("Refused", said) for _, said in cases]


def test_a_cron_workflow_is_refused_and_gives_no_stale_result(lab):
    async def scenario(client):
        given = {"script": script("return 1"), "workspace": str(lab.workspace.path)}
        name = f"cron-{lab.workspace.path.parent.name}"
        handle = await client.start_workflow(
            "PerdureRun", given, id=name, task_queue="perdure", cron_schedule="@every 1s"
        )
        first = client.get_workflow_handle(name, run_id=handle.first_execution_run_id)
        [last] = [
            each
            async for each in first.fetch_history_events(
                wait_new_event=True, event_filter_type=WorkflowHistoryEventFilterType.CLOSE_EVENT
            )
        ]
        await client.get_workflow_handle(name).terminate()
        return last

    assert "Use a Schedule" in str(plain(lab, scenario))


def test_a_plain_client_pauses_restarts_and_answers(lab):
    async def scenario(client):
        async def reaches(status):
            while (await handle.query("status"))["status"] != status:
                await asyncio.sleep(0.05)

        handle = await start(
            client, lab, "return [await agent('a'), await perdure.ask('?', { schema: { type: 'integer' } })]"
        )
        until(lambda: lab.model.requests)
        await handle.signal("pause")
        await reaches("paused")
        lab.model.answer = lambda request: say("afresh")
        await handle.signal("restart", {"call": 1})
        await handle.signal("unpause", {"max_cost": 5})
        await reaches("waiting")
        with pytest.raises(WorkflowUpdateFailedError):
            await handle.execute_update("answer", {"value": "many"})
        await handle.execute_update("answer", {"value": 3})
        return await handle.result()

    lab.model.answer = lab.model.hold
    assert plain(lab, scenario)["result"] == ["afresh", 3]


def test_cancelling_stops_the_run(lab):
    async def scenario(client):
        handle = await start(client, lab, "await agent('a')")
        until(lambda: lab.model.requests)
        await handle.cancel()
        with pytest.raises(WorkflowFailureError):
            await handle.result()
        return (await handle.describe()).status

    lab.model.answer = lab.model.hold
    assert plain(lab, scenario) == WorkflowExecutionStatus.CANCELED
    assert lab.status("last").status == "stopped"


def test_a_timer_wins_a_race_against_a_slow_agent(lab):
    lab.model.answer = lab.model.hold
    assert (
        lab.run("return await Promise.race([agent('a'), new Promise(done => setTimeout(done, 300, 'late'))])").result
        == "late"
    )


def test_editing_files_changes_no_run_in_flight(lab):
    lab.model.answer = lab.model.hold
    child = lab.workspace.write(".claude/workflows/kid.js", script("return 'as started'", name="kid"))
    run_id = lab.start("await agent('a'); return await workflow('kid')")
    child.write_text(script("return 'edited'", name="kid"))
    lab.model.release.set()
    assert lab.wait(run_id).result == "as started"


@pytest.mark.ci_only
@cached_only
def test_an_endless_loop_or_a_memory_hog_fails_only_its_own_run(lab):
    lab.model.answer = lab.model.hold
    bystander = lab.start("return await agent('a')")
    worker = lab.pid("worker")
    spinning = lab.run("agent('open'); await new Promise(done => setTimeout(done, 1)); for (;;);")
    hog = lab.run("const all = []; await parallel([() => { for (;;) all.push(new Uint8Array(1 << 20)) }])")
    lab.model.release.set()
    assert (spinning.error.code, hog.error.code) == ("cpu_limit", "memory_limit")
    assert (lab.wait(bystander).result, lab.model.prompts.count("a"), lab.pid("worker")) == ("released", 1, worker)


@cached_only
@pytest.mark.ci_only
def test_many_slow_steps_stick_neither_a_run_nor_its_replay(lab):
    """Each passes the SDK's deadlock timeout, and together they pass the workflow task's."""
    body = """
        const slow = () => { let sum = 0; for (let i = 0; i < 4e7; i++) sum += i % 3; return sum }
        const sums = await parallel(Array(4).fill(() => agent('quick').then(slow)))
        await agent('held')
        return sums"""
    lab.model.answer = lambda request: lab.model.hold(request) if request.prompt == "held" else say("ok")
    run_id = lab.start(body)
    until(lambda: "held" in lab.model.prompts, 200)
    os.kill(lab.pid("worker"), signal.SIGKILL)
    lab.model.release.set()
    assert lab.wait(run_id).result == [39_999_999] * 4
    assert "deadlock" not in lab.home.log_file("worker").read_text()


def test_runs_are_found_by_name_phase_and_status(lab):
    lab.model.answer = lab.model.hold
    run_id = lab.start(script=script("await agent('a', { phase: 'Findable' })", name="searched"))

    async def found(client, status):
        query = f"PerdureName = 'searched' AND PerdurePhase = 'Findable' AND PerdureStatus = '{status}'"
        return [each.id async for each in client.list_workflows(query)]

    for status, step in (("running", "pause"), ("paused", "stop"), ("stopped", "status")):
        until(lambda status=status: lab.temporal(lambda client: found(client, status)) == [run_id])
        lab.call(run_id, step)
