"""draft, skill and mcp: the commands for having a model write scripts."""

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
@click.option("--workspace", metavar="DIR", default=".", help="What the agent looks at.  [default: here]")
@click.option("-o", "--output", metavar="FILE", help="Where to save it.  [default: in .claude/workflows]")
@click.option("--max-cost", type=float, metavar="USD", help="A ceiling on the cost of writing it.")
@model_options
async def draft(task: str, as_json: bool, **options: Any) -> int:
    """Have an agent write a script for TASK. It is checked, tried on sample answers and saved, and is not run."""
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
@click.option("--user", is_flag=True, help="Put it in ~/.claude/skills, for every project.")
@click.option("--to", "folder", type=click.Path(path_type=Path), metavar="DIR", help="Put it in this folder of skills.")
@click.option("--force", is_flag=True, help="Replace another version of it.")
def skill(folder: Path | None, user: bool, force: bool, as_json: bool) -> None:
    """Teach a coding agent to write scripts. It adds a skill, and the globals' types, to .claude/skills."""
    from perdure.client.skill import install_skill

    paths = [str(path) for path in install_skill(folder, user=user, force=force)]
    return show_json({"paths": paths}) if as_json else show("\n".join(f"Wrote {path}" for path in paths))


@command("mcp")
@click.option("--workspace", metavar="DIR", default=".", help="Where its runs work.  [default: here]")
@shared_options
async def mcp(as_json: bool, **flags: Any) -> None:
    """Let a coding agent hand over runs that outlive it.

    It serves MCP on standard input and output. The flags hold for every run that it starts. No tool call can grant more.
    """
    from perdure.mcp.server import serve

    await serve(await connect(), given_flags(flags))


COMMANDS = (draft, skill, mcp)
