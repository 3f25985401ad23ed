"""The command line. Commands import what they need when they run, so that `--help` and `validate` are quick."""

import atexit
import gc
import os
import sys
from contextlib import suppress

import click

from perdure.cli.commands import (
    authoring,
    completion,
    inspect,
    providers,
    questions,
    run,
    saved,
    schedules,
    services,
    status,
    steering,
    upkeep,
)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="perdure")
def main() -> None:
    """Runs multi-agent workflow scripts durably, on Temporal."""


for _module in (run, status, steering, inspect, questions, saved, schedules, authoring, services, upkeep):
    for _command in _module.COMMANDS:
        main.add_command(_command)
main.add_command(providers.providers)
main.add_command(completion.completion)


def launch() -> None:
    """Collecting garbage during imports, and taking them apart at exit, would be a third of a short command's time."""
    gc.set_threshold(200_000)
    try:
        main()
    except SystemExit as ending:
        if not isinstance(ending.code, int | None):
            raise
        atexit._run_exitfuncs()
        with suppress(OSError):
            sys.stdout.flush()
        os._exit(ending.code or 0)
