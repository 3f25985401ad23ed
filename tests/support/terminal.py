"""Runs a command on a real terminal."""

import os
import pty
import re
import termios
from contextlib import suppress
from dataclasses import dataclass

from rich.cells import cell_len

_OWN_CODES = re.compile(r"\x1b\[[0-9;?]*[mAKhl]")
_ERASED_LINE = "\x1b[2K"


@dataclass(frozen=True)
class Shown:
    raw: str
    code: int
    columns: int
    piped: str | None
    """What went to the stream that was not the terminal."""

    @property
    def text(self):
        """What follows the live progress, without colours."""
        return _OWN_CODES.sub("", self.raw.rpartition(_ERASED_LINE)[2]).replace("\r\n", "\n")

    @property
    def lines(self):
        return self.text.removesuffix("\n").split("\n")

    def last_screen(self, rows=24):
        """The lines that are still visible above the next prompt."""
        visible, room = [], rows - 1
        for line in reversed(self.lines):
            if (room := room - max(-(-cell_len(line) // self.columns), 1)) >= 0:
                visible.insert(0, line)
        return "\n".join(visible)


def at_terminal(lab, *arguments, columns=80, streams=("stdout", "stderr"), env=None):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, columns))
    process = lab.spawn(*arguments, env={"TERM": "xterm", **(env or {})}, **dict.fromkeys(streams, theirs))
    os.close(theirs)
    raw = b""
    with suppress(OSError):  # Linux reports the end as an error
        while chunk := os.read(ours, 65536):
            raw += chunk
    os.close(ours)
    stdout, stderr = process.communicate()
    return Shown(raw.decode(), process.returncode, columns, stdout if stderr is None else stderr)
