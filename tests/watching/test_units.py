"""What a person sees of units, problems, diffs and threads."""

import asyncio
import json
import os
import pty
from contextlib import suppress

import pytest
from mcp import Client as McpClient
from mcp import StdioServerParameters

from perdure.client import Refused, Unit
from support import browser
from support.lab import PERDURE, cached_only, script, until
from support.model import say, turns, use
from support.screen import watching

pytestmark = cached_only
needs_browser = pytest.mark.skipif(not (browser.PROGRAM or browser.IS_REQUIRED), reason="Chromium is not installed")

HOSTILE = "<img src=/planted>[bold]x[/]`|\x1b]0;t\x07"
AS_TEXT = "<img src=/planted>[bold]x[/]`|\\x1b]0;t\\x07"
COUNTS = "3 units (1 merged, 1 failed, 1 blocked)"
MIGRATION = """
    for (const key of ['good', args.key, 'later']) perdure.unit(key, { state: 'todo' })
    const good = perdure.worktree({ key: 'good' }), bad = perdure.worktree({ key: args.key })
    perdure.unit('good', { state: 'working' })
    await agent('edit', { worktree: good, thread: 't' })
    await agent('mend', { worktree: good, thread: 't' })
    await perdure.diff(good)
    await perdure.merge(good)
    perdure.unit('good', { state: 'merged' })
    perdure.unit(args.key, { state: 'working' })
    await perdure.exec('touch c; echo one; echo two; exit 3', { worktree: bad, label: 'lint' })
    await perdure.merge(bad, { check: 'false' })
    perdure.unit(args.key, { state: 'failed', note: `Why: ${args.key}` })
    perdure.unit('later', { state: 'blocked' })
"""


@pytest.fixture
def migration(lab):
    """The arguments of `perdure run` for a run that merges one unit, fails one and blocks one."""
    lab.workspace.commit(a="")
    lab.model.answer = turns(use("Bash", command="echo new >> a"), say("edited"), say("mended"))
    return ["--allow-exec", "--args", json.dumps({"key": HOSTILE}), "--script", script(MIGRATION)]


@pytest.mark.ci_only
def test_the_commands_and_the_client_show_units_problems_diffs_and_threads(lab, migration):
    ran = lab.cli("run", *migration)
    summary = lab.status("last")
    run_id, commit = summary.run_id, summary.branches[0].commit
    assert (ran.returncode, summary.calls.succeeded, summary.calls.failed) == (3, 6, 0)
    progress = ran.stderr.splitlines()
    assert [line for line in progress if line.startswith("unit ")] == [
        *("unit good: working", "unit good: merged"),
        *(f"unit {AS_TEXT}: working", f"unit {AS_TEXT}: failed. Why: {AS_TEXT}", "unit later: blocked"),
    ]
    assert {"#4 merge good: succeeded", "#5 lint: exit 3", f"#6 merge {AS_TEXT}: check failed"} <= set(progress)
    for text in (ran.stderr, lab.cli("status", run_id).stdout):
        assert f"{run_id} degraded: {COUNTS}, 6 calls" in text
        assert "2 calls had a problem: #6" in text
        assert all(command in text for command in (f"units {run_id} --state failed", f"perdure resume {run_id}"))

    good, *others = lab.call(run_id, "units")
    assert (good.attempts, good.cost_usd, good.commit) == (2, summary.usage.cost_usd, commit)
    assert others == [Unit(HOSTILE, "failed", f"Why: {HOSTILE}", 1), Unit("later", "blocked")]
    assert lab.json("units", run_id, "--state", "failed", "--state", "todo")["units"] == [
        {"key": HOSTILE, "state": "failed", "note": f"Why: {HOSTILE}", "attempts": 1, "cost_usd": 0, "commit": None}
    ]
    rows = [" ".join(line.split()) for line in lab.cli("units", run_id).stdout.splitlines()]
    assert rows[1:3] == [
        f"good merged 2 ${good.cost_usd:.4f} {commit[:12]}",
        f"{AS_TEXT} failed 1 $0.00 Why: {AS_TEXT}",
    ]

    calls = lab.call(run_id, "roster").calls.values()
    assert [(call.unit, call.problem) for call in calls][3:] == [
        ("good", None),
        (HOSTILE, "exit 3"),
        (HOSTILE, "check failed"),
    ]
    mend, diff, lint = (lab.cli("show", run_id, number).stdout for number in "235")
    assert (f"perdure show {run_id} 1" in mend, "mended" in mend, "edited" in mend) == (True, True, False)
    assert "\n    +new\n" in diff
    assert ("exit 3 · unit <img" in lint, "succeeded" in lint, "stdout:\n    one\n    two" in lint) == (
        True,
        False,
        True,
    )
    shown = lab.json("show", run_id, "5")
    assert (shown["status"], shown["problem"]) == ("succeeded", "exit 3")
    assert "\x1b" not in ran.stderr + lint

    resumed = lab.resume(summary)
    assert lab.call(resumed.run_id, "units")[0] == good, "a resume keeps the attempts and cost so far"


def test_units_are_listed_while_a_run_is_open_and_bad_requests_are_explained(lab):
    run_id = lab.start("perdure.unit('a', { state: 'working' }); await perdure.ask('?')")
    assert until(lambda: lab.call(run_id, "units", state="working")) == [Unit("a", "working", attempts=1)]
    assert f"{run_id} has no failed units" in lab.cli("units", run_id, "--state", "failed").stderr
    refused = lab.cli("units", run_id, "--state", "done")
    assert (refused.returncode, "Give one of: todo, working" in refused.stderr) == (2, True)
    with pytest.raises(Refused, match="'done' is not a state"):
        lab.call(run_id, "units", state=["failed", "done"])
    plain = lab.run("return 1", stub=True).run_id
    assert (lab.json("units", plain)["units"], "has no units" in lab.cli("units", plain).stderr) == ([], True)
    assert "unit" not in lab.cli("status", plain).stdout


