"""A Click group whose help lists its commands under headings."""

from collections.abc import Mapping, Sequence
from typing import Any

import click


class SectionedGroup(click.Group):
    """Takes all of its commands from `sections`, which maps each heading to the commands under it."""

    def __init__(self, name: str, *, sections: Mapping[str, Sequence[click.Command]], **settings: Any) -> None:
        super().__init__(name, commands=[each for section in sections.values() for each in section], **settings)
        self.sections = sections

    def add_command(self, cmd: click.Command, name: str | None = None) -> None:
        raise TypeError(f"{name or cmd.name} would have no heading in the help. Add it to the group's sections.")

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.commands))  # so that the summaries line up across sections
        for heading, section in self.sections.items():
            with formatter.section(heading):
                formatter.write_dl(
                    [(f"{each.name:{width}}", each.get_short_help_str(formatter.width)) for each in section]
                )
