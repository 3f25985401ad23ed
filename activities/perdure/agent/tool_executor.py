"""Executes a reply's tool calls, and records each one so that a call that can write is never repeated."""

import asyncio
from dataclasses import dataclass
from itertools import groupby

from perdure.agent.conversation import Conversation
from perdure.agent.output import OUTPUT_TOOL, StructuredOutput
from perdure.agent.prompts import prompt
from perdure.agent.toolbox import Toolbox
from perdure.common.text import suggestion
from perdure.common.values import JsonObject
from perdure.model.entries import ToolResult, ToolStarted
from perdure.store.record import CallRecord
from perdure.tools.tool import ToolContext, ToolError

_READS_AT_ONCE = 8


@dataclass(frozen=True)
class ToolExecutor:
    toolbox: Toolbox
    context: ToolContext
    output: StructuredOutput | None
    record: CallRecord

    async def use_all(self, calls: list[JsonObject], conversation: Conversation) -> None:
        """Runs the calls that have no result yet. Adjacent reads run concurrently; results are recorded in order."""
        waiting = [self.toolbox.unwrapped(call) for call in calls if call["id"] not in conversation.results]
        for writes, alike in groupby(waiting, self._writes):
            group, size = list(alike), 1 if writes else _READS_AT_ONCE
            for batch in (group[at : at + size] for at in range(0, len(group), size)):
                uses = [self._use(call, was_cut_off=conversation.started.get(call["id"], False)) for call in batch]
                results = await asyncio.gather(*uses) if len(uses) > 1 else [await uses[0]]
                for result in results:
                    self.record.add(result)
                conversation.catch_up()
                if writes:
                    await self.record.flush()

    def _writes(self, call: JsonObject) -> bool:
        return (tool := self.toolbox.tools.get(call["name"])) is not None and tool.writes

    async def _use(self, call: JsonObject, *, was_cut_off: bool) -> ToolResult:
        use_id, name = call["id"], call["name"]
        if self.output and name == OUTPUT_TOOL:
            return await _deliver(use_id, self.output, call["input"])
        if (tool := self.toolbox.tools.get(name)) is None:
            offered = [*self.toolbox.tools, *([OUTPUT_TOOL] if self.output else [])]
            return _error(use_id, f"There is no tool {name!r}. {suggestion(name, offered)}")
        if call["input"] is None:
            return _error(use_id, "The input was not a JSON object.")
        if was_cut_off:
            return _error(use_id, prompt("unknown_outcome"))
        if tool.writes:
            await self.record.begin(ToolStarted(use_id, name, writes=True))
        else:
            self.record.add(ToolStarted(use_id, name, writes=False))
        try:
            return ToolResult(use_id, await tool.use(self.context, call["input"]))
        except ToolError as error:
            return _error(use_id, str(error) or "It failed.")


def _error(use_id: str, text: str) -> ToolResult:
    return ToolResult(use_id, text, is_error=True)


async def _deliver(use_id: str, output: StructuredOutput, given: JsonObject | None) -> ToolResult:
    value, faults = (None, "it is not a JSON object") if given is None else await asyncio.to_thread(output.read, given)
    if faults:
        return ToolResult(use_id, prompt("bad_output").format(faults=faults), is_error=True, miss=True, faults=faults)
    return ToolResult(use_id, "Delivered.", output=value)
