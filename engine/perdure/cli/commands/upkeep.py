"""The maintenance commands: doctor, gc and delete."""

from typing import TYPE_CHECKING

import click

from perdure.cli.command import command, connect
from perdure.cli.render.terminal import show, show_json, tell
from perdure.common.errors import Refused
from perdure.settings.providers import PROVIDERS

if TYPE_CHECKING:
    from perdure.client.live_checkup import LiveCheckup


@command("doctor")
@click.option("--live", is_flag=True, help="Also send a few small requests to the model, which cost money.")
@click.option("--model", help="With --live, try this model in place of the default one.")
@click.option(
    "--provider",
    type=click.Choice(list(PROVIDERS)),
    help="With --live, try this provider. It must be an API, not a program such as Codex.  [default: anthropic]",
)
async def doctor(live: bool, model: str | None, provider: str | None, as_json: bool) -> int:
    """Check the setup, and say how to fix what is wrong.

    Nothing is sent to a model without --live. The exit code is 1 if a check fails.

    --live tries a tool call, a schema and a cache hit with this shell's key. Its 5 requests use at most 42,000 tokens
    of input and 3,100 of output, which is under $0.14 at $2 and $10 for a million. It states the most for your model
    before it sends anything.
    """
    from perdure.client.checkup import check_up

    if not live and (model or provider):
        raise Refused("--model and --provider choose what --live tries. Add --live, or leave them out.")
    trial = _live_checkup(provider, model) if live else None
    findings = await check_up(looks_for_key=not live)
    findings += await trial.run(tell) if trial else []
    is_well = all(finding.ok for finding in findings)
    if as_json:
        spent = {"max_cost_usd": trial.most.cost_usd, "usage": trial.usage} if trial else {}
        show_json({"ok": is_well, "checks": findings, **spent})
    else:
        for finding in findings:
            show(f"{'ok  ' if finding.ok else 'FAIL'}  {finding.name:9} {finding.detail}")
    return 0 if is_well else 1


def _live_checkup(provider: str | None, model: str | None) -> "LiveCheckup":
    from perdure.client.live_checkup import LiveCheckup
    from perdure.settings.config import load_config
    from perdure.settings.home import Home

    return LiveCheckup(load_config(Home.open()), provider, model)


@command("gc")
async def gc(as_json: bool) -> None:
    """Free the disk space of runs that have ended.

    Unmerged work is kept as git refs or in git bundles. If store_retention is set, older runs are deleted.
    """
    from perdure.settings.home import Home

    collected = await (await connect()).gc()
    if as_json:
        return show_json(collected)
    lines = [
        *(f"Removed {path}" for path in collected.removed),
        *(f"Kept {tree.ref}" for tree in collected.kept),
        *(f"Kept {path}" for path in collected.bundles),
        *(f"Deleted {run_id}" for run_id in collected.deleted),
        *collected.warnings,
    ]
    show("\n".join(lines) or "There was nothing to remove.")
    if any((checkouts := Home.open().checkouts).glob("*.bundle")):
        tell(f"The bundles in {checkouts} may be the only copy of a run's work, so they are yours to delete.")
    return None


@command("delete")
@click.argument("run")
@click.option("--chain", is_flag=True, help="Also delete the runs that it resumes, and those that resume it.")
@click.option("--force", is_flag=True, help="Delete it even if work that was never fetched or archived goes with it.")
async def delete(run: str, chain: bool, force: bool, as_json: bool) -> None:
    """Delete a run that has ended, for good.

    Its script, prompts, transcripts and results go from the store, the home and Temporal. Its branch and refs stay in
    your repository.
    """
    deleted = await (await connect()).run(run).delete(chain=chain, force=force)
    if as_json:
        return show_json(deleted)
    return show("\n".join([*(f"Deleted {run_id}" for run_id in deleted.runs), *deleted.warnings]))
