"""The command that brings a run's work out of the store."""

import click

from perdure.cli.command import command, connect
from perdure.cli.completion import run_argument
from perdure.cli.render.terminal import show, show_json, tell


@command("fetch")
@run_argument
@click.option(
    "--into",
    type=click.Path(exists=True, file_okay=False),
    default=".",
    help="Add the work to this clone.  [default: the current folder]",
)
async def fetch(run: str, into: str, as_json: bool) -> None:
    """Bring a --repo run's branch into a clone.

    It needs only the store, and the run may still be open. Unmerged and uncommitted work comes as refs. No file in the
    clone is changed.
    """
    fetched = await (await connect()).run(run).fetch(into)
    for warning in fetched.warnings:
        tell(f"warning: {warning}")
    if as_json:
        return show_json(fetched)
    lines = [f"{commit[:12]} {name}" for name, commit in (fetched.branches | fetched.refs).items()]
    return show("\n".join(lines) or "The run has no work to fetch.")
