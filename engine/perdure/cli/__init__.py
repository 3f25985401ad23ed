"""The command line. Commands import what they need when they run, so that `--help` and `validate` are quick."""

import click

from perdure.cli import doctor, following, questions, services, starting


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="perdure")
def main() -> None:
    """Runs multi-agent workflow scripts durably, on Temporal."""


for _command in (*starting.COMMANDS, *following.COMMANDS, *questions.COMMANDS, *services.COMMANDS, doctor.doctor):
    main.add_command(_command)
