"""Decodes server-sent events that hold JSON. The SDK's decoder costs more than all the rest of a long reply."""

from collections.abc import Iterator

from perdure.common.values import JsonObject, parse_quickly


class EventDecoder:
    def __init__(self) -> None:
        self._unended: list[bytes] = []
        self._was_return, self._name = False, b""
        self._data: list[bytes] = []

    def feed(self, chunk: bytes) -> Iterator[JsonObject]:
        """Yields each event that the chunk completes. One that holds no object is empty. Raises ValueError."""
        for line in self._lines(chunk):
            if line.startswith(b"data:"):
                self._data.append(line[5:])
            elif line.startswith(b"event:"):
                self._name = line[6:].strip()
            elif not line:
                data, name, self._data, self._name = b"\n".join(self._data).lstrip(), self._name, [], b""
                event = parse_quickly(data) if data.startswith(b"{") else {}
                if data or name:
                    yield {"type": "error", **event} if name == b"error" else event

    def _lines(self, chunk: bytes) -> list[bytes]:
        """Returns the lines that the chunk ends. A line can end with CR, LF or both."""
        if not chunk:
            return []
        was_return, self._was_return = self._was_return, chunk.endswith(b"\r")
        lines = (chunk := chunk.removeprefix(b"\n") if was_return else chunk).splitlines()
        rest = [] if not lines or chunk.endswith((b"\r", b"\n")) else [lines.pop()]
        if lines:
            lines[0], self._unended = b"".join([*self._unended, lines[0]]), []
        self._unended += rest
        return lines
