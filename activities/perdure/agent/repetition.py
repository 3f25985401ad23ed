"""Notices an agent that keeps making one failing call, gets the same output, and waits for nothing."""

import re

from perdure.common.values import Json, JsonObject, readable_json
from perdure.model.entries import Entry, ModelReply, Opening, Resumed, ToolResult, ToolStarted

TOLD_AT, STUCK_AT = 3, 6
_WAIT_SECONDS = 1.0
_SLEEP = re.compile(r"\bsleep\b")


class Repetition:
    def __init__(self) -> None:
        self.count = 0
        """How many turns in a row have made the same calls, and failed in the same way."""
        self._calls: dict[str, JsonObject] = {}
        self._began = 0.0
        self._turn: list[Json] = []
        self._turn_before: list[Json] = []

    def add(self, entry: Entry) -> None:
        match entry:
            case Opening() | Resumed():
                self.count, self._turn_before = 0, []
            case ModelReply():
                self._calls = {block["id"]: block for block in entry.content if block["type"] == "tool_use"}
                self._began, self._turn = entry.at, []
            case ToolStarted():
                self._began = entry.at
            case ToolResult() if call := self._calls.pop(entry.id, None):
                self._turn.append(
                    (call["name"], call["input"], entry.content) if self._is_futile(call, entry) else None
                )
                if not self._calls:
                    self.count = 0 if None in self._turn else 1 + self.count * (self._turn == self._turn_before)
                    self._turn_before = self._turn

    def _is_futile(self, call: JsonObject, result: ToolResult) -> bool:
        if not result.is_error or result.miss:  # a result that misses its schema has its own count of tries
            return False
        return result.at - self._began < _WAIT_SECONDS and not _SLEEP.search(readable_json(call["input"]))
