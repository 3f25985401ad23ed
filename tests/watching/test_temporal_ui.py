"""The real Temporal UI, in a real browser, as someone uses it who has no terminal."""

import json
import re
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from support import browser
from support.lab import cached_only, script, until
from support.model import fail, say, turns, use

pytestmark = [
    pytest.mark.skipif(not (browser.PROGRAM or browser.IS_REQUIRED), reason="Chromium is not installed"),
    pytest.mark.ci_only,
    cached_only,
]

HOSTILE = "![x](/planted) **b** <img src=/planted> {runId}"
RED = "rgb(199, 22, 7)"
expect.set_options(timeout=60_000)


def details(page):
    page.get_by_role("tab", name="User Metadata").click()
    body = page.frame_locator("#user-metadata-current-details").locator("body")
    expect(body).to_contain_text("test: ")
    return body


def text_of(element):
    return " ".join(element.inner_text().replace("\N{WORD JOINER}", "").split())


def rows_of(body, heading):
    table = body.locator("table", has_text=re.compile(rf"^\s*{heading}"))
    return [[text_of(cell) for cell in row.locator("td").all()] for row in table.locator("tbody tr").all()]


def json_in(page, words):
    """Returns the whole of the JSON box that has these words. A box draws only what is in view, so it is copied."""
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    box = page.locator(".cm-editor", has_text=words).last
    box.locator("xpath=../..").get_by_role("button", name="Click to copy content").click()
    return page.evaluate("navigator.clipboard.readText()")


def send(page, kind, name, payload):
    page.get_by_role("button", name="More Actions").click()
    page.get_by_test_id(f"{kind}-button").locator("visible=true").click()
    dialog = page.get_by_test_id(f"{kind}-confirmation-modal").locator("visible=true")
    dialog.locator("button", has=page.locator(f"#{kind}-select")).click()
    dialog.get_by_role("option", name=re.compile(f"^{name}")).click()
    (editor := dialog.locator(".cm-content").first).fill(json.dumps(payload))
    editor.blur()  # the editor then lays the JSON out, which moves the buttons
    with page.expect_response(re.compile(f"/{kind}/{name}")) as response:
        dialog.get_by_role("button", name="Submit").click()
    assert response.value.ok
    return dialog


def send_and_reload(page, kind, name, payload):
    """The UI does not always close its dialog once it has sent the message."""
    send(page, kind, name, payload)
    page.reload()


def nothing_was_interpreted(page, asked):
    frames = [frame for frame in page.frames if "/render" in frame.url]
    assert [frame.locator("img, a, h1, script").count() for frame in frames] == [0] * len(frames)
    assert not [url for url in asked if url.endswith("/planted")]


def test_a_stuck_agent_shows_its_command_and_cost_and_is_skipped_by_the_id_that_is_shown(lab):
    command = f"touch began; sleep 600 # {HOSTILE}"
    lab.model.answer = lambda request: use("Bash", command=command) if request.prompt == "slow" else say("ok")
    body = """
        await agent('quick', { phase: args, label: args })
        await perdure.merged()
        perdure.unit('src/done.py', { state: 'merged' })
        perdure.unit(args, { state: 'blocked', note: args })
        return [await agent('slow', { phase: 'Verify', label: 'second look' })]"""
    lab.workspace.commit(a="a")
    run_id = lab.start(script=script(body, description=f"`|{HOSTILE}"), args=HOSTILE)
    until((lab.workspace.path / "began").exists)
    stored = lab.status(run_id)

    with browser.opened(stored.ui_url) as (page, asked):
        for bar in ("Verify: second look", HOSTILE):
            page.get_by_text(bar).last.wait_for()
        shown = details(page)
        each = f"${stored.usage.cost_usd / 2:.4f}"
        assert text_of(shown).startswith("running: 2 units (1 merged, 1 blocked), 1 of 2 calls, 0 failed, ")
        assert f"0 failed, ${stored.usage.cost_usd:.4f} " in text_of(shown)
        assert rows_of(shown, "Call") == [["2", "second look", each]]
        assert rows_of(shown, "Unit") == [[HOSTILE, "blocked", HOSTILE], ["src/done.py", "merged", ""]]
        assert rows_of(shown, "Phase") == [
            [HOSTILE, "1 of 1", "0", "0", "0", each],
            ["Verify", "0 of 1", "1", "0", "0", each],
        ]
        assert f"test: '¦{HOSTILE}" in text_of(shown)
        nothing_was_interpreted(page, asked)

        def heartbeat():
            page.reload()
            page.get_by_role("tab", name="Pending Activities").click()
            page.get_by_text("Activity ID", exact=True).wait_for()
            return page.get_by_text("Heartbeat Details").count() and json.loads(json_in(page, '"doing"'))

        progress = until(heartbeat)
        assert (progress["doing"], progress["tool"], progress["input"]) == ("tool", "Bash", command)
        assert re.fullmatch(r"[\d.]+s|\dm \d+s", progress["for"])
        assert progress["cost_usd"] == pytest.approx(stored.usage.cost_usd / 2)
        activity_id = (
            page.get_by_text("Activity ID", exact=True).locator("xpath=following-sibling::p").inner_text().strip()
        )

        for wrong, why in (({"id": 2}, "Give the activity id of a call"), ({"call": 1}, "Call 1 has ended.")):
            send_and_reload(page, "signal", "skip", wrong)
            assert re.search(f"Ignored the signal skip .*{why}", text_of(details(page)))
        nothing_was_interpreted(page, asked)
        send(page, "signal", "skip", {"call": activity_id})
    ended = lab.wait(run_id)
    assert (ended.result, ended.calls.skipped) == ([None], 1)


