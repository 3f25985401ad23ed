"""Replaces an agent's conversation with a summary."""

from contextlib import suppress
from dataclasses import replace

from perdure.agent.conversation import Conversation, is_whole_summary
from perdure.agent.prompts import prompt
from perdure.agent.provider import REQUEST_OVERHEAD_TOKENS, Request
from perdure.agent.requester import Requester, Unacceptable
from perdure.common.text import byte_size
from perdure.model.entries import Compaction

_FULL_FRACTION = 0.8
_BELOW_A_STEP = 0.9
_SUMMARY_TOKENS = 16_000
_SHORTEST_RECORD = 2000


class Compactor:
    def __init__(self, conversation: Conversation, requester: Requester) -> None:
        self._conversation, self._requester = conversation, requester

    def is_due(self, request: Request) -> bool:
        """Whether the conversation nearly fills the model's context, or is about to cost more for each token."""
        conversation, context = self._conversation, self._requester.health(request.model).limits.context
        room = min(_FULL_FRACTION * context, context - request.max_tokens)
        # If the task itself takes up much of the cheaper range, a summary would be needed every few turns.
        if step := self._requester.prices.next_step(request.model, 2 * conversation.starting_tokens):
            room = min(room, _BELOW_A_STEP * step)
        return conversation.likely_input_tokens > room

    async def compact(self, request: Request, *, fits: bool) -> bool:
        """Returns whether the model gave a summary. `fits` is false if `request` is known to be too long."""
        tokens = min(_SUMMARY_TOKENS, request.max_tokens)
        request = replace(request, max_tokens=tokens, needed_tokens=tokens)
        try:
            return (fits and await self._in_place(request)) or await self._from_record(request)
        finally:
            self._conversation.catch_up()

    async def _in_place(self, request: Request) -> bool:
        """Asks for the summary at the end of the conversation, most of which is then read from the cache."""
        *earlier, last = request.messages
        room = self._requester.health(request.model).limits.context - request.max_tokens
        if last["role"] == "user" and self._conversation.likely_input_tokens < room:
            ask = prompt("compact_in_place")
            messages = [*earlier, {**last, "content": [*last["content"], {"type": "text", "text": ask}]}]
            with suppress(Unacceptable):
                tokens = self._conversation.most_input_tokens + len(ask)
                return await self._summarise(
                    replace(request, messages=messages, cache="read"), tokens, can_shorten=True
                )
        return False

    async def _from_record(self, request: Request) -> bool:
        """Sends the conversation as plain text, which is shortened until the model takes it."""
        length = 2 * self._requester.health(request.model).limits.context
        while True:
            text = self._conversation.as_text(length)
            messages = [{"role": "user", "content": [{"type": "text", "text": text}]}]
            alone = replace(request, system=prompt("compact"), tools=[], messages=messages, cache="none")
            can_shorten = (length := min(length, len(text)) // 2) >= _SHORTEST_RECORD
            try:
                return await self._summarise(alone, byte_size(text), can_shorten=can_shorten)
            except Unacceptable:
                if not can_shorten:
                    return False

    async def _summarise(self, request: Request, input_tokens: int, *, can_shorten: bool) -> bool:
        tokens = input_tokens + REQUEST_OVERHEAD_TOKENS
        return is_whole_summary(await self._requester.send(request, tokens, Compaction, can_shorten=can_shorten))
