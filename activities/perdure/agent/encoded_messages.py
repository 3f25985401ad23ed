"""Keeps the JSON of a conversation's messages from one request to the next, so that a turn encodes only what is new."""

from perdure.common.values import JsonObject, utf8_json


class EncodedMessages:
    def __init__(self) -> None:
        self._known: dict[tuple[int, int], tuple[object, bytes]] = {}
        """By the id and length of a message's list of blocks, which is kept so that no other list takes its id."""

    def of(self, messages: list[JsonObject]) -> list[bytes]:
        """A message may gain blocks or be given another list of them, but a block must never change."""
        known, self._known, encoded = self._known, {}, []
        for message in messages:
            key = id(blocks := message["content"]), len(blocks)
            self._known[key] = found = known.get(key) or (blocks, utf8_json(message))
            encoded.append(found[1])
        return encoded
