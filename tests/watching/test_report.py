"""The report, in a real browser."""

import json

import pytest

from support import browser
from support.lab import cached_only, script
from support.model import fail, say

pytestmark = pytest.mark.skipif(not (browser.PROGRAM or browser.IS_REQUIRED), reason="Chromium is not installed")

HTML = "<img src=/planted onerror=alert(1)></title></svg><script>alert(2)</script>"


@cached_only
def test_the_report_shows_html_as_text_and_loads_nothing(lab):
    lab.model.answer = lambda request: fail(400, HTML) if request.prompt == "bad" else say(HTML)
    body = f"""
        const html = {json.dumps(HTML)}
        phase(html); log(html)
        await agent('bad', {{ label: html }})
        return await agent('good', {{ label: html, model: 'claude-haiku-4-5' }})"""
    summary = lab.run(script=script(body, name=HTML, description=HTML), args=[HTML])
    assert lab.cli("report", summary.run_id, "-o", "report.html").returncode == 0

    with browser.opened(url := (lab.workspace.path / "report.html").as_uri()) as (page, asked):
        assert (asked, page.locator("img, script").count()) == ([url], 0)
        assert (page.inner_text("h1"), page.inner_text("#result")) == (f"{HTML} degraded", HTML)
        assert page.inner_text("#failures").count(HTML) == 2
        assert [page.locator(f"#timeline rect.{status}").count() for status in ("failed", "succeeded")] == [1, 1]
        cells = page.locator("#cost tbody tr", has_text="haiku").locator("td").all_inner_texts()
        assert cells[:3] + cells[5:7] == [HTML, "claude-haiku-4-5", "1", "100", "10"]
