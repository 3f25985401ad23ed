"""`watch`, driven by its keys."""

import json
import os
import pty
import re

import pytest

from support.lab import cached_only, script, until
from support.model import fail, say, turns, use
from support.screen import watching

HOSTILE = "[bold]x[/] [@click=app.quit]y \x1b]0;title\x07"


@cached_only
def test_it_leads_from_runs_to_one_agents_work_as_that_happens(lab):
    lab.workspace.write("a.txt", "alpha")
    lab.model.answer = turns(use("Read", file_path="a.txt"), lab.model.hold)
    hostile = json.dumps(HOSTILE)
    run_id = lab.start(f"phase({hostile}); log({hostile}); await agent('look ' + {hostile}, {{ label: {hostile} }})")

    async def steps(screen, _):
        await screen.shows("Runs", run_id)
        await screen.press("enter", then=["Phase", "[bold]x[/]", "1 running"])
        await screen.press("down", "enter", then=["Queue", "Work", "#1", "[@click=app.quit]y \\x1b]0;title"])
        await screen.press("enter", then=["look [bold]", "Read", "alpha"])
        lab.model.release.set()
        await screen.shows("Result", "released", "completed")
        assert "\x1b" not in screen.text
        await screen.press("escape", "escape", "escape", then=["Runs"])

    watching(None, steps)


@pytest.mark.ci_only
@cached_only
def test_the_keys_filter_skip_and_restart_calls(lab):
    lab.model.answer = lambda request: fail(400) if request.prompt == "bad" else lab.model.hold(request)
    run_id = lab.start("return await parallel(['bad', 'stuck', 'slow'].map(prompt => () => agent(prompt)))")

    async def steps(screen, run):
        await screen.shows("2 running", "Failed: #1")
        await screen.press("enter", then=["3 in all"])
        await screen.press("f", "f", then=["All calls  1 failed", "scripted failure"])
        assert "stuck" not in screen.text
        await screen.press(*"ffffffff", then=["All calls  2 running"])
        await screen.press("k", then=["Skip #2 stuck?"])
        await screen.press("n", "k", then=["Skip #2 stuck?"])
        assert (await run.status()).calls.skipped == 0
        await screen.press("y", then=["Skipped #2", "All calls  1 running"])
        lab.model.answer = turns(say("afresh"))
        await screen.press("r", then=["Restart #3 slow from the beginning?"])
        await screen.press("y", then=["degraded"])

    watching(run_id, steps)
    assert lab.wait(run_id).result == [None, None, "afresh"]


@cached_only
def test_the_keys_pause_go_on_save_and_stop(lab):
    lab.model.answer = lab.model.hold
    run_id = lab.start("await agent('a')")

    async def steps(screen, run):
        await screen.shows("1 running")
        await screen.press("p", then=["Paused."])
        assert (await run.status()).status == "paused"
        await screen.press("p", then=["Unpaused."])
        assert (await run.status()).status == "running"
        await screen.press("s", then=["Saved"])
        await screen.press("x", then=[f"Stop {run_id}?"])
        await screen.press("y", then=["It is stopped."])

    watching(run_id, steps)
    assert lab.status(run_id).status == "stopped"
    assert lab.workspace.read(".claude/workflows/test.js") == script("await agent('a')")


@cached_only
def test_the_keys_raise_a_spending_limit_and_answer_a_question(lab):
    body = "await agent('a'); return await perdure.ask('How many?', { schema: { type: 'integer' } })"
    lab.wait(run_id := lab.start(body, max_cost=0))

    async def steps(screen, _):
        await screen.press("p", then=["A new spending limit"])
        await screen.press("5", "enter", then=["Press a to answer: How many?"])
        await screen.press("a", then=["Enter sends it"])
        await screen.press(*"six", "enter", then=["is not of type 'integer'"])
        await screen.press("6", "enter", then=["completed"])

    watching(run_id, steps)
    assert lab.wait(run_id).result == 6


@cached_only
def test_reused_calls_are_marked(lab):
    resumed = lab.resume(lab.run("await agent('old')"), "await agent('old'); await agent('new')")

    async def steps(screen, _):
        await screen.press("enter", then=["2 in all"])
        rows = [line.split()[:3] for line in screen.text.splitlines() if line.lstrip().startswith("#")]
        assert rows == [["#1", "reused", "old"], ["#2", "succeeded", "new"]]

    watching(resumed.run_id, steps)


@cached_only
@pytest.mark.parametrize("key", [b"q", b"\x03"])
def test_leaving_a_real_terminal_stops_nothing(lab, key):
    lab.model.answer = lab.model.hold
    run_id = lab.start("await agent('a')")
    ours, theirs = pty.openpty()
    process = lab.spawn("watch", run_id, stdin=theirs, stdout=theirs, stderr=theirs, env={"TERM": "xterm"})
    seen = b""
    while b"1 running" not in seen:
        seen += os.read(ours, 65536)
    os.write(ours, key)
    while b"\x1b[?1049l" not in seen:  # it gives the screen back
        seen += os.read(ours, 65536)
    assert (process.wait(), lab.status(run_id).status) == (0, "running")
    lab.call(run_id, "stop")


@cached_only
def test_without_a_terminal_it_prints_plain_lines(lab):
    lab.model.answer = lab.model.hold
    process = lab.spawn("watch", lab.start("await agent('a')"))
    until(lambda: lab.model.requests)
    lab.model.release.set()
    said = "".join(process.communicate())
    assert (process.returncode, "#1 a" in said, "completed" in said, "\x1b" in said) == (0, True, True, False)


@cached_only
def test_a_long_label_or_key_keeps_the_name_of_its_file(lab):
    path = "src/" + "a_deep_folder/" * 10 + "the_file.py"
    body = f"perdure.unit('{path}', {{ state: 'failed', note: 'No.' }}); await agent('a', {{ label: 'review {path}' }})"
    lab.model.answer = lab.model.hold
    run_id, (ours, theirs) = lab.start(body), pty.openpty()
    process, seen = lab.spawn("result", run_id, "--wait", stderr=theirs, env={"TERM": "xterm"}), b""
    os.close(theirs)
    while not (progress := re.search(rb"#1 review (.*?)\x1b", seen)):
        seen += os.read(ours, 65536)
    process.kill()
    process.communicate()
    os.close(ours)
    assert re.fullmatch(r"…\S+/the_file\.py", progress[1].decode())

    async def steps(screen, _):
        await screen.shows("Units")
        await screen.press("enter", then=["Attempts", "folder/the_file.py"])
        await screen.press("escape", "down", "enter", then=["Label", "review …", "/the_file.py"])

    watching(run_id, steps)
