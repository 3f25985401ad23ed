"""Executes a reply's tool calls, and records each one so that a call that can write is never repeated."""

import asyncio
import time
from dataclasses import dataclass, replace
from itertools import groupby

from perdure.agent.conversation import Conversation
from perdure.agent.hooks.agent_hooks import AgentHooks, with_replies
from perdure.agent.output import StructuredOutput
from perdure.agent.prompts import prompt
from perdure.agent.spans import SPANS
from perdure.agent.toolbox import Toolbox
from perdure.common.text import suggestion
from perdure.common.values import JsonObject
from perdure.model.calls import CallFailed
from perdure.model.entries import ToolResult, ToolReturned, ToolStarted
from perdure.store.record import CallRecord
from perdure.tools.names import OUTPUT_TOOL
from perdure.tools.tool import Content, Tool, ToolContext, ToolError

_READS_AT_ONCE = 8


@dataclass(frozen=True)
class ToolExecutor:
    toolbox: Toolbox
    context: ToolContext
    output: StructuredOutput | None
    record: CallRecord
    hooks: AgentHooks | None = None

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
        if self.hooks and (stop := self.hooks.stop):
            raise CallFailed("hook_stopped", stop)

    def _writes(self, call: JsonObject) -> bool:
        """Whether the call can write, or has a hook, which can."""
        tool = self.toolbox.tools.get(call["name"])
        return tool is not None and (tool.writes or bool(self.hooks and self.hooks.cover(tool.name)))

    async def _use(self, call: JsonObject, *, was_cut_off: bool) -> ToolResult:
        with SPANS.get().tool(call) as finish:
            finish(result := await self._result_of(call, was_cut_off=was_cut_off))
            return result

    async def _result_of(self, call: JsonObject, *, was_cut_off: bool) -> ToolResult:
        use_id, name = call["id"], call["name"]
        if self.hooks and self.hooks.stop and not self.hooks.has_seen(use_id):
            return _error(use_id, "It was not run, because a hook stopped the agent.")
        if self.output and name == OUTPUT_TOOL:
            return await _deliver(use_id, self.output, call["input"])
        if (tool := self.toolbox.tools.get(name)) is None:
            offered = [*self.toolbox.tools, *([OUTPUT_TOOL] if self.output else [])]
            return _error(use_id, f"There is no tool {name!r}. {suggestion(name, offered)}")
        if call["input"] is None:
            return _error(use_id, "The input was not a JSON object.")
        if self.hooks and self.hooks.cover(name):
            return await self._use_with_hooks(self.hooks, use_id, tool, call["input"], was_cut_off=was_cut_off)
        return (
            _error(use_id, prompt("unknown_outcome")) if was_cut_off else await self._run(use_id, tool, call["input"])
        )

    async def _run(self, use_id: str, tool: Tool, given: JsonObject) -> ToolResult:
        if tool.writes:
            await self.record.begin(ToolStarted(use_id, tool.name, writes=True))
        else:
            self.record.add(ToolStarted(use_id, tool.name, writes=False))
        try:
            return ToolResult(use_id, await tool.use(self.context, given))
        except ToolError as error:
            return _error(use_id, str(error) or "It failed.")

    async def _use_with_hooks(
        self, hooks: AgentHooks, use_id: str, tool: Tool, given: JsonObject, *, was_cut_off: bool
    ) -> ToolResult:
        """Takes each step that the transcript does not hold yet: the hooks before, the tool, and the hooks after."""
        returned = hooks.returned(use_id)
        if was_cut_off and returned is None:
            return _error(use_id, prompt("unknown_outcome"))
        try:
            checked = await self._checked(tool, given)
        except ToolError as error:
            return _error(use_id, str(error))
        before = await hooks.before(use_id, tool.name, checked)
        if any(reply.objection or reply.stop for reply in before):
            return with_replies(tool.name, _error(use_id, "A hook blocked this call."), before)
        if changes := [reply.input for reply in before if reply.input is not None]:
            try:
                checked = await self._checked(tool, given := changes[-1])
            except ToolError as error:
                return _error(use_id, f"A hook changed the input to one that is not valid: {error}")
        if returned is None:
            began = time.monotonic()
            result = await self._run(use_id, tool, given)
            if result.is_error or not hooks.cover(tool.name, "PostToolUse"):
                return with_replies(tool.name, result, before)
            self.record.add(returned := ToolReturned(use_id, result.content, round(1000 * (time.monotonic() - began))))
            await self.record.flush()
        after = await hooks.after(returned, tool.name, checked)
        return with_replies(tool.name, ToolResult(use_id, returned.content), (*before, *after))

    async def _checked(self, tool: Tool, given: JsonObject) -> JsonObject:
        """Returns the input as the tool's action would get it, since that is what a hook must judge."""

        async def give_back(_context: ToolContext, checked: JsonObject) -> Content:
            return [checked]

        blocks = await replace(tool, action=give_back).use(self.context, given)
        assert isinstance(blocks, list)
        return blocks[0]


def _error(use_id: str, text: str) -> ToolResult:
    return ToolResult(use_id, text, is_error=True)


async def _deliver(use_id: str, output: StructuredOutput, given: JsonObject | None) -> ToolResult:
    value, faults = (None, "it is not a JSON object") if given is None else await asyncio.to_thread(output.read, given)
    if faults:
        return ToolResult(use_id, prompt("bad_output").format(faults=faults), is_error=True, miss=True, faults=faults)
    return ToolResult(use_id, "Delivered.", output=value)
