"""The Temporal UI, in a real browser."""

import pytest

from support import browser
from support.lab import cached_only, script, until
from support.model import say, use

pytestmark = pytest.mark.skipif(not (browser.PROGRAM or browser.IS_REQUIRED), reason="Chromium is not installed")

MARKDOWN = "`|![x](/planted) **b** <img src=/planted>"


@pytest.mark.ci_only
@cached_only
def test_the_temporal_ui_shows_a_live_runs_phases_labels_and_progress(lab):
    waiting = use("Bash", command="touch began; sleep 600", timeout=600_000)
    lab.model.answer = lambda request: waiting if request.prompt == "slow" else say("ok")
    body = """
        await agent('quick', { phase: 'Find', label: 'first look' })
        await agent('quick', { phase: args.hostile, label: args.hostile })
        await agent('slow', { phase: 'Verify', label: 'second look' })"""
    run_id = lab.start(script=script(body, description=f"Looks twice {MARKDOWN}"), args={"hostile": MARKDOWN})
    until((lab.workspace.path / "began").exists)

    with browser.opened(lab.status(run_id).ui_url) as (page, asked):
        for bar in ("Find: first look", "Verify: second look", MARKDOWN):
            page.get_by_text(bar).last.wait_for()
        page.get_by_role("tab", name="Pending Activities").click()
        for progress in ('"turn": 1', '"tool": "Bash"', '"output_tokens": 10'):
            page.get_by_text(progress).wait_for()
        page.get_by_role("tab", name="Event History").click()
        page.get_by_text("![x](/planted)").last.wait_for()
        page.get_by_role("tab", name="User Metadata").click()
        details = page.locator("iframe").last.content_frame
        details.locator("table").wait_for()
        rows = [
            [" ".join(cell.split()) for cell in row.split("\t")[:3]] for row in details.locator("tr").all_inner_texts()
        ]
        assert rows == [
            ["Phase", "Ended", "Running"],
            ["Find", "1 of 1", "0"],
            ["'¦![x](/planted) **b** <img src=/planted>", "1 of 1", "0"],
            ["Verify", "0 of 1", "1"],
        ]
        assert all(words in details.locator("body").inner_text() for words in ("Looks twice", '"hostile"'))
        assert not [url for url in asked if url.endswith("/planted")]
