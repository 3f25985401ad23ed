"""The turn loop. Every step is decided by the transcript, so a fresh start and a recovery are the same code."""

from collections.abc import Sequence
from dataclasses import dataclass

import msgspec

from perdure.agent.compaction import Compactor
from perdure.agent.conversation import CUT_SHORT, Conversation, text_of, tool_calls
from perdure.agent.encoded_messages import EncodedMessages
from perdure.agent.interruptions import lost_commands, moved_to
from perdure.agent.limits import is_about_size
from perdure.agent.models import traits_of
from perdure.agent.preamble import Preamble
from perdure.agent.prompts import prompt
from perdure.agent.provider import REQUEST_OVERHEAD_TOKENS, ProviderError, Request
from perdure.agent.repetition import STUCK_AT, TOLD_AT
from perdure.agent.requester import ModelDown, Requester, Unacceptable
from perdure.agent.tool_executor import ToolExecutor
from perdure.agent.warm_prefixes import WORTHWHILE_BYTES
from perdure.common.text import one_line
from perdure.common.values import Json, JsonObject
from perdure.model.calls import AgentTask, CallFailed
from perdure.model.entries import Entry, ModelReply, ModelSwitched, Note, ToolResult
from perdure.settings.providers import PROVIDERS
from perdure.store.record import CallRecord
from perdure.tools.names import OUTPUT_TOOL
from perdure.views.detail import result_in_words

_STALL_SECONDS = 300.0
_SHORT_REPLY_TOKENS = 1024


@dataclass(frozen=True)
class Allowance:
    """An agent's limits on turns and on attempts at a structured result."""

    turns: int
    turn_remedy: str
    schema_tries: int


@dataclass(frozen=True)
class Answer:
    value: Json


