"""An agent's state, rebuilt from its transcript alone so that any worker can continue from it."""

import json
import math
from collections.abc import Sequence

from perdure.agent.prompts import prompt
from perdure.agent.repetition import Repetition
from perdure.common.text import without_middle
from perdure.common.values import JsonObject, readable_json
from perdure.model.calls import CallId
from perdure.model.entries import (
    Compaction,
    Entry,
    ModelOutput,
    ModelReply,
    ModelSwitched,
    Note,
    Opening,
    Resumed,
    ToolResult,
    ToolStarted,
)
from perdure.views.detail import result_in_words

CUT_SHORT = ("max_tokens", "model_context_window_exceeded")
_BYTES_IN_A_TOKEN = 3
_LONGEST_RECORDED_BLOCK = 6000
_MOST_TOKENS_IN_AN_IMAGE = 5000
_LONG_PAUSE_SECONDS = 120


class Conversation:
    def __init__(self, entries: list[Entry], thread: Sequence[Entry] = ()) -> None:
        """`thread` holds the transcripts of the earlier calls in the call's thread."""
        self.messages: list[JsonObject] = []
        self.open_reply: ModelReply | None = None
        """The last reply, unless a note or a summary has followed it."""
        self.started: dict[str, bool] = {}
        """The open reply's tool calls that have started, and whether each can write."""
        self.results: dict[str, ToolResult] = {}
        self.carried_text = ""
        """The earlier parts of an answer that was cut off."""
        self.wasted_tokens = 0
        """The length of the last reply, if it was cut off with nothing in it that can be continued."""
        self.turns = 0
        self.misses = 0
        self.last_faults: str | None = None
        """Why the last attempt at a structured result was invalid, or None if the agent delivered none."""
        self.is_overfull = False
        self.was_reminded = False
        self.has_long_pauses = False
        """Whether the model has had to wait so long for a tool, or its thread for a prompt, that a cache may expire."""
        self.model = ""
        self.repetition = Repetition()
        self.starting_tokens = 0
        """The likely size of the preamble and the task, which no compaction can remove."""
        self._replied_at = math.inf
        self._entries, self._read = entries, 0
        self._openings: list[Opening] = []
        self._counted_tokens = 0
        self._uncounted_bytes = 0
        for entry in thread:
            self._add(entry)
        self.catch_up()

    @property
    def most_input_tokens(self) -> int:
        """Returns an upper bound: the provider's last count, plus one token for every byte added since."""
        return self._counted_tokens + self._uncounted_bytes

    @property
    def likely_input_tokens(self) -> int:
        return self._counted_tokens + self._uncounted_bytes // _BYTES_IN_A_TOKEN

    @property
    def opening(self) -> Opening:
        return self._openings[-1]

    @property
    def can_compact(self) -> bool:
        return len(self.messages) > 1

    def catch_up(self) -> None:
        for entry in self._entries[self._read :]:
            self._add(entry)
        self._read = len(self._entries)

    def as_text(self, length: int) -> str:
        """Returns the conversation as plain text of about `length` characters at most, for a model to summarize."""
        lines = [
            f"[{message['role']}] {without_middle(_block_text(block), _LONGEST_RECORDED_BLOCK if turn else length)}"
            for turn, message in enumerate(self.messages)
            for block in message["content"]
            if "thinking" not in block["type"]
        ]
        return without_middle("\n\n".join(lines), length)

    def _add(self, entry: Entry) -> None:
        self.repetition.add(entry)
        if isinstance(entry, ToolResult | Opening) and entry.at - self._replied_at > _LONG_PAUSE_SECONDS:
            self.has_long_pauses = True
        match entry:
            case Opening(follows=CallId()):
                self._follow_on(entry)
            case Opening():
                self._openings, self.model = [entry], entry.model
                self._restart()
            case ModelReply():
                self._add_reply(entry)
            case ToolStarted():
                self.started[entry.id] = entry.writes
            case ToolResult():
                self.results[entry.id] = entry
                self.misses += entry.miss
                self.last_faults = entry.faults if entry.miss else self.last_faults
                failed = {"is_error": True} if entry.is_error else {}
                self._say({"type": "tool_result", "tool_use_id": entry.id, "content": entry.content, **failed})
            case Note():
                self.misses += entry.miss
                self.last_faults = None if entry.miss else self.last_faults
                self.was_reminded |= entry.is_reminder
                if self.open_reply:
                    if tool_calls(self.open_reply) and not self.results:  # the API rejects a call that has no result
                        self.messages[-1]["content"] = _sendable(self.open_reply, with_calls=False)
                    is_cut = self.open_reply.stop_reason in CUT_SHORT and not tool_calls(self.open_reply)
                    self.carried_text = self.carried_text + text_of(self.open_reply) if is_cut else ""
                self.open_reply = None
                self._say(_text_block(entry.text))
            case Compaction() if is_whole_summary(entry):
                self.carried_text = ""
                self._restart(_text_block(prompt("compacted").format(summary=text_of(entry))))
            case ModelSwitched():
                self._switch(entry)
            case Resumed():
                self.turns, self.misses, self._replied_at = 0, 0, math.inf

    def _follow_on(self, opening: Opening) -> None:
        if (self.opening.preamble, self.model) != (opening.preamble, opening.model):
            self._drop_thinking(opening)
        self._openings.append(opening)
        self.model, self.open_reply, self.carried_text, self.last_faults = opening.model, None, "", None
        self.turns, self.misses, self.was_reminded = 0, 0, False
        self._say(_text_block(opening.prompt))

    def _switch(self, entry: ModelSwitched) -> None:
        if self.open_reply and self.open_reply.stop_reason == "refusal":
            self.messages.pop()
            self.open_reply, self.turns = None, self.turns - 1
        self.model = entry.model
        self._drop_thinking(self.opening)

    def _drop_thinking(self, opening: Opening) -> None:
        """Thinking is tied to the model and the preamble that it was written for, and so is the count of tokens."""
        for message in self.messages:
            kept = [block for block in message["content"] if "thinking" not in block["type"]]
            message["content"] = kept or [_text_block("")]
        self._counted_tokens, self._uncounted_bytes = 0, opening.preamble_bytes + sum(map(_weight, self._blocks()))

    def _blocks(self) -> list[JsonObject]:
        return [block for message in self.messages for block in message["content"]]

    def _restart(self, *after_task: JsonObject) -> None:
        self.messages, self.open_reply, self.is_overfull = [], None, False
        self._counted_tokens, self._uncounted_bytes = 0, self._openings[-1].preamble_bytes
        first, *later = (_text_block(opening.prompt) for opening in self._openings)
        for block in (first, *later[-1:]):
            self._say(block)
        self.starting_tokens = self.likely_input_tokens
        for block in after_task:
            self._say(block)

    def _add_reply(self, reply: ModelReply) -> None:
        self.open_reply, self.started, self.results = reply, {}, {}
        self.turns, self._replied_at = self.turns + 1, reply.at
        self.is_overfull = reply.stop_reason == "model_context_window_exceeded"
        is_wasted = reply.stop_reason == "max_tokens" and (tool_calls(reply) or not text_of(reply).strip())
        self.wasted_tokens = reply.usage.output_tokens if is_wasted else 0
        if tool_calls(reply):
            self.carried_text = ""
        self.messages.append({"role": "assistant", "content": _sendable(reply, with_calls=True)})
        self._counted_tokens = reply.usage.total_tokens
        self._uncounted_bytes = 0

    def _say(self, block: JsonObject) -> None:
        if not self.messages or self.messages[-1]["role"] != "user":
            self.messages.append({"role": "user", "content": []})
        self.messages[-1]["content"].append(block)
        self._uncounted_bytes += _weight(block)


