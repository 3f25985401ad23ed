"""`perdure.activity`, on a plain Temporal worker."""

import asyncio
import os
import signal
import sqlite3
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import pytest
from temporalio import activity
from temporalio.client import Client, WorkflowFailureError
from temporalio.converter import DataConverter, PayloadCodec
from temporalio.worker import Worker

from perdure.common.errors import Refused
from perdure.model.options import Options
from perdure.planning.grant_limits import GrantLimits
from perdure.settings.temporal import describe_workflow
from perdure.testing import Fail, run_script
from perdure.worker import PerdurePlugin
from perdure.worker.calls.user_activities import _delay
from support.lab import cached_only, script, until
from support.their_worker import TheirWorker

CALL = "const call = (name, input, more) => perdure.activity(name, input, { taskQueue: 'theirs', ...more })\n"


@pytest.fixture
def theirs(lab):
    with closing(TheirWorker(lab)) as worker:
        yield worker


def start(lab, body, **options):
    return lab.start(CALL + body, allow_activity=["*@theirs", "echo"], **options)


@cached_only
def test_their_worker_gets_plain_json_and_the_script_gets_its_result_or_error(lab, theirs):
    body = """
        const tried = promise => promise.catch(e => [e.code, e.type ?? null, e.message])
        return await Promise.all([
          call('echo', { text: 'é'.repeat(50000) }, { label: 'big', phase: 'P' }).then(got => got.text.length),
          call('nothing'),
          call('null', null),
          call('decline', 1, { attempts: 2 }),
          call('deaf', 'never', { attempts: 1, timeoutMs: 300 }),
          call('raw', ['binary/plain', 'x']),
          call('raw', ['json/plain', '{"cut']),
          call('raw', ['json/protobuf', '{"a":1}']),
        ].map(tried))"""
    first = lab.wait(start(lab, body))
    size, nothing, null, declined, late, binary, cut, proto = first.result
    assert (first.status, size, nothing, null, proto) == ("degraded", 50000, None, None, {"a": 1})
    assert declined[:2] == ["activity_failed", "CardDeclined"]
    assert declined[2].endswith("on attempt 2 of 2, on the task queue theirs: no funds")
    assert [late[0], binary[0], cut[0]] == ["activity_timeout", "activity_unreadable", "activity_unreadable"]
    assert [each["metadata"] for each in theirs.attempts("echo")] == [[["encoding"]]]
    assert [each["values"] for name in ("nothing", "null") for each in theirs.attempts(name)] == [[], [None]]
    shown = lab.cli("show", first.run_id, "4").stdout
    assert ("decline(1) on theirs" in shown, "no funds" in shown) == (True, True)

    assert lab.resume(first).result == first.result
    assert [len(theirs.attempts(name)) for name in ("echo", "nothing", "decline")] == [1, 1, 4]

    async def forge(client):
        await client.execute_workflow("PerdureActivity", id=theirs.attempts("echo")[0]["id"], task_queue="perdure")

    with pytest.raises(WorkflowFailureError) as refusal:
        lab.temporal(forge)
    assert (refusal.value.cause.type, len(theirs.attempts("echo"))) == ("Refused", 1)


@cached_only
def test_deleting_a_run_deletes_its_activities_inputs(lab, theirs):
    async def is_gone(client):
        return not await describe_workflow(client, theirs.attempts("echo")[0]["id"])

    def copies():
        with closing(sqlite3.connect(lab.home.store_file, timeout=30)) as store:
            return sum(b"unsaid" * 9 in data for (data,) in store.execute("SELECT data FROM blobs"))

    run_id = lab.wait(start(lab, "await call('echo', 'unsaid'.repeat(9000))")).run_id
    assert copies() and not lab.temporal(is_gone)
    lab.call(run_id, "delete")
    assert not copies()
    until(lambda: lab.temporal(is_gone))


@pytest.mark.ci_only
@cached_only
def test_a_call_survives_a_kill_of_each_worker_and_a_rollover(lab, theirs):
    lab.home.config_file.write_text("history_events = 100\n")
    body = """
        const [one, two] = [call('deaf', 'one'), call('beating', 'two', { heartbeatMs: 3000 })]
        for (let n = 0; n < 15; n++) await call('echo', n)
        await call('rolled')
        return [await one, await call('between'), await two]"""
    run_id = start(lab, body)
    until(lambda: theirs.attempts("rolled"))
    described = lab.temporal(lambda client: client.get_workflow_handle(run_id).describe())
    assert described.run_id != described.raw_info.first_run_id

    os.kill(lab.pid("worker"), signal.SIGKILL)
    lab.workspace.write("one", "")  # it finishes while perdure has no worker
    until(lambda: theirs.attempts("between"))
    until(lambda: lab.status(run_id).calls.succeeded == 18)
    before = len(theirs.attempts("beating"))
    theirs.close()
    theirs.start()
    until(lambda: len(theirs.attempts("beating")) > before)
    lab.workspace.write("two", "")

    summary = lab.wait(run_id)
    assert (summary.status, summary.result) == ("completed", ["one", None, "two"])
    assert [len(theirs.attempts(name)) for name in ("deaf", "echo", "between")] == [1, 15, 1]
    assert len({each["id"] for each in theirs.attempts("beating")}) == 1


