"""Restores carriage returns in text from a model, which sends none because Read shows none."""

import re


def is_all_crlf(data: bytes) -> bool:
    return 0 < data.count(b"\r\n") == data.count(b"\n")


def with_crlf(data: bytes) -> bytes:
    return data.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")


def replaced(data: bytes, old: bytes, new: bytes) -> tuple[bytes, int]:
    """Replaces `old` with `new`, and returns the result and the number of replacements.

    In a file with mixed line endings, new lines take the ending of the line that they are inserted into.
    """
    if b"\r\n" not in data or (b"\r" in old and not is_all_crlf(data)):
        return data.replace(old, new), data.count(old)

    def fitting(found: re.Match[bytes]) -> bytes:
        if b"\n" not in new:
            return new
        end = data.find(b"\n", found.start())
        return with_crlf(new) if data.endswith(b"\r", 0, end if end >= 0 else data.rfind(b"\n")) else new

    return re.subn(rb"\r?\n".join(map(re.escape, re.split(rb"\r?\n", old))), fitting, data)
