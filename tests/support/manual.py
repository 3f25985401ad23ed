"""The manual's code samples, so that tests run what users read."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def samples(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


def documented_event_types():
    table = (ROOT / "docs/watching.md").read_text().partition("| `type` |")[2].partition("\n\n")[0]
    return {name for row in table.splitlines()[2:] for name in re.findall(r"`(\w+)`", row.split("|")[1])}
