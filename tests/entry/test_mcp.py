"""perdure mcp, through the official client."""

import asyncio
import json
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from support.lab import PERDURE, Folder, cached_only, script, until


class Refusal(Exception):
    pass


@asynccontextmanager
async def serving(lab, *flags, mode="auto"):
    server = StdioServerParameters(command=PERDURE, args=["mcp", *flags], env=lab.env, cwd=lab.workspace.path)
    async with Client(server, mode=mode) as client:

        async def call(tool, **given):
            reply = await client.call_tool(tool, given)
            [block] = reply.content
            assert len(block.text.encode()) <= 24_000
            if reply.is_error:
                raise Refusal(block.text)
            return block.text if tool == "guide" else json.loads(block.text)

        call.client = client
        yield call


def session(lab, scenario, *flags, **options):
    async def act():
        async with serving(lab, *flags, **options) as call:
            return await scenario(call)

    return asyncio.run(act())


@cached_only
def test_a_run_returns_at_once_and_outlives_the_server_that_started_it(lab):
    lab.model.answer = lab.model.hold
    body = (
        "log('begun'); return [args, await agent('a'), await perdure.ask('How many?', { schema: { type: 'integer' } })]"
    )
    started = session(lab, lambda call: call("run", script=script(body), args='{"n": 1}'), mode="legacy")
    assert started["status"] == "running"
    until(lambda: lab.model.requests)

    async def later(call):
        waiting = await call("follow", runId=started["run_id"], waitSeconds=0.2)
        assert (waiting["status"], waiting["log"]) == ("running", ["begun"])
        lab.model.release.set()
        asking = await call("follow", runId=started["run_id"], cursor=waiting["cursor"], waitSeconds=100)
        assert (asking["questions"][0]["question"], "begun" in asking["log"]) == ("How many?", False)
        with pytest.raises(Refusal, match="does not fit"):
            await call("answer", runId=started["run_id"], value="many")
        await call("answer", runId=started["run_id"], value=3)
        return await call("follow", runId=started["run_id"], waitSeconds=100)

    assert session(lab, later)["result"] == [{"n": 1}, "released", 3]
    assert lab.model.prompts == ["a"]


@cached_only
def test_it_takes_the_parameters_of_claude_code_and_of_bb(lab):
    lab.workspace.write(".claude/workflows/saved.js", script("return 'saved'", name="saved"))

    async def scenario(call):
        async def ran(tool="run", **given):
            return await call("follow", runId=(await call(tool, **given))["run_id"], waitSeconds=100)

        assert {"validate", "run", "follow", "resume", "answer", "stop"} <= {
            each.name for each in (await call.client.list_tools()).tools
        }
        assert "pipeline(" in await call("guide")
        assert (await ran(name="saved"))["result"] == "saved"
        assert (await call("validate", scriptPath=".claude/workflows/saved.js"))["valid"]

        first = await ran(source=script("return [await agent('a')]"), id="handed-over")
        assert (await call("run", source=script("return 0"), id="handed-over"))["result"] == ["ok"]
        Path(first["script_path"]).write_text(script("return [await agent('a'), await agent('b')]"))
        second = await ran(scriptPath=first["script_path"], resumeFromRunId=first["run_id"])
        third = await ran(source=script("await agent('b'); return []"), resumeRunId=second["run_id"])
        fourth = await ran("resume", runId=third["run_id"])
        assert (second["result"], fourth["result"], lab.model.prompts) == (["ok", "ok"], [], ["a", "b"])

        paused = await ran(script=script("return await agent('c')"), maxCost=0)
        assert (paused["status"], (await ran("resume", runId=paused["run_id"], maxCost=5))["result"]) == (
            "paused",
            "ok",
        )
        lab.model.answer = lab.model.hold
        held = await call("run", script=script("await agent('d')"))
        assert (await call("stop", runId=held["run_id"]))["status"] == "stopped"
        return await call("list")

    listed = session(lab, scenario, "--max-cost", "5")
    assert ("saved" in [each["name"] for each in listed["workflows"]], len(listed["runs"])) == (True, 7)