def text_of(reply: ModelOutput) -> str:
    """Returns a reply's text, leaving out anything before its last web search or fetch."""
    content = reply.content
    first = max((at + 1 for at, block in enumerate(content) if block["type"].endswith("_tool_result")), default=0)
    return "".join(block["text"] for block in content[first:] if block["type"] == "text")


def is_whole_summary(entry: ModelOutput) -> bool:
    return entry.stop_reason == "end_turn" and bool(text_of(entry).strip())


def tool_calls(reply: ModelOutput) -> list[JsonObject]:
    return [block for block in reply.content if block["type"] == "tool_use"]


def _weight(block: JsonObject) -> int:
    """Returns a block's size in bytes. An image has a fixed size, because its cost depends on area and not on data."""
    if block["type"] == "image":
        return _MOST_TOKENS_IN_AN_IMAGE
    return sum(map(_weight, block["content"])) if isinstance(block.get("content"), list) else len(json.dumps(block))


def _text_block(text: str) -> JsonObject:
    return {"type": "text", "text": text if text.strip() else "(nothing)"}


def _sendable(reply: ModelOutput, *, with_calls: bool) -> list[JsonObject]:
    """Drops only what the API rejects: blank text, unsigned thinking, and a web call that will get no result."""
    kept = []
    continues, answered = (
        reply.stop_reason in ("tool_use", "pause_turn"),
        {b.get("tool_use_id") for b in reply.content},
    )
    for block in reply.content:
        match block["type"]:
            case "server_tool_use" if not (continues or block["id"] in answered):
                continue
            case "text" if not block["text"].strip():
                continue
            case "thinking" if not block.get("signature"):
                continue
            case "tool_use" if not with_calls:
                continue
            case "tool_use" | "server_tool_use":
                kept.append({**block, "input": block.get("input") or {}})
            case _:
                kept.append(block)
    if not kept or "thinking" in kept[-1]["type"]:  # thinking may not be a message's last block
        kept.append(_text_block(""))
    return kept


def _block_text(block: JsonObject) -> str:
    if block["type"].endswith("tool_use"):
        return f"{block['name']}({readable_json(block['input'])})"
    return str(block.get("text") or result_in_words(block.get("content", "")))
