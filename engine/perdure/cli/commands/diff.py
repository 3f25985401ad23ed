"""The command that shows a run's changes to code."""

import os
import shlex
import sys
from typing import TYPE_CHECKING

import click

from perdure.cli.command import command, connect
from perdure.cli.completion import run_argument
from perdure.cli.render.terminal import show, show_json, tell
from perdure.common.text import counted, listed, one_line

if TYPE_CHECKING:
    from perdure.model.changes import Change, RunDiff


@command("diff")
@run_argument
@click.argument("unit", required=False)
@click.option("--stat", is_flag=True, help="List each change's files, without their patches.")
async def diff(run: str, unit: str | None, stat: bool, as_json: bool) -> int:
    """Show the changes that a run has made to code.

    UNIT is a unit's key, or the label or branch of another change. In a pipe, the output is a patch for git apply.
    """
    handle, is_patch = (await connect()).run(run), not (stat or as_json or sys.stdout.isatty())
    found = await handle.diff(unit, patches=not stat, exact=is_patch)
    is_whole = not any(each.unreadable for each in found.changes)
    if as_json:
        show_json({"run_id": handle.id, **vars(found)})
    elif not found.changes:
        tell(_why_none(handle.id, unit, (await handle.status()).has_ended))
    elif is_patch:
        is_whole &= _write_patch(handle.id, found)
    else:
        _draw(found, stat=stat)
    for warning in found.warnings:
        tell(f"warning: {warning}")
    return 0 if is_whole else 1


def _why_none(run_id: str, unit: str | None, has_ended: bool) -> str:
    if not has_ended:
        return f"{unit or run_id} has no changes yet. Work that is not merged appears when the run ends."
    if unit:
        return f"{unit} has no changes."
    return f"{run_id} has no merges, branches or kept worktrees with changes. For edits in its workspace: git diff"


def _draw(found: "RunDiff", *, stat: bool) -> None:
    from rich.text import Text

    from perdure.cli.render.changes import file_lines, heading_of, patch_lines, total_lines
    from perdure.cli.render.screen import Screen

    screen = Screen() if sys.stdout.isatty() else None
    width, lines = screen.width if screen else sys.maxsize, list[Text]()
    for change in found.changes:
        body = file_lines(change.files, width) if stat else [*patch_lines(change.patch or ""), Text()]
        lines += [heading_of(change), *body]
    lines += total_lines(found)
    screen.print(lines) if screen else show("\n".join(line.plain for line in lines))


def _write_patch(run_id: str, found: "RunDiff") -> bool:
    """Writes the changes that apply together, and names the others. Returns whether git would apply it correctly."""
    has_merged, touched = any(each.merged for each in found.changes), set[str]()
    left_out: list[Change] = []
    tangled: list[str] = []
    for change in found.changes:
        paths = {path for file in change.files for path in (file.path, file.old_path) if path}
        if change.patch is None:
            tell(f"warning: {one_line(change.label, 200)} is not in the patch. {change.unreadable}")
        elif not change.merged and (has_merged or paths & touched):
            left_out.append(change)
        else:
            gone = (file.old_path or file.path for file in change.files if file.status in ("deleted", "renamed"))
            tangled += [path for path in gone if path in touched]
            touched |= paths
            heading = (
                f"# {one_line(change.label, 200)} ({'merged' if change.merged else 'not merged'}, {change.commit})"
            )
            click.echo(f"{heading}\n".encode() + os.fsencode(change.patch), nl=False)
    one = f"perdure diff {shlex.quote(run_id)}"
    if left_out:
        name = left_out[0].ref or left_out[0].label
        tell(
            f"The patch leaves out {counted(len(left_out), 'unmerged change')}: "
            f"{listed([one_line(each.label, 200) for each in left_out])}. For the first: {one} {shlex.quote(name)}"
        )
    if tangled:
        tell(
            f"warning: git apply cannot change a file and then delete or rename it, as this patch does to "
            f"{listed(tangled)}. Apply one unit at a time: {one} UNIT"
        )
    return not tangled