def test_ended_calls_show_their_prompts_tools_and_transcripts_and_bad_news_is_red(lab):
    tools = turns(use("Read", file_path="a"), use("Bash", command="echo broke; exit 3"), say(f"Done. {HOSTILE}"))
    lab.model.answer = lambda request: fail(400, HOSTILE) if request.prompt == "bad" else tools(request)
    prompt = f"Begin. {'lorem ipsum ' * 2200}The end. {HOSTILE}"
    body = """
        await agent(args, { label: 'long one' })
        await agent('bad', { label: 'rejected one' })
        const worktree = perdure.worktree({ key: 'a' })
        await perdure.exec('echo b > a', { worktree, label: 'good command' })
        await perdure.merge(worktree, { check: 'false', label: 'refused one' })
        null.oops"""
    lab.workspace.commit(a="the text of a")
    path = lab.workspace.write("broken.js", script(body))
    summary = lab.run(file=path, args=prompt, allow_exec=True)

    with browser.opened(summary.ui_url, height=2400) as (page, asked):

        def bar(label):
            return page.locator("svg g[role=button]", has_text=label)

        def is_red(label):
            return bar(label).locator("line").last.evaluate("line => getComputedStyle(line).stroke") == RED

        labels = "long one", "rejected one", "good command", "refused one"
        assert [*map(is_red, labels)] == [False, True, False, True]
        failure = json_in(page, "RunFailed")
        assert ("broken.js:8:" in failure, "stackTrace" in failure) == (True, False)

        bar("long one").get_by_text("long one").click(force=True)
        assert prompt in json_in(page, '"run_key"')
        result = json.loads(json_in(page, '"tools"'))
        assert result["tools"] == ["Read a -> ok", "Bash echo broke; exit 3 -> failed: Exit code 3 broke"]
        assert result["transcript"] == f"perdure show {summary.run_id} 1 --full"
        page.get_by_role("button", name="Close", exact=True).click()
        bar("rejected one").get_by_text("rejected one").click(force=True)
        assert f"invalid_request_error: {HOSTILE}" in json_in(page, "provider_rejected")

        shown = text_of(details(page))
        assert re.match(r"failed: .* \S*broken\.js:8:\d+: TypeError: .* null\.oops \^", shown)
        assert HOSTILE in shown
        nothing_was_interpreted(page, asked)

        page.goto(result["transcript_url"])
        transcript = page.inner_text("body")
        assert all(words in transcript for words in (prompt, "the text of a", "Exit code 3", f"Done. {HOSTILE}"))
        assert page.locator("img").count() == 0


def test_a_waiting_run_says_what_to_send_and_why_an_answer_is_refused(lab):
    detail = f"Three files changed.\n\n```\n# {HOSTILE}\n---\n<script>alert(1)</script>"
    body = """
        return await parallel([
            () => perdure.ask('Go on?', { detail: args, schema: { type: 'boolean' } }),
            () => perdure.ask('How many?', { schema: { type: 'integer' }, default: 3 }),
        ])"""
    waiting = lab.wait(run_id := lab.start(body, args=detail))

    with browser.opened(waiting.ui_url) as (page, asked):
        shown = text_of(details(page))
        assert shown.startswith("waiting: ")
        assert f"Go on? Three files changed. ''' # {HOSTILE} --- <script>alert(1)</script> To answer" in shown
        assert 'where VALUE fits {"type": "integer"}. The default is 3.' in shown
        nothing_was_interpreted(page, asked)

        for wrong, why in (({"value": 1}, 'Say which question, with "question"'), ({"question": 1, "value": 1}, "fit")):
            dialog = send(page, "update", "answer", wrong)
            expect(dialog).to_contain_text(why)
            assert not re.search(r"--question|\.py", dialog.inner_text())
            dialog.get_by_role("button", name="Cancel").last.click()
        yes = json.loads(re.search(r"send the update answer with (\{.*?\}) for yes", shown)[1])
        for answer in (yes, {"question": 2, "value": 7}):
            send_and_reload(page, "update", "answer", answer)
    assert lab.wait(run_id).result == [True, 7]


def test_the_filter_for_running_runs_leaves_out_the_executions_that_rolled_over(lab):
    lab.home.config_file.write_text("history_events = 50")
    lab.model.answer = lambda request: lab.model.hold(request) if request.prompt == "held" else say("ok")
    run_id = lab.start("for (let i = 0; i < 20; i++) await agent(`${i}`); await agent('held')")
    until(lambda: "held" in lab.model.prompts)

    def statuses(condition):
        page.goto(f"{listing}?query={quote(f'WorkflowId = {run_id!r} AND {condition}')}")
        rows = page.get_by_test_id("workflows-summary-configurable-table-row")
        rows.first.wait_for()
        return [text_of(each) for each in rows.get_by_test_id("workflow-status").all()]

    with browser.opened(listing := lab.status(run_id).ui_url.rpartition("/")[0]) as (page, _):
        until(lambda: statuses('PerdureStatus = "running"') == ["Running"], 30)
        page.get_by_role("link", name=run_id).first.click()
        assert re.search(r"0 failed, \$[\d.]+, projected \$[\d.]+", text_of(details(page)))
        earlier = statuses('PerdureStatus = "continued"')
        assert (len(earlier) > 1, set(earlier)) == (True, {"Continued as New"})
        page.get_by_role("link", name=run_id).first.click()
        assert text_of(details(page)).startswith("continued: The run has gone on in a later execution.")
