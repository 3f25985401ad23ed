import re

import click
import pytest
from click.testing import CliRunner

from perdure.cli import SECTIONS, main


def commands_under(group, path=()):
    for name, command in group.commands.items():
        yield (*path, name), command
        if isinstance(command, click.Group):
            yield from commands_under(command, (*path, name))


COMMANDS = dict(commands_under(main))


def help_of(*path):
    shown = CliRunner().invoke(main, [*path, "--help"], prog_name="perdure", terminal_width=78)  # Click's, at 80
    assert shown.exit_code == 0, shown.output
    return shown.output


def rows_under(heading, text):
    (block,) = re.findall(rf"^{heading}:\n((?:  .*\n)+)", text, re.M)
    return [tuple(line.split(maxsplit=1)) for line in block.splitlines()]


def test_every_command_is_listed_once_under_a_heading():
    listed = [row[0] for heading in SECTIONS for row in rows_under(heading, help_of())]
    assert sorted(listed) == sorted(main.commands)
    assert listed[0] == "run"


def test_a_command_cannot_be_added_without_a_heading():
    with pytest.raises(TypeError, match="no heading"):
        main.add_command(click.Command("stray"))


def test_every_summary_is_a_whole_sentence_on_one_line_of_80_columns():
    rows = {(row[0],): row[1:] for heading in SECTIONS for row in rows_under(heading, help_of())}
    rows |= {("schedule", row[0]): row[1:] for row in rows_under("Commands", help_of("schedule"))}
    assert rows == {path: (command.help.splitlines()[0],) for path, command in COMMANDS.items()}
    assert [summary for (summary,) in rows.values() if not re.fullmatch(r"[A-Z].*[^.]\.", summary)] == []


def test_every_option_of_every_command_has_a_sentence_of_help():
    unexplained = [
        (*path, option.name)
        for path, command in COMMANDS.items()
        for option in command.params
        if isinstance(option, click.Option) and not re.match(r"[A-Z].*\.", option.help or "")
    ]
    assert unexplained == []


def test_the_help_explains_run_wherever_a_command_takes_one():
    taking_one = [path for path in COMMANDS if "RUN" in help_of(*path).splitlines()[0]]
    assert ("resume",) in taking_one
    assert [path for path in [(), *taking_one] if "RUN is a run's id" not in help_of(*path)] == []
