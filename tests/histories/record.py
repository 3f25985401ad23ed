"""Records the scenarios below that have no file yet: python tests/histories/record.py

A recorded file is never recorded again. It stands for the open runs of the release that made it.
"""

import asyncio
import base64
import json
import os
import signal
import socket
import sqlite3
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from temporalio.client import Client

from perdure.local.state import read_services
from support.lab import Lab, script, until
from support.model import deliver, fail, say
from support.receiver import Receiver
from support.their_worker import TheirWorker


def answer(request):
    if "StructuredOutput" in request.tools:
        return deliver({"n": 2})
    return fail(400) if request.prompt == "rejected" else say(request.prompt.upper())


def fan_out(lab):
    lab.workspace.write(
        ".claude/workflows/kid.js", script("return await agent(args)", name="kid", inputSchema={"type": "string"})
    )
    body = """
        phase('Count')
        const { n } = await agent('count', { schema: { type: 'object' } })
        agent('x'.repeat(20000))
        await new Promise(done => setTimeout(done, 50))
        log('counted')
        return await pipeline(['a', 'rejected', 'c'], item => agent(item), said => workflow('k' + 'id', said.repeat(n)))"""
    return lab.run(body, concurrency=2).run_id


def resumed(lab):
    body = "await new Promise(done => setTimeout(done, 9)); return await parallel({}.map(p => () => agent(p)))"
    return lab.resume(lab.run(body.format(["a", "b"])), body.format(["new", "a", "b"])).run_id


def paused_then_stopped(lab):
    lab.model.answer = lab.model.hold
    run_id = lab.start("setTimeout(() => {}, 1e7); await agent('a')", max_cost=0, timeout="1h")
    lab.wait(run_id)
    lab.call(run_id, "unpause", max_cost=5)
    until(lambda: lab.model.requests)
    return lab.call(run_id, "stop").run_id


def runaway(lab):
    return lab.run("await agent('a'); for (;;);").run_id


def rolled_over(lab):
    body = (
        "const slow = agent('a'); await agent('b'); for (let i = 0; i < 9e7; i++); return await slow + await agent('c')"
    )
    return lab.run(body).run_id


def merged_and_asked(lab):
    lab.workspace.commit(a="a")
    body = """
        const worktree = perdure.worktree({ key: 'a' })
        await perdure.exec('echo b > a', { worktree })
        perdure.checkpoint(await perdure.merge(worktree, { check: 'true' }))
        return [await perdure.merged(), await perdure.ask('How many?', { schema: { type: 'integer' } })]"""
    lab.wait(run_id := lab.start(body, allow_exec=True))
    lab.call(run_id, "answer", value=3)
    return lab.wait(run_id).run_id


def steered(lab):
    lab.model.answer = lab.model.hold
    run_id = lab.start("return await parallel([() => agent('a'), () => agent('b')])")
    until(lambda: len(lab.model.requests) == 2)
    lab.model.answer = answer
    lab.call(run_id, "restart", call=1)
    lab.call(run_id, "skip", call=2)
    return lab.wait(run_id).run_id


def cloned_and_notified(lab):
    lab.workspace.commit(a="a")
    with closing(Receiver()) as receiver:
        options = {"workspace": None, "repo": lab.workspace.path, "notify": receiver.url, "fail_on": "/0"}
        lab.wait(run_id := lab.start("return [await perdure.ask('What?')]", **options))
        lab.call(run_id, "answer", value="a bug")
        until(lambda: receiver.taken("ended"))
    return run_id


def answered_twice(lab):
    """It covers the plan flags CONFIRM_ANSWERS and CANCEL_FIRST."""
    body = """
        const early = setTimeout(() => {}, 1e7)
        const got = await perdure.ask('?')
        setTimeout(() => {}, 1e7)
        clearTimeout(early)
        clearTimeout(setTimeout(() => {}, 1e7))
        return [got, await agent('a')]"""
    run_id = lab.start(body)
    until(lambda: lab.status(run_id).questions)

    async def answer_twice(client):
        os.kill(worker := lab.pid("worker"), signal.SIGSTOP)
        asyncio.get_running_loop().call_later(0.5, os.kill, worker, signal.SIGCONT)
        sent = (client.get_workflow_handle(run_id).execute_update("answer", {"value": value}) for value in "xy")
        await asyncio.gather(*sent, return_exceptions=True)

    lab.temporal(answer_twice)
    return lab.wait(run_id).run_id