@pytest.mark.ci_only
@cached_only
def test_pause_skip_and_stop_reach_activities_and_a_resume_takes_what_finished_anyway(lab, theirs):
    body = """
        const open = [call('deaf', 'go'), call('beating', 'go', { heartbeatMs: 4000 })]
        const skipped = await perdure.activity('echo', 1, { taskQueue: 'nobody' })
        return [skipped, await call('held', 2), ...await Promise.all(open)]"""
    run_id = start(lab, body)
    until(lambda: theirs.attempts("deaf") and theirs.attempts("beating"))
    until(lambda: "No worker has taken the activity echo from the task queue nobody" in str(lab.status(run_id)))
    lab.call(run_id, "pause")
    lab.call(run_id, "skip", call=3)
    until(lambda: lab.status(run_id).calls.queued == 1)
    stopped = lab.call(run_id, "stop")
    until(lambda: theirs.attempts("cancelled"))
    assert (stopped.status, theirs.attempts("held")) == ("stopped", [])

    resumed = lab.call(run_id, "resume", script=script(CALL + body.replace("'nobody'", "'theirs'"))).id
    until(lambda: theirs.attempts("held") and len(theirs.attempts("beating")) == 2)
    lab.workspace.write("go", "")
    assert (lab.wait(resumed).result, len(theirs.attempts("deaf"))) == ([1, 2, "go", "go"], 1)


@cached_only
def test_an_activity_that_lacks_a_worker_of_perdures_names_the_queue(lab):
    async def cause(client):
        handle = await client.start_workflow("PerdureActivity", id="unserved", task_queue="nobody")
        try:
            return await _delay(SimpleNamespace(name="charge"), handle)
        finally:
            await handle.terminate()

    lab.json("up")
    assert lab.temporal(cause) == "The activity charge waits for a worker of perdure's on the task queue nobody."


class LacksAKey(PayloadCodec):
    async def encode(self, payloads):
        return list(payloads)

    async def decode(self, payloads):
        if any(each.data == b'"sealed"' for each in payloads):
            raise KeyError("no such key")
        return list(payloads)


@activity.defn
async def lower(text: str) -> str:
    return text.lower()


@pytest.mark.ci_only
def test_the_default_queue_is_the_runs_own_and_a_result_that_the_codec_refuses_fails_one_call(own_lab):
    address = own_lab.bare_server()
    body = """
        const call = (name, text) => perdure.activity(name, text, { attempts: 1 }).catch(e => e.type ?? e.code)
        return await Promise.all([call('lower', 'ABC'), call('lower', 'SEALED'), call('missing')])"""
    given = {"script": script(body), "workspace": str(own_lab.workspace.path), "allow_activity": ["*"]}

    async def scenario():
        converter = replace(DataConverter.default, payload_codec=LacksAKey())
        client = await Client.connect(address, data_converter=converter, plugins=[PerdurePlugin(allow_activity="*")])
        async with Worker(client, task_queue="mine", activities=[lower]):
            return await client.execute_workflow("PerdureRun", given, id="mine", task_queue="mine")

    assert asyncio.run(scenario())["result"] == ["abc", "activity_unreadable", "NotFoundError"]


@cached_only
def test_a_stubbed_run_calls_nothing_and_needs_no_grant(lab):
    body = "return [await perdure.activity('a', 1), await perdure.activity('a', 1, { sample: [2] })]"
    assert lab.run(body, stub=True).result == [{}, [2]]


@pytest.mark.parametrize(
    ("grant", "call", "code"),
    [
        ("bill.*", "'bill.charge', 1, { taskQueue: 'any' }", None),
        ("charge@eu-*", "'charge', 1, { taskQueue: 'eu-1' }", None),
        ("charge@eu-*", "'charge', 1, { taskQueue: 'us-1' }", "no_grant"),
        ("charge@eu-*", "'charge'", "no_grant"),
        ("charg?", "'charge'", "no_grant"),
        ("*", "'perdure.exec'", "invalid_option"),
        ("*", "'a', 1, { taskQueue: '/_sys/a' }", "invalid_option"),
        ("*", "'a', 1, { taskQueue: '' }", "invalid_option"),
        ("*", "'\\ud800'", "invalid_option"),
        ("*", "", "invalid_option"),
        ("*", "'a', () => 1", "invalid_option"),
        ("*", "'a', 1, { attempts: 0 }", "invalid_option"),
        ("*", "'a', 'é'.repeat(1 << 19)", "input_limit"),
    ],
)
def test_a_call_must_be_granted_and_valid(grant, call, code):
    body = f"return await perdure.activity({call}).then(() => null, e => e.code)"
    assert run_script(script=script(body), allow_activity=[grant]).result == code


def test_a_worker_admits_only_grants_that_its_own_cover():
    limits = GrantLimits.of({"allow_activity": ["bill.*@eu", "mail"]})
    limits.check_grants(Options(allow_activity=("bill.c*@eu", "mail@any", "mail")))
    for wider in ("bill.charge", "bill*@eu", "*", "bill.charge@e*"):
        with pytest.raises(Refused, match="does not grant --allow-activity"):
            limits.check_grants(Options(allow_activity=(wider,)))
    with pytest.raises(Refused, match="perdure's own"):
        run_script(script=script(""), allow_activity=["perdure.exec"])


def test_a_test_answers_activities():
    body = "return [await call('double', 2), await call('void'), await call('bad').catch(e => [e.code, e.type])]"
    answers = {"double": lambda call: 2 * call.input, "void": None, "bad": Fail("activity_failed", type="Declined")}
    run = run_script(script=script(CALL + body), answers=answers)
    assert run.result == [4, None, ["activity_failed", "Declined"]]
    assert (run.calls[0].kind, run.calls[0].activity, run.calls[0].task_queue) == ("activity", "double", "theirs")
