"""Read shows no carriage returns, so a model sends none. These put them back."""

import re


def is_all_crlf(data: bytes) -> bool:
    return 0 < data.count(b"\r\n") == data.count(b"\n")


def with_crlf(data: bytes) -> bytes:
    return data.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")


def replaced(data: bytes, old: bytes, new: bytes) -> tuple[bytes, int]:
    """With how often. In a file that has both kinds of line end, new lines end as the one that they go into."""
    if b"\r\n" not in data or (b"\r" in old and not is_all_crlf(data)):
        return data.replace(old, new), data.count(old)

    def fitting(found: re.Match[bytes]) -> bytes:
        if b"\n" not in new:
            return new
        end = data.find(b"\n", found.start())
        return with_crlf(new) if data.endswith(b"\r", 0, end if end >= 0 else data.rfind(b"\n")) else new

    return re.subn(rb"\r?\n".join(map(re.escape, re.split(rb"\r?\n", old))), fitting, data)