def with_units(lab):
    """It covers the plan flag UNITS, in a resume."""
    lab.workspace.commit(a="a")
    body = """
        const report = `echo '<testsuite><testcase name="t"/></testsuite>' > r.xml`
        const scratch = perdure.worktree({ scratch: true })
        const { tests } = await perdure.exec(`${report}; exit 1`, { worktree: scratch, junit: 'r.xml', reuse: false })
        for (const key of ['a', 'b'].filter(perdure.glob('{a,b}'))) {
          const worktree = perdure.worktree({ key, attempt: 1 })
          perdure.unit(key, { state: 'working' })
          await agent('first', { worktree, thread: key })
          await agent('second', { worktree, thread: key })
          await perdure.exec(`echo x >> ${key}`, { worktree })
          const { files } = await perdure.diff(worktree)
          await perdure.merge(worktree, { check: report, junit: 'r.xml' })
          perdure.unit(key, { state: 'merged', note: files[0].status })
        }
        const dropped = await perdure.drop(['b'])
        perdure.checkpoint(dropped)
        return [tests, perdure.lastCheckpoint, (await perdure.merged({ details: true })).map(unit => unit.files)]"""
    return lab.resume(lab.run(body, allow_exec=True)).run_id


def with_delivery(lab):
    """It covers the plan flag DELIVERY, across a rollover that follows `continueWith`."""
    lab.home.config_file.write_text("history_events = 100\n")
    lab.workspace.commit(a="a")
    body = """
        const scratch = perdure.worktree({ scratch: true })
        await perdure.exec('true', { worktree: scratch })
        if (args < 3) {
          const worktree = perdure.worktree({ key: `u${args}` })
          await perdure.exec(`echo x > u${args}`, { worktree })
          await perdure.merge(worktree)
          perdure.unit(`u${args}`, { state: 'merged' })
          await agent('go on')
          await perdure.continueWith(args + 1)
        }
        await perdure.discard(scratch)
        const { stale } = await perdure.sync({ onto: 'main', check: 'true' })
        const { upstream, commits } = await perdure.commits({ upstream: 'main' })
        const picked = await perdure.pick({ onto: upstream, commits: [commits[1].commit], branch: `${perdure.branch}-1` })
        await perdure.commit(perdure.worktree({ from: picked.commit }), { amend: true })
        const { exitCode } = await perdure.exec('git rev-parse main', { trusted: true })
        return [stale, picked.picked, exitCode, await perdure.about({ goal: 'g' })]"""
    return lab.run(body, args=0, allow_exec=True, timeout=3600).run_id


def timed_out(lab):
    """It covers the plan flag AGENT_TIMEOUTS."""
    lab.model.answer = lambda request: lab.model.hold(request) if request.prompt == "slow" else say("ok")
    body = "return [await agent('slow', { timeoutMs: 500 }).catch(e => e.code), await agent('a', { timeoutMs: '5m' })]"
    return lab.run(body).run_id


def with_activities(lab):
    """It covers the plan flag ACTIVITIES."""
    body = """
        const call = (name, input) => perdure.activity(name, input, { taskQueue: 'theirs', attempts: 1 })
        return await Promise.all([call('echo', [1]), call('decline').catch(e => e.type), call('other').catch(e => e.code)])"""
    with closing(TheirWorker(lab)):
        return lab.run(body, allow_activity=["echo", "decline"], activity_concurrency=1).run_id


def oddly_signalled(lab):
    """It was recorded without the plan flag INSPECTION, so loosely shaped signals have no effect."""
    lab.home.config_file.write_text("history_events = 50\n")
    lab.model.answer = lambda request: lab.model.hold(request) if request.prompt == "held" else answer(request)
    body = """
        for (const prompt of ['rejected', 'a', 'b', 'c', 'd', 'e', 'f']) await agent(prompt)
        await perdure.exec('yes | head -c 20000; exit 1')
        return await parallel([() => agent('held'), () => agent('held')])"""
    run_id = lab.start(body, allow_exec=True)
    until(lambda: lab.model.prompts.count("held") == 2)
    signals = [("skip", {"call": 99}), ("skip", {"id": 9}), ("stop", None), ("unpause", 5), ("restart", {"call": 10})]
    for name, details in (*signals, ("skip", "9"), ("skip", {"call": 9}), ("skip", {"call": 10})):
        lab.temporal(lambda client, sent=(name, details): client.get_workflow_handle(run_id).signal(*sent))
        time.sleep(0.3)
    return lab.wait(run_id).run_id


def inspected(lab):
    """It covers the plan flag INSPECTION."""
    return oddly_signalled(lab)


