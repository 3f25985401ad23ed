"""The commands for scripts that can be run by name: workflows and save."""

from pathlib import Path

import click

from perdure.cli.command import command, connect
from perdure.cli.completion import run_argument
from perdure.cli.options import plugin_dir_option
from perdure.cli.render.terminal import show, show_json, show_table, tell
from perdure.common.text import one_line


@command("workflows")
@click.option(
    "--workspace",
    type=click.Path(exists=True, file_okay=False),
    default=".",
    help="List the workflows that are available in this folder.  [default: the current folder]",
)
@plugin_dir_option
def workflows(workspace: str, plugin_dir: tuple[str, ...], as_json: bool) -> None:
    """List the saved and bundled scripts that you can run by name.

    The list includes those of the project's enabled plugins.
    """
    from perdure.planning.plugins import workflows_in
    from perdure.settings.config import load_config
    from perdure.settings.home import Home

    found, warnings = workflows_in(Path(workspace).resolve(), plugin_dir, load_config(Home.open()).project_settings)
    for warning in warnings:
        tell(warning)
    if as_json:
        return show_json(found)
    show_table(
        [
            one_line(each.name, 80),
            each.scope + " (hidden)" * each.hidden,
            "(not valid)" if each.error else one_line(each.description, 100),
        ]
        for each in found
    )
    for each in found:
        if each.error:
            tell(each.error)
    return None


@command("save")
@run_argument
@click.option("--user", is_flag=True, help="Save the script to ~/.claude/workflows, for every project.")
@click.option("--force", is_flag=True, help="Replace a different script of the same name.")
async def save(run: str, user: bool, force: bool, as_json: bool) -> None:
    """Save a run's script, so that you can run it by name.

    The script is saved as the run recorded it, to the project's .claude/workflows.
    """
    path = await (await connect()).run(run).save(user=user, force=force)
    return show_json({"path": str(path)}) if as_json else show(f"Saved {path}")
