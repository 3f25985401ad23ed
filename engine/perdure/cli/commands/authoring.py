"""The commands that let a model write and run scripts: draft, skill and mcp. Also types, for TypeScript programs."""

import shlex
from pathlib import Path
from typing import Any

import click

from perdure.cli.command import command, connect
from perdure.cli.options import given_flags, model_options, shared_options
from perdure.cli.render.terminal import show, show_error, show_json, tell
from perdure.common.text import counted, one_line
from perdure.common.values import readable_json

_FLAGS_FOR = {"network": "--network", "exec": "--allow-exec"}


@command("draft")
@click.argument("task")
@click.option(
    "--workspace", metavar="DIR", default=".", help="Have the agent look at this folder.  [default: the current folder]"
)
@click.option("-o", "--output", metavar="FILE", help="Save the script to this file.  [default: in .claude/workflows]")
@click.option("--max-cost", type=float, metavar="USD", help="Set a spending limit, in dollars, for writing the script.")
@model_options
async def draft(task: str, as_json: bool, **options: Any) -> int:
    """Have an agent write a script for a task.

    TASK says in words what the script should do. The script is validated, tried on sample answers and saved. It is not
    run with real agents.
    """
    from perdure.client import DraftFailed

    try:
        made = await (await connect()).draft(task, **options)
    except DraftFailed as failure:
        show_error("draft_failed", failure, as_json=as_json)
        return 1
    phases = ", ".join(f"{title} {count:,}" for title, count in made.calls_by_phase.items())
    args = [] if made.example_args is None else ["--args", readable_json(made.example_args)]
    place = [] if options["workspace"] == "." else ["--workspace", options["workspace"]]
    to_run = shlex.join(["perdure", "run", made.path, *place, *args, *(_FLAGS_FOR[need] for need in made.needs)])
    tell(
        f"{one_line(made.name, 60)}: {one_line(made.description, 200)}\n"
        f"With sample answers it makes {counted(made.calls, 'call')}: {phases}. Real lists are longer, and make more.\n"
        f"Writing it cost ${made.cost_usd:.2f}. It has not been run. Read it, and then: {to_run}"
    )
    if as_json:
        show_json(made)
    else:
        show(made.path)
    return 0


@command("skill")
@click.option("--user", is_flag=True, help="Install the skill in ~/.claude/skills, for every project.")
@click.option(
    "--to", "folder", type=click.Path(path_type=Path), metavar="DIR", help="Install the skill in this folder of skills."
)
@click.option("--force", is_flag=True, help="Replace a different version of the skill.")
def skill(folder: Path | None, user: bool, force: bool, as_json: bool) -> None:
    """Install a skill that teaches a coding agent to write scripts.

    The skill and the type declarations of a script's globals are written to the project's .claude/skills.
    """
    from perdure.client.skill import install_skill

    paths = [str(path) for path in install_skill(folder, user=user, force=force)]
    return show_json({"paths": paths}) if as_json else show("\n".join(f"Wrote {path}" for path in paths))


@command("types")
def types(as_json: bool) -> None:
    """Print TypeScript types for a run's input, summary and signals.

    They are for programs that start runs with Temporal's TypeScript SDK. Save them with: perdure types > perdure.ts
    """
    from perdure.client.typescript import declarations

    return show_json({"typescript": declarations()}) if as_json else show(declarations().rstrip())


@command("mcp")
@click.option(
    "--workspace",
    metavar="DIR",
    default=".",
    help="Have the server's runs work in this folder.  [default: the current folder]",
)
@shared_options
async def mcp(as_json: bool, **flags: Any) -> None:
    """Run an MCP server through which a coding agent can start runs.

    The server uses standard input and output, and its runs continue after it exits. The flags apply to every run that
    it starts, and no tool call can grant more than they do.
    """
    from perdure.mcp.server import serve

    await serve(await connect(), given_flags(flags))
