"""Makes text from people and models safe to display, store and send."""

import difflib
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from perdure.common.errors import Refused

HIDDEN_CHARACTER = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")


def read_text(path: Path, *, max_bytes: int) -> str:
    """Returns the text of a user's file, without a byte-order mark and with plain newlines. Raises Refused."""
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)  # the size of a pipe cannot be checked in advance
    except OSError as error:
        raise Refused(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except ValueError:
        raise Refused(f"{str(path)!r} is not a file's name. Check the path.") from None
    if len(data) > max_bytes:
        raise Refused(f"{path} is larger than the limit of {size_in_words(max_bytes)}. Make it smaller.")
    try:
        return plain_newlines(data.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise Refused(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def plain_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def well_formed(text: str) -> str:
    """Replaces lone surrogates, which no API, database or terminal accepts."""
    return text if text.isascii() else _LONE_SURROGATE.sub("\ufffd", text)


def printable(text: str) -> str:
    """Escapes every character that could control a terminal."""
    return HIDDEN_CHARACTER.sub(lambda found: ascii(found[0])[1:-1], well_formed(text))


def one_line(text: str, width: int) -> str:
    line = printable(" ".join(text[: width * 4].split()))
    return line if len(line) <= width else line[: width - 1] + "…"


def within_bytes(text: str, size: int) -> str:
    """Shortens text to one line of at most `size` bytes, because Temporal's limits are in bytes."""
    return one_line(text, size).encode()[:size].decode(errors="ignore")


def without_middle(text: str, keep: int) -> str:
    if len(text) <= keep:
        return text
    return f"{text[: keep // 2]}\n[{len(text) - keep} characters left out]\n{text[-(keep // 2) :]}"


def byte_size(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="surrogatepass"))


def size_in_words(size: int) -> str:
    return f"{size >> 20} MiB" if size >= 1 << 20 else f"{size >> 10} KiB"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Sequence[str], most: int = 3) -> str:
    """Returns "a", "a and b" or "a, b, c and 4 more"."""
    *first, last = [*names[:most], *([f"{len(names) - most:,} more"] if len(names) > most else [])]
    return f"{', '.join(first)} and {last}" if first else last


def suggestion(unknown: str, known: Iterable[str]) -> str:
    """Returns a sentence that suggests similar names, or lists the first few if none is similar."""
    names = sorted(set(known))
    if near := difflib.get_close_matches(unknown[:200], names, cutoff=0.6):
        return f"Did you mean {' or '.join(map(repr, near))}?"
    return f"Known: {', '.join(names[:20])}." if names else "There are none."
