"""The maintenance commands: doctor and gc."""

from perdure.cli.command import command, connect
from perdure.cli.render.terminal import show, show_json, tell


@command("doctor")
async def doctor(as_json: bool) -> int:
    """Check the setup, and say how to fix what is wrong.

    Nothing is sent to a model. The exit code is 1 if a check fails.
    """
    from perdure.client.checkup import check_up

    findings = await check_up()
    is_well = all(finding.ok for finding in findings)
    if as_json:
        show_json({"ok": is_well, "checks": findings})
    else:
        for finding in findings:
            show(f"{'ok  ' if finding.ok else 'FAIL'}  {finding.name:9} {finding.detail}")
    return 0 if is_well else 1


@command("gc")
async def gc(as_json: bool) -> None:
    """Free the disk space of runs that have ended.

    Unmerged work is kept as git refs or in git bundles.
    """
    from perdure.settings.home import Home

    collected = await (await connect()).gc()
    if as_json:
        return show_json(collected)
    lines = [
        *(f"Removed {path}" for path in collected.removed),
        *(f"Kept {tree.ref}" for tree in collected.kept),
        *(f"Kept {path}" for path in collected.bundles),
        *collected.warnings,
    ]
    show("\n".join(lines) or "There was nothing to remove.")
    if any((checkouts := Home.open().checkouts).glob("*.bundle")):
        tell(f"The bundles in {checkouts} may be the only copy of a run's work, so they are yours to delete.")
    return None
