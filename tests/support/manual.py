"""The manual's code samples, so that tests run what users read."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def samples(page):
    return re.findall(r"^```[a-z]+\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


def sample(page, number):
    """Write both out in the call: that is how a test finds the samples that no test runs."""
    return samples(page)[number]


def documented_event_types():
    table = (ROOT / "docs/watching.md").read_text().partition("| `type` |")[2].partition("\n\n")[0]
    return {name for row in table.splitlines()[2:] for name in re.findall(r"`(\w+)`", row.split("|")[1])}
