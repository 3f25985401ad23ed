"""The turn loop. Every step is decided by the transcript, so a fresh start and a recovery are the same code."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import msgspec

from perdure.agent.conversation import CUT_SHORT, Conversation, is_whole_summary, text_of, tool_calls
from perdure.agent.lost_commands import lost_commands
from perdure.agent.models import traits_of
from perdure.agent.output import OUTPUT_TOOL
from perdure.agent.preamble import Preamble
from perdure.agent.prompts import prompt
from perdure.agent.provider import Request
from perdure.agent.requester import Requester, TooLong
from perdure.agent.tool_executor import ToolExecutor
from perdure.common.text import byte_size
from perdure.common.values import Json
from perdure.model.calls import AgentTask, CallFailed
from perdure.model.entries import Compaction, Entry, ModelReply, Note
from perdure.settings.providers import PROVIDERS
from perdure.store.record import CallRecord

REQUEST_OVERHEAD_TOKENS = 1000
"""The tokens that the API adds to a request, such as its own instructions about tools."""
_STALL_SECONDS = 300.0
_FULL_FRACTION = 0.8
_SUMMARY_TOKENS = 16_000
_SHORTEST_RECORD = 2000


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
        thread: Sequence[Entry] = (),
    ) -> None:
        self._allowance, self._record, self._requester, self._executor = allowance, record, requester, executor
        self._compacts = not PROVIDERS[task.provider].is_program
        self._conversation = Conversation(record.entries, thread)
        self._lost_commands = lost_commands([*thread, *record.entries])
        self._traits = traits_of(task.model)
        reply_tokens, stall = self._traits.reply_tokens(task.effort), task.stall_seconds or _STALL_SECONDS
        self._request = Request(task.model, task.effort, preamble.system, preamble.tools, [], reply_tokens, stall)

    async def run(self) -> Json:
        while True:
            if (reply := self._conversation.open_reply) and (answer := await self._follow_up(reply)):
                return answer.value
            self._check_allowance()
            await self._take_turn()

    async def _follow_up(self, reply: ModelReply) -> Answer | None:
        stop, calls = reply.stop_reason, tool_calls(reply)
        if stop == "refusal":
            raise CallFailed("refusal", f"The model refused. {reply.stop_detail or text_of(reply)[:300]}".strip())
        if stop == "tool_use" and calls:
            await self._executor.use_all(calls, self._conversation)
            outputs = (result.output for result in self._conversation.results.values())
            return next((Answer(output) for output in outputs if output is not msgspec.UNSET), None)
        if stop == "pause_turn":
            return None
        if calls or stop == "schema_enforcement_failed":
            self._tell(prompt("cut_tool"), miss=stop == "schema_enforcement_failed")
        elif stop in CUT_SHORT:
            self._tell(prompt("cut_text"))
        elif stop not in ("end_turn", "stop_sequence", "tool_use"):
            raise CallFailed(
                "unknown_stop", f"The model stopped for a reason that is new to perdure: {stop!r}. Upgrade it."
            )
        elif self._executor.output:
            self._tell(prompt("no_output"), miss=True)
        else:
            return Answer(self._conversation.carried_text + text_of(reply))
        return None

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
        room = _FULL_FRACTION * self._traits.context_tokens
        can_compact = self._compacts and conversation.can_compact
        if can_compact and (conversation.is_overfull or conversation.likely_input_tokens > room):
            await self._compact()
        self._tell_of_lost_commands()
        try:
            needed = min(2 * conversation.wasted_tokens, self._traits.max_tokens)
            longest = max(self._request.max_tokens, needed)
            request = replace(self._request, messages=conversation.messages, max_tokens=longest, needed_tokens=needed)
            await self._requester.send(request, conversation.most_input_tokens + REQUEST_OVERHEAD_TOKENS, ModelReply)
        except TooLong as error:
            if not can_compact:
                raise CallFailed("provider_rejected", f"The prompt does not fit the model: {error}") from None
            await self._compact()
        conversation.catch_up()

    async def _compact(self) -> None:
        """Replaces the conversation with a summary, using a separate request that is shortened until it fits."""
        length = 2 * self._traits.context_tokens
        while length >= _SHORTEST_RECORD:
            text = self._conversation.as_text(length)
            messages = [{"role": "user", "content": [{"type": "text", "text": text}]}]
            tokens = min(_SUMMARY_TOKENS, self._request.max_tokens)
            request = replace(
                self._request,
                system=prompt("compact"),
                tools=[],
                messages=messages,
                max_tokens=tokens,
                needed_tokens=tokens,
            )
            try:
                entry = await self._requester.send(request, byte_size(text) + REQUEST_OVERHEAD_TOKENS, Compaction)
            except TooLong:
                length = min(length, len(text)) // 2
                continue
            if not is_whole_summary(entry):
                break
            return self._conversation.catch_up()
        raise CallFailed("compaction_failed", "The conversation no longer fits the model, which gave no summary of it.")

    def _tell_of_lost_commands(self) -> None:
        reply = self._conversation.open_reply
        is_mid_reply = reply.stop_reason == "pause_turn" if reply else bool(self._conversation.carried_text)
        if self._lost_commands and not is_mid_reply:
            self._tell(prompt("background_gone").format(ids=", ".join(self._lost_commands)))
            self._lost_commands = []

    def _tell(self, text: str, *, miss: bool = False) -> None:
        self._record.add(Note(text, miss))
        self._conversation.catch_up()
