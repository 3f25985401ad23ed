"""Saves a run's script where its name finds it."""

import re
from pathlib import Path

from perdure.common.errors import Refused
from perdure.run.plan import Plan
from perdure.script.find import project_folders


def save_script(plan: Plan, *, user: bool, force: bool) -> Path:
    workspace = Path(plan.options.workspace)
    if not (user or workspace.is_dir()):
        raise Refused(f"The run's workspace, {workspace}, is not here. Save it for yourself, with --user.")
    name = re.sub(r"[^\w-]+", "-", plan.script.meta.name)[:60].strip("-") or "workflow"
    path = (Path.home() if user else project_folders(workspace)[-1]) / ".claude" / "workflows" / f"{name}.js"
    source = plan.script.source.encode()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.is_file() and path.read_bytes() == source:
            return path
        if force:
            path.unlink(missing_ok=True)  # and not write through a link that an agent has left
        with path.open("xb") as file:
            file.write(source)
    except FileExistsError as error:
        raise Refused(f"{error.filename} exists, and differs. Move it, or replace it with --force.") from None
    except OSError as error:
        raise Refused(f"Cannot write {path}: {error.strerror}. Check the folder.") from None
    return path
