from perdure.cli.common import command, show, show_json


@command("doctor")
async def doctor(as_json: bool) -> int:
    """Check the set-up, and say how to mend what is wrong. It sends nothing to the model."""
    from perdure.client.checkup import check_up

    findings = await check_up()
    is_well = all(finding.ok for finding in findings)
    if as_json:
        show_json({"ok": is_well, "checks": findings})
    else:
        for finding in findings:
            show(f"{'ok  ' if finding.ok else 'FAIL'}  {finding.name:9} {finding.detail}")
    return 0 if is_well else 1
