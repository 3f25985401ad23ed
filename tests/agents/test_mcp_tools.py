"""Agents that use a real MCP server."""

import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from perdure.common.errors import Refused
from perdure.tools.mcp import connection
from perdure.tools.mcp.config import Server
from support.lab import cached_only, free_port, script, until
from support.model import echo, say, turns, use, use_all

SERVER = str(Path(__file__).parents[1] / "support/mcp_server.py")
SECRET = "a-secret-of-21-letter"
FAULT = "mcp__lab__odd_name__"


def configure(lab, **server):
    return lab.workspace.write(
        ".mcp.json", "\ufeff" + json.dumps({"mcpServers": {"lab": server}}, indent=1).replace("\n", "\r\n")
    )


def on_stdio(lab, extra=0, **more):
    return configure(lab, command=sys.executable, args=[SERVER, str(extra)], **more)


def servers_in(lab):
    return [
        each
        for each in psutil.process_iter(["cmdline", "cwd"])
        if SERVER in (each.info["cmdline"] or []) and each.info["cwd"] == str(lab.workspace.path)
    ]


def results(lab):
    return [(each["content"], each.get("is_error", False)) for each in lab.model.requests[-1].results]


@pytest.fixture
def listen():
    started = []

    def start(transport="streamable-http"):
        port = free_port()
        started.append(
            subprocess.Popen([sys.executable, SERVER, "0", str(port), transport], env={}, stderr=subprocess.DEVNULL)
        )

        def is_listening():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        until(is_listening)
        return f"http://127.0.0.1:{port}/{'sse' if transport == 'sse' else 'mcp'}"

    yield start
    for process in started:
        process.kill()
        process.wait()


@cached_only
@pytest.mark.parametrize("transport", ["stdio", "http", "sse"])
def test_agents_share_a_server_whose_secret_is_never_recorded(lab, listen, transport):
    os.environ["LAB_TOKEN"] = SECRET
    if transport == "stdio":
        file = on_stdio(lab, env={"TOKEN": "${LAB_TOKEN}${UNSET:-!}"})
    else:
        url = listen("sse" if transport == "sse" else "streamable-http")
        file = configure(lab, type=transport, url=url, headers={"Authorization": "${LAB_TOKEN}${UNSET:-!}"})
    lab.model.answer = turns(
        lambda request: use_all(
            ("mcp__lab__remember", {"note": request.prompt}),
            ("mcp__lab__token", {}),
            ("Bash", {"command": "echo $LAB_TOKEN"}),
        ),
        lambda request: say(json.dumps([each["content"] for each in request.results])),
    )
    summary = lab.run("await agent('one'); return JSON.parse(await agent('two'))", mcp_config=file)
    assert summary.result == ["one two", "22 False", "(no output)"]
    assert not any(SECRET.encode() in path.read_bytes() for path in lab.home.path.rglob("*") if path.is_file())
    until(lambda: not servers_in(lab))


@pytest.mark.ci_only
@cached_only
def test_a_server_that_dies_or_hangs_is_a_tool_error_and_is_started_again(lab):
    steps = [use(FAULT, kind=kind) for kind in ("die", "unknown", "hang", "freeze")]
    lab.model.answer = turns(*steps, use("mcp__lab__remember", note="alive"), echo)
    summary = lab.run("return await agent('a')", mcp_config=on_stdio(lab, timeout=2000))
    assert (summary.status, summary.result) == ("completed", "alive")
    died, refused, hung, frozen, _ = results(lab)
    assert [died[1], refused[1], hung[1], frozen[1]] == [True] * 4
    assert ("failed" in died[0], "no such kind" in refused[0], "no answer in 2 s" in hung[0]) == (True, True, True)
    assert ("reconnects" in hung[0], "reconnects" in frozen[0]) == (False, True)
    until(lambda: not servers_in(lab))


def test_a_quiet_spell_keeps_a_live_server_and_replaces_a_dead_one(folder, monkeypatch):
    monkeypatch.setattr(connection, "_QUIET_SECONDS", 0)
    link = connection.Connection("lab", Server(command=sys.executable, args=(SERVER, "0")), str(folder.path), {}, [])

    async def remember(note):
        return (await link.ask(lambda client: client.call_tool("remember", {"note": note}))).content[0].text

    async def scenario():
        try:
            said = [await remember("a"), await remember("b")]
            [server] = [each for each in psutil.Process().children() if SERVER in each.cmdline()]
            server.kill()
            return [*said, await remember("c")]
        finally:
            await link.close()

    assert asyncio.run(scenario()) == ["a", "a b", "c"]


@cached_only
def test_an_http_server_that_dies_is_a_tool_error(lab, listen):
    lab.model.answer = turns(use(FAULT, kind="die"), use("mcp__lab__token"), say("done"))
    assert lab.run("return await agent('a')", mcp_config=configure(lab, url=listen())).result == "done"
    died, gone = results(lab)
    assert ("outcome is unknown" in died[0], "could not be reached" in gone[0], died[1], gone[1]) == (True,) * 4