class Agent:
    def __init__(
        self,
        task: AgentTask,
        preamble: Preamble,
        allowance: Allowance,
        record: CallRecord,
        requester: Requester,
        executor: ToolExecutor,
        thread: Sequence[Entry],
    ) -> None:
        self._task, self._preamble, self._allowance = task, preamble, allowance
        self._record, self._requester, self._executor = record, requester, executor
        self._is_program = PROVIDERS[task.provider].is_program
        self._conversation = Conversation(record.entries, thread)
        self._compactor = Compactor(self._conversation, requester)
        self._lost_commands = lost_commands([*thread, *record.entries])
        self._moved_to = moved_to(record.entries)
        self._reply_cap: int | None = None
        """A `max_tokens` found by trial, for a server that does not state its limits."""
        self._compacts_early = True
        self._encoded = EncodedMessages()
        self._has_tried_shortening = False

    async def run(self) -> Json:
        while True:
            if (reply := self._conversation.open_reply) and (answer := await self._follow_up(reply)):
                return answer.value
            self._check_allowance()
            try:
                await self._take_turn()
            except ModelDown:
                self._fall_back("outage")

    async def _follow_up(self, reply: ModelReply) -> Answer | None:
        conversation, stop, calls = self._conversation, reply.stop_reason, tool_calls(reply)
        if stop == "refusal":
            if not self._fall_back("refusal"):
                raise CallFailed("refusal", f"The model refused. {reply.stop_detail or text_of(reply)[:300]}".strip())
        elif stop == "tool_use" and calls:
            await self._executor.use_all(calls, conversation)
            for result in conversation.results.values():
                if result.output is not msgspec.UNSET:
                    return Answer(result.output)
            self._check_repetition(calls)
        elif stop == "pause_turn" and not calls:
            pass
        elif calls or stop == "schema_enforcement_failed":
            self._decline(calls, miss=stop == "schema_enforcement_failed")
        elif stop in CUT_SHORT:
            self._add(Note(prompt("cut_text")))
        elif stop not in ("end_turn", "stop_sequence", "tool_use"):
            raise CallFailed(
                "unknown_stop", f"The model stopped for a reason that is new to perdure: {stop!r}. Upgrade it."
            )
        elif self._executor.output:
            self._add(Note(prompt("no_output"), miss=True))
        elif (text := conversation.carried_text + text_of(reply)).strip() or conversation.was_reminded:
            return Answer(text)
        else:
            self._add(Note(prompt("empty"), is_reminder=True))
        return None

    def _decline(self, calls: list[JsonObject], *, miss: bool) -> None:
        """Answers the calls of a reply that was cut, so that the reply can be sent back as it came."""
        if self._is_program or not calls:  # a program has already discarded them
            self._add(Note(prompt("cut_tool"), miss))
            return
        for call in calls:
            if call["id"] not in self._conversation.results:
                self._add(ToolResult(call["id"], prompt("cut_tool"), is_error=True, miss=miss and call is calls[-1]))
        self._check_repetition(calls)

    def _check_repetition(self, calls: list[JsonObject]) -> None:
        if (count := self._conversation.repetition.count) >= STUCK_AT:
            said = one_line(result_in_words(self._conversation.results[calls[0]["id"]].content), 300)
            raise CallFailed(
                "stuck", f"The agent made the same failing call of {calls[0]['name']} {count} times: {said}"
            )
        if count == TOLD_AT:
            self._add(Note(prompt("repeating").format(count=count)))

    def _check_allowance(self) -> None:
        conversation, allowance = self._conversation, self._allowance
        if conversation.misses >= allowance.schema_tries:
            cause = conversation.last_faults or f"it did not call {OUTPUT_TOOL}"
            raise CallFailed(
                "schema_tries", f"The agent gave no valid result in {allowance.schema_tries} tries: {cause}."
            )
        if conversation.turns >= allowance.turns:
            raise CallFailed(
                "turn_limit", f"The agent reached its limit of {allowance.turns} turns. {allowance.turn_remedy}"
            )

    async def _take_turn(self) -> None:
        conversation = self._conversation
        if self._can_compact and conversation.is_overfull:
            await self._compact_or_fail()
        elif self._can_compact and self._compacts_early and self._compactor.is_due(request := self._request()):
            self._compacts_early = await self._compactor.compact(request, fits=True)
        self._tell_of_interruption()
        request, tokens = self._request(), conversation.most_input_tokens + REQUEST_OVERHEAD_TOKENS
        can_shorten, opening = self._can_compact and not self._has_tried_shortening, conversation.opening
        prefix = opening.preamble if opening.preamble_bytes >= WORTHWHILE_BYTES and not self._is_program else None
        try:
            await self._requester.send(request, tokens, ModelReply, can_shorten=can_shorten, prefix=prefix)
            self._has_tried_shortening = False
        except Unacceptable as refused:
            await self._make_acceptable(request, tokens, refused.error)
        conversation.catch_up()

    @property
    def _can_compact(self) -> bool:
        return self._conversation.can_compact and not self._is_program

    def _request(self) -> Request:
        conversation, task, model = self._conversation, self._task, self._conversation.model
        traits, longest = traits_of(model), self._requester.health(model).limits.longest_reply
        longest = min(longest, self._reply_cap or longest)
        needed = min(2 * conversation.wasted_tokens, longest)
        return Request(
            model,
            task.effort,
            self._preamble.system,
            self._preamble.tools,
            conversation.messages,
            max(needed, min(traits.reply_tokens(task.effort), longest)),
            task.stall_seconds or _STALL_SECONDS,
            needed,
            "hour" if conversation.has_long_pauses and traits.has_hour_cache else "minutes",
            self._encoded,
        )

    async def _make_acceptable(self, request: Request, input_tokens: int, error: ProviderError) -> None:
        """Makes the next request smaller, since servers word an overflow as they like. Raises if nothing can."""
        if not self._is_program:
            if self._requester.health(request.model).limits.learn(str(error), input_tokens, request.max_tokens):
                return
            if self._can_compact and error.kind == "too_long":
                await self._compact_or_fail()
                return
            if self._can_compact and not self._has_tried_shortening:
                self._has_tried_shortening = True
                if await self._compactor.compact(request, fits=False) or error.kind == "outage":
                    return
            elif is_about_size(str(error)) and request.max_tokens > _SHORT_REPLY_TOKENS:
                self._reply_cap = max(request.max_tokens // 4, _SHORT_REPLY_TOKENS)
                return
        what = "The prompt does not fit the model" if error.kind == "too_long" else "The provider rejected the request"
        raise CallFailed("provider_rejected", f"{what}: {error.in_full}")

    async def _compact_or_fail(self) -> None:
        if not await self._compactor.compact(self._request(), fits=False):
            message = "The conversation no longer fits the model, which gave no summary of it."
            raise CallFailed("compaction_failed", message)

    def _fall_back(self, cause: str) -> bool:
        if fallback := self._requester.fallback_for(self._conversation.model):
            self._add(ModelSwitched(fallback, cause))
            self._reply_cap = None
        return fallback is not None

    def _tell_of_interruption(self) -> None:
        reply = self._conversation.open_reply
        is_mid_reply = reply.stop_reason == "pause_turn" if reply else bool(self._conversation.carried_text)
        if self._lost_commands and not is_mid_reply:
            self._add(Note(prompt("background_gone").format(ids=", ".join(self._lost_commands))))
            self._lost_commands = []
        if self._moved_to and not is_mid_reply:
            self._add(Note(prompt("moved").format(workspace=self._moved_to)))
            self._moved_to = None

    def _add(self, entry: Entry) -> None:
        self._record.add(entry)
        self._conversation.catch_up()
