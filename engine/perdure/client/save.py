"""Saves a run's script in a folder where it can be found by name."""

import re
from pathlib import Path

from perdure.common.errors import Refused
from perdure.model.plan import Plan
from perdure.planning.checks import check_resumable
from perdure.script.find import project_folders


def save_script(plan: Plan, *, user: bool, force: bool) -> Path:
    check_resumable(plan)
    workspace = Path(plan.options.workspace)
    if plan.options.repo and not user:
        raise Refused("The run's checkout is removed when it ends. Save it for yourself, with --user.")
    if not (user or workspace.is_dir()):
        raise Refused(f"The run's workspace, {workspace}, is not here. Save it for yourself, with --user.")
    path = saved_path(plan.script.meta.name, claude_folder(workspace, user=user))
    return write_new(path, plan.script.source, force=force)


def claude_folder(workspace: Path, *, user: bool) -> Path:
    return (Path.home() if user else project_folders(workspace)[-1]) / ".claude"


def saved_path(name: str, folder: Path) -> Path:
    stem = re.sub(r"[^\w-]+", "-", name)[:60].strip("-") or "workflow"
    return folder / "workflows" / f"{stem}.js"


def write_new(path: Path, text: str, *, force: bool) -> Path:
    source = text.encode()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.is_file() and path.read_bytes() == source:
            return path
        if force:
            path.unlink(missing_ok=True)  # so as not to write through a link that an agent has left
        with path.open("xb") as file:
            file.write(source)
    except FileExistsError as error:
        raise Refused(
            f"{error.filename} exists, and differs. Move it, or replace it with --force.", code="already_exists"
        ) from None
    except OSError as error:
        raise Refused(f"Cannot write {path}: {error.strerror}. Check the folder.") from None
    return path
