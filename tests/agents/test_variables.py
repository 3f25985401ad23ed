"""What a caller hands to a worker that is already running: for whom, and for how long."""

import asyncio
import json
import os
import signal
import sys
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

import pytest
from temporalio.service import RPCError

from perdure.common.errors import Refused
from perdure.local.caller_variables import schedule_holder
from perdure.settings.config import NOTIFY_SECRET, Config
from perdure.store import tickets
from perdure.store.database import Store
from perdure.worker import variable_expiry
from perdure.worker.context import WorkerContext
from support.hosted import Hosted
from support.lab import cached_only, script, until
from support.model import echo, say, turns, use, use_all

SERVER = str(Path(__file__).parents[1] / "support/mcp_server.py")


def with_token(lab):
    server = {"command": sys.executable, "args": [SERVER, "0"], "env": {"TOKEN": "${LAB_TOKEN}"}}
    return lab.workspace.write("servers.json", json.dumps({"mcpServers": {"lab": server}}))


@pytest.mark.ci_only
@cached_only
def test_a_schedules_servers_get_its_variables_and_unpause_renews_some_and_keeps_the_rest(lab, empty_inbox):
    lab.json("up")
    looks = use_all(("mcp__lab__token", {}), ("Bash", {"command": "echo $MINE"}))
    lab.model.answer = turns(looks, lambda request: say(" ".join(each["content"] for each in request.results)))
    body = script(
        "return [await agent('a'), await perdure.ask('?'), await agent('b'), await perdure.ask('?'), await agent('c')]"
    )
    options = ("--script", body, "--every", "300d", "--attended", "--mcp-config", str(with_token(lab)), "--env", "MINE")
    lab.json("schedule", "add", "s", *options, env={"LAB_TOKEN": "old", "MINE": "mine"})
    lab.json("schedule", "trigger", "s")
    run_id = until(lab.runs)[0].run_id
    for env in ({"LAB_TOKEN": "renewed"}, {"OPENAI_API_KEY": "unrelated"}):
        assert lab.wait(run_id).status == "waiting"
        lab.call(run_id, "pause")
        lab.json("unpause", run_id, env=env)
        if "OPENAI_API_KEY" in env:
            os.kill(lab.pid("worker"), signal.SIGKILL)
        lab.call(run_id, "answer", value="")
        until(lambda: len(lab.model.prompts) == (3 if "OPENAI_API_KEY" in env else 2))  # noqa: B023
    assert lab.call(run_id, "result")[::2] == ["3 False mine", "7 False mine", "7 False mine"]


@cached_only
def test_a_callers_login_is_hidden_from_agents(lab):
    lab.json("up")
    os.environ["CODEX_HOME"] = str(lab.workspace.write("login/auth.json", "a key").parent)
    lab.model.answer = turns(use("Read", file_path="login/auth.json"), echo)
    assert "hidden from agents" in lab.run("return await agent('a')").result


@cached_only
def test_claude_code_takes_the_callers_token_and_not_the_workers_key(lab):
    lab.json("up")
    with closing(Hosted("claude-code")) as theirs:
        theirs.model.keys = {"their-token"}
        env = {
            "ANTHROPIC_API_KEY": None,
            "ANTHROPIC_BASE_URL": theirs.model.url,
            "CLAUDE_CODE_OAUTH_TOKEN": "their-token",
        }
        summary = lab.json("run", "--script", script("return await agent('a')"), "--provider", "claude-code", env=env)
        assert (summary["result"], len(theirs.model.requests), lab.model.requests) == ("ok", 1, [])


@cached_only
def test_a_resume_that_adds_a_server_asks_again(lab):
    os.environ["LAB_TOKEN"] = "token"
    first = lab.run("return await agent('a')")
    assert lab.resume(first, mcp_config=with_token(lab)).calls.reused == 0


