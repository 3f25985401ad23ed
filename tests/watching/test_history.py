"""history, show, save, workflows, list and completion."""

import json
import subprocess

import pytest

from perdure.client import Refused
from support.lab import PERDURE, cached_only, script, until
from support.manual import documented_event_types
from support.model import fail, say, turns, use

ESCAPE = "\x1b]0;title\x07"


def lines(done):
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_history_tells_of_every_step_in_order(lab):
    lab.workspace.write("a.txt", "alpha")
    replies = iter(
        [fail(500), use("Read", file_path="a.txt"), use("Read", file_path="none.txt"), say("done"), say("more")]
    )
    lab.model.answer = lambda _: next(replies)
    body = "phase('One'); log('hello'); await agent('a'); await perdure.ask('Go?', { default: 1, timeoutMs: 1 })"
    first = lab.run(body)
    *events, page = lines(lab.cli("history", first.run_id))
    assert page == {"type": "page", "next_cursor": None}
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    assert [event["type"] for event in events if event.get("call") == 1] == [
        *("call_queued", "call_started", "retry"),
        *("turn", "tool", "turn", "tool", "tool_failed", "turn", "call_ended"),
    ]
    assert (events[0]["type"], events[-1]["type"]) == ("run_started", "run_ended")
    resumed = lab.events(lab.resume(first, body).run_id)
    assert next(event for event in resumed if event["type"] == "reuse")["from_run"] == first.run_id
    assert {"phase", "log", "question"} < {event["type"] for event in events + resumed} <= documented_event_types()


@cached_only
def test_pages_join_up_and_a_cursor_holds_while_the_run_goes_on(lab):
    lab.model.answer = lambda request: lab.model.hold(request) if request.prompt == "last" else say("ok")
    run_id = lab.start("for (const prompt of ['a', 'b', 'c', 'last']) await agent(prompt)")
    until(lambda: len(lab.model.requests) == 4)
    follower = lab.spawn("history", run_id, "--follow")
    followed = [json.loads(follower.stdout.readline())]
    early = lab.call(run_id, "history").events
    lab.model.release.set()
    followed += [json.loads(line) for line in follower.stdout]
    paged, cursor = [], 0
    while cursor is not None:
        *events, page = lines(lab.cli("history", run_id, "--cursor", str(cursor), "--limit", "7"))
        paged, cursor = paged + events, page["next_cursor"]
    assert (follower.wait(), paged) == (0, followed[:-1])
    assert 0 < len(early) < len(paged)
    assert paged[: len(early)] == early
    assert lab.cli("history", run_id, "--limit", "0").returncode == 2


@cached_only
def test_the_history_of_a_terminated_run_ends(lab):
    lab.model.answer = lab.model.hold
    run_id = lab.start("await agent('a')")
    until(lambda: lab.model.requests)
    lab.temporal(lambda client: client.get_workflow_handle(run_id).terminate())
    last = lines(lab.cli("history", run_id, "--follow"))[-2]
    assert (last["type"], last["status"]) == ("run_ended", "stopped")
    assert lab.call(run_id, "show", call=1).info.status == "cancelled"


@cached_only
def test_show_gives_a_call_in_full_and_no_escape_codes(lab):
    lab.workspace.write("a.txt", f"alpha {ESCAPE}")
    lab.model.answer = turns(use("Read", file_path="a.txt"), say(f"found {ESCAPE}"))
    first = lab.run(body := f"await agent({json.dumps('look ' + ESCAPE)}, {{ label: {json.dumps(ESCAPE)} }})")
    shown = lab.cli("show", "last", "1").stdout
    assert [word in shown for word in ("look", "Read", "alpha", "found", "$", "\x1b")] == [True] * 5 + [False]
    detail = lab.json("show", lab.resume(first, body).run_id, "1")
    assert (detail["reused_from"], detail["result"]) == (first.run_id, f"found {ESCAPE}")
    assert [[tool["name"] for tool in turn["tools"]] for turn in detail["turns"]] == [["Read"], []]
    unknown = lab.cli("show", "last", "2")
    assert (unknown.returncode, "from 1 to 1" in unknown.stderr) == (2, True)


@pytest.mark.ci_only
def test_a_run_can_be_read_with_no_worker_and_status_says_that_it_has_none(own_lab):
    own_lab.model.answer = lambda request: own_lab.model.hold(request) if request.prompt == "b" else say("first")
    run_id = own_lab.start("await agent('a'); await agent('b')")
    until(lambda: own_lab.status(run_id).calls.succeeded and len(own_lab.model.requests) == 2)
    own_lab.cli("down")
    assert "perdure up" in own_lab.json("status", run_id)["reason"]
    assert own_lab.json("show", run_id, "1")["result"] == "first"
    assert "call_ended" in [event["type"] for event in lines(own_lab.cli("history", run_id))]
    assert [run["calls"]["total"] for run in own_lab.json("list")] == [2]
    assert "1 of 2" in own_lab.cli("report", run_id, "-o", "-").stdout
    assert "perdure up" in own_lab.json("status", run_id)["reason"], "reading started the services"


@cached_only
def test_a_saved_script_runs_by_its_name_and_replaces_nothing_unasked(lab):
    lab.run(script=script("return 1", name="../mine"), stub=True)
    path = lab.workspace.path / ".claude/workflows/mine.js"
    assert lab.json("save", "last") == {"path": str(path)}
    lab.workspace.write(".claude/workflows/broken.js", "let let")
    listed = {each["name"]: each for each in lab.json("workflows")}
    assert (listed["../mine"]["scope"], listed["migrate"]["scope"]) == ("project", "bundled")
    assert "broken.js:1" in listed["broken"]["error"]
    assert lab.run(name="mine", stub=True).result == 1
    lab.run(script=script("return 2", name="../mine"), stub=True)
    with pytest.raises(Refused, match="--force"):
        lab.call("last", "save")
    assert "return 1" in path.read_text()
    assert "return 2" in lab.call("last", "save", force=True).read_text()
    assert lab.call("last", "save", user=True) == lab.root / "home/.claude/workflows/mine.js"


@cached_only
def test_list_filters_and_the_shell_completes(lab):
    for name, body in (("good", ""), ("bad", "args.x")):
        lab.run(script=script(body, name=name), id=f"listed-{name}", stub=True)

    def listed(*filters):
        return [run["run_id"] for run in lab.json("list", *filters)]

    assert listed()[:2] == listed("--since", "1h")[:2] == ["listed-bad", "listed-good"]
    assert listed("--status", "completed", "--limit", "1") == ["listed-good"]
    assert listed("--name", "bad") == ["listed-bad"]
    assert listed("--since", "0s") == []

    def completed(*words):
        call = f"COMP_WORDS=({PERDURE} {' '.join(words)}); COMP_CWORD={len(words)}; _perdure_completion {PERDURE}"
        program = f'eval "$({PERDURE} completion bash)"; {call}; echo "${{COMPREPLY[@]}}"'
        return subprocess.check_output(["bash", "-c", program], text=True).split()

    assert [completed("hist"), completed("status", "listed-g"), completed("run", "migr")] == [
        ["history"],
        ["listed-good"],
        ["migrate"],
    ]
