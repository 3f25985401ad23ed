"""The copy of a script that has no file of its own, which a person can edit before a resume."""

import re
from pathlib import Path

from perdure.model.plan import Plan
from perdure.settings.home import Home


def editable_copy(plan: Plan, home: Home) -> str:
    path = home.scripts / f"{re.sub(r'[^A-Za-z0-9_-]+', '-', plan.run_id)[:80]}-{plan.key[-6:]}.js"
    path.parent.mkdir(exist_ok=True)
    path.write_text(plan.script.source, encoding="utf-8")
    return str(path)


def has_edited_copy(plan: Plan) -> bool:
    copy = Path(plan.script_path)
    return plan.script_path != plan.script.path and copy.is_file() and copy.read_bytes() != plan.script.source.encode()
