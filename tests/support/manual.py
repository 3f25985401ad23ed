"""The manual's code samples, so that tests run what users read."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def samples(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)
