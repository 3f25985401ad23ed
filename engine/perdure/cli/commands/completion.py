"""The command that prints a shell completion script."""

import click
from click.shell_completion import get_completion_class

from perdure.cli.command import command
from perdure.cli.render.terminal import show_json


@command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str, as_json: bool) -> None:
    """Print a completion script for bash, zsh or fish.

    The script completes commands, flags, run ids and workflow names. For bash, add this line to ~/.bashrc:

    \b
      eval "$(perdure completion bash)"
    """
    kind = get_completion_class(shell)
    assert kind is not None
    script = kind(click.get_current_context().find_root().command, {}, "perdure", "_PERDURE_COMPLETE").source()
    if as_json:
        show_json({"script": script})
    else:
        click.echo(script)