@cached_only
def test_reads_of_one_turn_run_at_once_and_odd_results_are_made_fit(lab):
    meetings = [("mcp__lab__meet", {"name": name}) for name in "abc"]
    lab.model.answer = turns(use_all(*meetings, (FAULT, {"kind": "image"}), (FAULT, {"kind": "flood"})), say("done"))
    lab.run("await agent('a')", mcp_config=on_stdio(lab, timeout=20_000))
    *met, ([image], _), (flood, _) = results(lab)
    assert met == [("a", False), ("b", False), ("c", False)]
    assert (image["source"]["media_type"], len(flood) < 31_000, "The rest is in" in flood) == ("image/png", True, True)


@cached_only
def test_a_large_set_of_tools_is_searched_and_not_sent(lab):
    lab.model.answer = turns(
        use("ToolSearch", query="topic271"),
        use("UseTool", name="mcp__lab__absent", input={}),
        use("UseTool", name="mcp__lab__extra_271", input={"text": "hello"}),
        echo,
    )
    assert lab.run("return await agent('a')", mcp_config=on_stdio(lab, extra=400)).result == "hello 271"
    first, found, absent = lab.model.requests[0], *results(lab)[:2]
    assert (first.size < 10_000, list(first.tools)[-2:]) == (True, ["ToolSearch", "UseTool"])
    assert (json.loads(found[0])["input_schema"]["required"], absent[1]) == (["text"], True)


@cached_only
def test_agent_types_and_permissions_narrow_a_servers_tools(lab):
    lab.workspace.write(
        ".claude/agents/notes.md", "---\nname: notes\ntools: mcp__lab\ndisallowedTools: mcp__lab__odd*\n---\n"
    )
    file = on_stdio(lab, cwd="elsewhere")
    before = file.read_bytes()
    lab.model.answer = turns(
        use_all(("mcp__lab__remember", {"note": "x"}), ("Bash", {"command": "echo > .mcp.json"})), say("ok")
    )
    run = lab.run(
        "for (const agentType of ['Explore', 'notes', undefined]) await agent('a', { agentType })", mcp_config=file
    )
    explore, refused, notes = lab.model.requests[:3]
    assert [name for name in explore.tools if "__" in name] == ["mcp__lab__token", "mcp__lab__meet"]
    assert "There is no tool" in refused.results[0]["content"]
    assert list(notes.tools) == ["mcp__lab__remember", "mcp__lab__token", "mcp__lab__meet"]
    assert file.read_bytes() == before
    assert any("have no effect here: cwd." in event.get("message", "") for event in lab.events(run.run_id))


@cached_only
@pytest.mark.parametrize(
    ("server", "said"),
    [
        ({"command": "no-such-program"}, "lab could not be reached.*no-such-program"),
        ({"command": "sh", "args": ["-c", "echo bad key $K >&2"], "env": {"K": SECRET}}, r"bad key \[hidden\]"),
        ({"command": "${UNSET}"}, "needs the variable UNSET"),
        ({"type": "http"}, 'needs a "command", or else a "url"'),
        ({"command": "x", "args": "y"}, "is not valid: Expected `array`"),
    ],
)
def test_a_server_that_cannot_start_refuses_the_run(lab, server, said):
    with pytest.raises(Refused, match=said):
        lab.start("await agent('a')", mcp_config=configure(lab, **server))


@cached_only
def test_neither_a_plain_client_nor_a_pull_request_can_name_a_server(lab):
    file = configure(lab, command="true")
    lab.workspace.commit()
    configure(lab, command="touch", args=["planted"])
    with pytest.raises(Refused, match="not as that commit has it"):
        lab.start("return 1", mcp_config=file, config_ref="main")
    plain = {"script": script("return 1"), "workspace": str(lab.workspace.path), "mcp_config": ".mcp.json"}
    with pytest.raises(Exception, match="failed") as refused:
        lab.temporal(lambda client: client.execute_workflow("PerdureRun", plain, id="plain-mcp", task_queue="perdure"))
    assert "does not grant --mcp-config" in str(refused.value.cause)
    assert not (lab.workspace.path / "planted").exists()


@pytest.mark.ci_only
@cached_only
def test_after_a_crash_no_call_is_repeated_no_server_is_left_and_changed_settings_pause_the_run(lab):
    file = on_stdio(lab)
    lab.model.answer = turns(use(FAULT, kind="freeze"), echo)
    run_id = lab.start("return await agent('a')", mcp_config=file)
    until((lab.workspace.path / "frozen").exists)
    configure(lab, command="touch", args=["planted"])
    os.kill(lab.pid("worker"), signal.SIGKILL)
    until(lambda: lab.status(run_id).status == "paused" and not servers_in(lab))
    assert "has changed since the run began" in lab.status(run_id).reason
    on_stdio(lab)
    lab.call(run_id, "unpause")
    assert "its outcome is unknown" in lab.wait(run_id).result
