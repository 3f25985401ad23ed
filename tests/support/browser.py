"""The machine's own Chromium, headless."""

import os
import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

PROGRAM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
IS_REQUIRED = bool(os.environ.get("CI"))
_QUIET = ("gpu", "quic", "background-networking", "component-update", "sync")


@contextmanager
def opened(url, width=1400, height=1000):
    """Gives the page, and a list that fills with every address that it asks for."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=PROGRAM, args=[f"--disable-{each}" for each in _QUIET])
        page, asked = browser.new_page(viewport={"width": width, "height": height}), []
        page.set_default_timeout(60_000)
        page.on("request", lambda request: asked.append(request.url))
        page.goto(url)
        yield page, asked
        browser.close()