def stored_journal(lab):
    """It covers the plan flag STORED_JOURNAL, with a resume whose reuse outlasts `continueWith`."""
    lab.home.config_file.write_text("history_events = 50\n")
    body = """
        const sizes = args ?? []
        while (sizes.length < COUNT) {
          sizes.push((await perdure.exec(`seq ${sizes.length % 2 ? 3000 : 700}`)).stdout.length)
          BREAK
        }
        return sizes"""
    first = lab.run(body.replace("COUNT", "3").replace("BREAK", ""), allow_exec=True)
    batched = body.replace("COUNT", "14").replace("BREAK", "if (sizes.length === 2) await perdure.continueWith(sizes)")
    return lab.resume(first, batched).run_id


def sent_ahead(lab):
    """It covers the plan flag SEND_AHEAD, with calls that get no slot in time."""
    lab.model.answer = lambda request: lab.model.hold(request) if 4 <= int(request.prompt) < 12 else answer(request)
    run_id = lab.start("return await parallel([...Array(24).keys()].map(n => () => agent(`${n}`)))", concurrency=8)
    until(lambda: len(lab.model.requests) == 12)
    time.sleep(4)
    lab.model.release.set()
    return lab.wait(run_id).run_id


SCENARIOS = (
    fan_out,
    resumed,
    paused_then_stopped,
    runaway,
    rolled_over,
    merged_and_asked,
    steered,
    cloned_and_notified,
    answered_twice,
    with_units,
    with_delivery,
    timed_out,
    with_activities,
    oddly_signalled,
    inspected,
    stored_journal,
    sent_ahead,
)


def without_this_machine(value, root):
    if isinstance(value, list):
        return [without_this_machine(item, root) for item in value]
    if not isinstance(value, dict):
        return value
    cleaned = {key: without_this_machine(item, root) for key, item in value.items() if key != "stackTrace"}
    if "data" in value and "metadata" in value:
        cleaned["data"] = base64.b64encode(
            base64.b64decode(value["data"]).replace(root, b"/x".ljust(len(root), b"x"))
        ).decode()
    return {
        key: "recorder" if socket.gethostname() in str(item) and key in ("identity", "name") else item
        for key, item in cleaned.items()
    }


async def executions(lab, run_id):
    client = await Client.connect(read_services(lab.home).address)
    execution, histories = (await client.get_workflow_handle(run_id).describe()).raw_info.first_run_id, []
    while execution:
        history = await client.get_workflow_handle(run_id, run_id=execution).fetch_history()
        histories.append(history.to_json_dict())
        execution = history.events[-1].workflow_execution_continued_as_new_event_attributes.new_execution_run_id
    return histories


async def activity_workflows(lab):
    client = await Client.connect(read_services(lab.home).address)
    found = client.list_workflows("WorkflowType = 'PerdureActivity'")
    return [history.to_json_dict() async for history in found.map_histories()]


def record(scenario, path):
    with tempfile.TemporaryDirectory() as folder, closing(Lab(Path(folder), PATH=os.defpath)) as lab:
        os.environ.clear()
        os.environ.update(lab.env)
        lab.model.answer = answer
        run_id, root = scenario(lab), folder.encode()
        time.sleep(1)  # the workflow closes just after its summary is stored
        histories = without_this_machine(asyncio.run(executions(lab, run_id)), root)
        with closing(sqlite3.connect(lab.home.store_file)) as store:
            stored = dict(store.execute("SELECT digest, data FROM blobs"))
        claimed, blobs = b"".join(base64.b64decode(data) for data in _payloads(histories)), {}
        while more := [digest for digest in stored.keys() - blobs.keys() if digest.encode() in claimed]:
            blobs |= {digest: stored[digest].replace(root, b"/x".ljust(len(root), b"x")) for digest in more}
            claimed = b"".join(stored[digest] for digest in more)  # a journal refers to results
        recorded = {
            "run_id": run_id,
            "histories": histories,
            "activities": without_this_machine(asyncio.run(activity_workflows(lab)), root),
            "blobs": {digest: base64.b64encode(data).decode() for digest, data in blobs.items()},
        }
        path.write_text(json.dumps(recorded, separators=(",", ":")) + "\n")


def _payloads(value):
    if isinstance(value, dict) and "data" in value and "metadata" in value:
        yield value["data"]
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _payloads(item)


if __name__ == "__main__":
    for each in SCENARIOS:
        if not (file := Path(__file__).with_name(f"{each.__name__}.json")).exists():
            record(each, file)