@cached_only
@pytest.mark.parametrize("kind", ["http", "sse"])
def test_a_refused_token_is_named_as_the_cause_and_not_shown(lab, kind):
    class Refusing(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(401)

        do_POST = do_GET

    os.environ["LAB_TOKEN"] = "two words"
    with HTTPServer(("127.0.0.1", 0), Refusing) as server:
        Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        given = {"type": kind, "url": f"http://127.0.0.1:{server.server_port}/?key=${{LAB_TOKEN}}"}
        with pytest.raises(Refused, match="401") as refused:
            lab.start("return 1", mcp_config=lab.workspace.write("m.json", json.dumps({"mcpServers": {"lab": given}})))
        server.shutdown()
    assert "words" not in str(refused.value)


@cached_only
@pytest.mark.parametrize("ending", ["stopped", "terminated"])
def test_the_worker_and_the_supervisor_forget_a_runs_variables_when_it_ends(lab, ending):
    """A second run with the same id and no variables of its own shows what they still hold."""
    lab.json("up")
    body = "await perdure.ask('?'); return (await perdure.exec('echo -n ${TOKEN-none}')).stdout"
    given = {"script": script(body), "workspace": str(lab.workspace.path), "allow_exec": True, "env": ["TOKEN"]}
    os.environ["TOKEN"] = "secret"
    lab.wait(run_id := lab.start(**given))
    if ending == "stopped":
        lab.call(run_id, "stop")
    else:
        lab.temporal(lambda client: client.get_workflow_handle(run_id).terminate())
    log, forgotten = lab.home.log_file("worker").read_text, f'"holder": "{run_id}"'
    until(lambda: forgotten in log())
    if ending == "terminated":  # the next worker gets the supervisor's copy
        starts = log().count("worker.started")
        os.kill(lab.pid("worker"), signal.SIGKILL)
        until(lambda: log().count("worker.started") > starts)

    async def again(client):
        with closing(Store(Config().store_url(lab.home))) as store:
            await store.write(tickets.issue, run_id, given, {"PATH": os.defpath})
        handle = await client.start_workflow("PerdureRun", given, id=run_id, task_queue="perdure")
        while not (await handle.query("status"))["questions"]:
            await asyncio.sleep(0.05)
        await handle.execute_update("answer", {"value": ""})
        return (await handle.result())["result"]

    assert (lab.temporal(again), log().count(forgotten)) == ("none", 1)


@cached_only
def test_variables_are_kept_only_for_what_still_needs_them(lab, empty_inbox, receiver, monkeypatch):
    """The test holds a copy of its own, which it can look into."""
    receiver.status = 500
    lab.wait(waiting := lab.start("await perdure.ask('?')"))
    ended = lab.run("return 1", notify=receiver.url).run_id
    lab.json("schedule", "add", "nightly", "branch-summary", "--stub", "--every", "300d")
    holders = [waiting, ended, "never-started", schedule_holder("nightly"), schedule_holder("removed")]
    worker = WorkerContext(lab.home)
    for holder in holders:
        worker.variables.apply({"run_id": holder, "env": {"TOKEN": "a", NOTIFY_SECRET: "b"}, "id": "receipt"})

    def held():
        lab.temporal(lambda client: variable_expiry.VariableExpiry(worker, client).sweep())
        return [sorted(each.values) if (each := worker.variables.by_holder.get(holder)) else [] for holder in holders]

    both, secret = [NOTIFY_SECRET, "TOKEN"], [NOTIFY_SECRET]
    with closing(worker.store):
        assert held() == [both, secret, both, both, both]
        monkeypatch.setattr(variable_expiry, "GRACE_SECONDS", 0)
        until(lambda: len(receiver.posts) > 1)
        assert held() == [both, secret, secret, both, secret]
        receiver.status = 204
        until(lambda: receiver.taken("ended"))
        lab.temporal(end_other_webhooks)
        until(lambda: held() == [both, [], [], both, []])


async def end_other_webhooks(client):
    """Earlier tests leave webhooks that are still being retried."""
    async for each in client.list_workflows("WorkflowType = 'PerdureNotification' AND ExecutionStatus = 'Running'"):
        with suppress(RPCError):  # it has just ended
            await client.get_workflow_handle(each.id).terminate()