def test_a_reused_call_keeps_its_problem_and_the_summary_lists_only_the_latest(lab):
    first = lab.run("for (const code of [1, 2, 0, 4, 5]) await perdure.exec(`exit ${code}`)", allow_exec=True)
    resumed = lab.resume(first)
    assert [each.call for each in resumed.problems] == [2, 4, 5]
    assert (resumed.status, resumed.totals["problems"]) == ("completed", 4)
    lines = lab.cli("watch", resumed.run_id).stderr.splitlines()
    assert {"#1 exit 1: exit 1 (reused)", "#3 exit 0: reused"} <= set(lines)


def test_the_live_table_counts_units_and_names_problems(lab):
    body = """perdure.unit('a', { state: 'landed' }); perdure.unit(args, { state: 'failed', note: args })
        await perdure.exec('exit 3', { label: args }); await agent('a')"""
    lab.model.answer = lab.model.hold
    ours, theirs = pty.openpty()
    flags = ["--allow-exec", "--args", json.dumps(HOSTILE), "--script", script(body)]
    process = lab.spawn("run", *flags, stderr=theirs, env={"TERM": "xterm", "COLUMNS": "200"})
    os.close(theirs)
    seen = b""
    while not all(words in seen for words in (b"Units", b"1 failed, 1 landed", b"(exit 3)")):
        seen += os.read(ours, 65536)
    lab.model.release.set()
    with suppress(OSError):  # the terminal has closed
        while more := os.read(ours, 65536):
            seen += more
    os.close(ours)
    assert (process.wait(), f"unit {AS_TEXT}: failed".encode() in seen, b"\x1b]0;" in seen) == (3, True, False)


def test_watch_leads_from_units_to_their_calls(lab, migration):
    run_id = lab.json("run", "--detach", *migration)["run_id"]

    async def steps(screen, _):
        await screen.shows(COUNTS, "degraded", "--state failed", "2 calls had a problem")
        await screen.press("enter", then=["Units  3 in all", "Attempts", "good", "blocked"])
        await screen.press("f", then=["Units  1 failed", f"{AS_TEXT}  Why: <img", f"Why: {AS_TEXT}"])
        assert ("good" in screen.text, "\x1b" in screen.text) == (False, False)
        await screen.press("enter", then=["2 in all", "#5  exit 3", "#6  check failed"])
        await screen.press("escape", "escape", "down", "enter", then=["All calls  6 in all", "#4  succeeded"])
        await screen.press(*"fff", then=["All calls  2 problem"])

    watching(run_id, steps)


@pytest.mark.ci_only
@needs_browser
def test_the_report_and_the_temporal_ui_show_units_and_problems_as_text(lab, migration):
    summary = lab.json("run", *migration)
    assert lab.cli("report", "last", "-o", "report.html").returncode == 0
    with browser.opened(url := (lab.workspace.path / "report.html").as_uri()) as (page, asked):
        assert (asked, page.locator("img").count()) == ([url], 0)
        assert page.locator(".facts").first.inner_text().split()[:4] == ["3", "units", "1", "merged"]
        assert page.locator("#units > details > summary").all_inner_texts() == ["1 failed", "1 blocked", "1 merged"]
        assert page.locator("#units .name").first.inner_text().split("\n") == [AS_TEXT, f"Why: {AS_TEXT}"]
        assert "1 call: exit 3 #5 lint" in " ".join(page.inner_text("#problems").split())
        assert [page.locator(f"#timeline rect.{each}").count() for each in ("problem", "succeeded")] == [2, 4]

        page.goto(summary["ui_url"])
        page.get_by_role("tab", name="User Metadata").click()
        details = page.locator("iframe").last.content_frame
        details.locator("table").last.wait_for()
        text = details.locator("body").inner_text()
        assert all(words in text for words in (f"degraded: {COUNTS}", "--state failed", "#5 lint (exit 3)", "<img"))
        assert not [url for url in asked if url.endswith("/planted")]


def test_the_mcp_server_counts_units_first_and_lists_them_in_pages(lab):
    body = """perdure.unit('fine', { state: 'delivered' })
        for (let n = 0; n < 40; n++) perdure.unit(`u${n}`, { state: 'failed', note: 'é'.repeat(900) })"""
    run_id = lab.run(body, stub=True).run_id

    async def ask():
        server = StdioServerParameters(command=PERDURE, args=["mcp"], env=lab.env, cwd=lab.workspace.path)
        async with McpClient(server) as client:

            async def call(tool, **given):
                [block] = (await client.call_tool(tool, {"runId": run_id, **given})).content
                assert len(block.text.encode()) <= 24_000
                return json.loads(block.text)

            pages = [await call("units", state="failed")]
            while offset := pages[-1]["next_offset"]:
                pages.append(await call("units", state="failed", offset=offset))
            return await call("follow"), pages

    followed, pages = asyncio.run(ask())
    assert list(followed.items())[1:3] == [("status", "degraded"), ("units", {"failed": 40, "delivered": 1})]
    assert "failed units with the tool units" in followed["hint"]
    assert len(pages) > 1
    assert [unit["key"] for page in pages for unit in page["units"]] == [f"u{n}" for n in range(40)]