@cached_only
def test_no_tool_call_grants_anything(lab, tmp_path):
    runs_command = "return await perdure.exec('echo $0', { label: args }).then(() => 'ran', error => error.code)"
    trusted = lab.run("return 1", allow_exec=True, permissions="full-access")
    asking = lab.run("await perdure.ask('Shall I?')", allow_exec=True)
    elsewhere = lab.run("return 'private'", workspace=Folder(tmp_path / "other").path)
    (secret := tmp_path / "secret").write_text("the first line of a secret")
    (lab.workspace.path / "link.js").symlink_to(secret)

    async def scenario(call):
        for tool, given, said in [
            ("run", {"name": "a", "permissions": "full-access"}, "only the user can change"),
            ("run", {"name": "a", "workspace": "/"}, "only the user can change"),
            ("run", {"name": "a", "script": "b"}, "exactly one"),
            ("run", {"script": 3}, "string"),
            ("run", {"script": script("", needs=["exec"])}, "--allow-exec"),
            ("run", {"name": "branch-summary", "id": elsewhere.run_id}, "another workspace"),
            ("validate", {"scriptPath": str(secret)}, "outside the workspace"),
            ("validate", {"scriptPath": "link.js"}, "outside the workspace"),
            ("validate", {"script": script("let let")}, "<script>:2"),
            ("follow", {"runId": elsewhere.run_id}, "another workspace"),
            ("answer", {"runId": asking.run_id, "value": "yes"}, "Only the user"),
            ("run", {"name": "branch-summary", "maxCost": 3}, "cannot pass 2"),
            ("erase", {}, "no tool"),
        ]:
            with pytest.raises(Refusal, match=said):
                await call(tool, **given)
        resumed = await call("run", script=script(runs_command), resumeFromRunId=trusted.run_id)
        return await call("follow", runId=resumed["run_id"], waitSeconds=100)

    summary = session(lab, scenario, "--max-cost", "2")
    options = lab.call(summary["run_id"], "options")
    assert (summary["result"], options.permissions, options.max_cost) == ("no_grant", "workspace-write", 2)
    granted = session(lab, lambda call: call("run", script=script(runs_command)), "--allow-exec")
    assert lab.wait(granted["run_id"]).result == "ran"
    lab.call(asking.run_id, "stop")


@pytest.mark.ci_only
@cached_only
def test_replies_are_bounded_and_a_long_result_is_read_in_pieces(lab):
    body = """
        for (let n = 0; n < 500; n++) log('\\u{1f600}'.repeat(4000))
        await parallel(Array(60).fill(() => { throw new Error('é'.repeat(5000)) }))
        return '\\u{1f600}\\0"'.repeat(20000)"""

    async def scenario(call):
        run_id = (await call("run", script=script(body)))["run_id"]
        summary, text, offset = await call("follow", runId=run_id, waitSeconds=100), "", 0
        while offset is not None:
            piece = await call("result", runId=run_id, offset=offset)
            text, offset = text + piece["text"], piece["next_offset"]
        with pytest.raises(Refusal, match="No workflow"):
            await call("validate", name="\U0001f600" * 100_000)
        return summary, text

    summary, text = session(lab, scenario)
    assert (summary["status"], summary["result_omitted"], summary["totals"]["failures"]) == ("degraded", True, 60)
    assert text == '\U0001f600\0"' * 20000


@pytest.mark.ci_only
@cached_only
def test_a_users_own_run_is_held_to_the_lower_ceiling(lab):
    capped = lab.run("await agent('a')", max_cost=0)
    free = lab.run("await perdure.ask('?')")
    lab.call(free.run_id, "pause")

    async def raising(call):
        with pytest.raises(Refusal, match="cannot pass 0"):
            await call("resume", runId=capped.run_id, maxCost=1000)

    session(lab, raising)
    session(lab, lambda call: call("resume", runId=free.run_id), "--max-cost", "1")
    assert [lab.call(each.run_id, "options").max_cost for each in (capped, free)] == [0, 1]
    for each in (capped, free):
        lab.call(each.run_id, "stop")


@cached_only
def test_validate_checks_the_script_that_would_run(lab):
    lab.workspace.commit(**{"a.js": script("", name="committed")})
    lab.workspace.write("a.js", "broken")
    assert session(lab, lambda call: call("validate", scriptPath="a.js"), "--config-ref", "main")["name"] == "committed"
