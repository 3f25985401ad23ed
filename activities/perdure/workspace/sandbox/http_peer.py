"""One side of an HTTP/1.1 exchange on a stream."""

from collections.abc import Iterable

import h11

from perdure.workspace.sandbox.streams import Stream

Headers = list[tuple[bytes, bytes]]

_HOP_BY_HOP = {b"connection", b"keep-alive", b"proxy-connection", b"proxy-authorization", b"te", b"upgrade"}


class Peer:
    """The other end of a stream. `role` is the part that this end plays."""

    def __init__(self, role: type[h11.CLIENT] | type[h11.SERVER], stream: Stream) -> None:
        self.stream, self._http = stream, h11.Connection(role, max_incomplete_event_size=1 << 16)

    @property
    def awaits_response(self) -> bool:
        return self._http.our_state in (h11.IDLE, h11.SEND_RESPONSE)

    async def receive(self) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            self._http.receive_data(await self.stream.read())
        if isinstance(event, h11.ConnectionClosed):
            raise ConnectionResetError("the connection was closed")
        return event

    async def send(self, *events: h11.Event) -> None:
        await self.stream.write(b"".join(self._http.send(event) or b"" for event in events))

    async def pass_body_to(self, other: "Peer") -> None:
        while isinstance(event := await self.receive(), h11.Data):
            await other.send(event)
        await other.send(h11.EndOfMessage())

    def tunnel(self) -> Stream:
        """Returns the stream for use without HTTP, after a CONNECT has been accepted."""
        self.stream.unread = self._http.trailing_data[0]
        return self.stream


def passed_on(message: h11.Request | h11.Response, *, without: Iterable[bytes] = ()) -> Headers:
    """Returns a message's headers for the next hop, on a connection that carries no other exchange."""
    dropped = {*_HOP_BY_HOP, *without}
    if any(name == b"transfer-encoding" for name, _ in message.headers):
        dropped.add(b"content-length")  # with both, the next hop could find a second request in the body
    kept = [(name, value) for name, value in message.headers.raw_items() if name.lower() not in dropped]
    return [*kept, (b"Connection", b"close")]
