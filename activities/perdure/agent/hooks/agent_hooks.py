"""Runs one agent's hooks around its tool calls, and records what they decide."""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

import msgspec

from perdure.agent.hooks.launch import Launcher
from perdure.agent.hooks.matching import is_met, is_named
from perdure.agent.hooks.replies import in_words, reply_of
from perdure.agent.hooks.shapes import FILE_TOOLS, tool_input, tool_response
from perdure.common.text import one_line
from perdure.common.threads import in_thread
from perdure.common.values import JsonObject
from perdure.model.entries import (
    Entry,
    HookReply,
    HooksFinished,
    HooksStarted,
    ModelReply,
    Resumed,
    ToolResult,
    ToolReturned,
)
from perdure.model.project import Hook, HookEvent
from perdure.store.record import CallRecord
from perdure.workspace.sandbox.shell import Shell


@dataclass(frozen=True)
class AgentHooks:
    hooks: Sequence[Hook]
    shell: Shell
    record: CallRecord
    launcher: Launcher
    common_input: JsonObject
    first_warnings: dict[tuple[str, str], str]
    """Each hook's first failure and message in the run. Equal warnings are shown once, so later ones repeat these."""

    def cover(self, name: str, event: HookEvent | None = None) -> bool:
        return any(event in (None, hook.event) and is_named(name, hook.matcher) for hook in self.hooks)

    @property
    def stop(self) -> str | None:
        """Why a hook has stopped the agent. A resume lets it go on."""
        own = takewhile(lambda entry: not isinstance(entry, Resumed), self._this_turn())
        replies = (reply for entry in own if isinstance(entry, HooksFinished) for reply in entry.replies)
        return next((f"The {reply.hook} stopped the agent: {reply.stop}" for reply in replies if reply.stop), None)

    def has_seen(self, use_id: str) -> bool:
        return any(isinstance(entry, HooksFinished) and entry.id == use_id for entry in self._this_turn())

    def returned(self, use_id: str) -> ToolReturned | None:
        return next((each for each in self._this_turn() if isinstance(each, ToolReturned) and each.id == use_id), None)

    async def before(self, use_id: str, name: str, given: JsonObject) -> Sequence[HookReply]:
        return await self._replies("PreToolUse", use_id, name, tool_input(name, given, self.shell.bounds), {})

    async def after(self, returned: ToolReturned, name: str, given: JsonObject) -> Sequence[HookReply]:
        given = tool_input(name, given, self.shell.bounds)
        more = {"tool_response": tool_response(name, given, returned.content), "duration_ms": returned.milliseconds}
        return await self._replies("PostToolUse", returned.id, name, given, more)

    def _this_turn(self) -> Iterator[Entry]:
        return takewhile(lambda entry: not isinstance(entry, ModelReply), reversed(self.record.entries))

    async def _replies(
        self, event: HookEvent, use_id: str, name: str, given: JsonObject, more: JsonObject
    ) -> Sequence[HookReply]:
        """Returns the recorded replies, or runs the hooks. Those that a crash cut off run again."""
        for entry in self._this_turn():
            if isinstance(entry, HooksFinished) and (entry.id, entry.event) == (use_id, event):
                return entry.replies
        if not (due := await in_thread(self._due, event, name, given)):
            return ()
        await self.record.begin(HooksStarted(use_id, event, writes=True))
        call = {"hook_event_name": event, "tool_name": name, "tool_input": given, "tool_use_id": use_id}
        replies = await asyncio.gather(*(self._run(hook, self.common_input | call | more) for hook in due))
        warnings = [warning for reply in replies for warning in self._warnings(reply)]
        self.record.add(HooksFinished(use_id, event, tuple(replies), tuple(warnings)))
        return replies

    def _due(self, event: HookEvent, name: str, given: JsonObject) -> list[Hook]:
        """Returns the hooks that match a call. Of those that would do the same, only the first is kept."""
        bounds, distinct = self.shell.bounds, dict[object, Hook]()
        for hook in self.hooks:
            folder = self.launcher.as_seen(Path(hook.folder), bounds)
            if hook.event == event and is_named(name, hook.matcher) and is_met(hook, name, given, bounds, folder):
                distinct.setdefault((hook.command, hook.args, hook.plugin_root, hook.folder), hook)
        return list(distinct.values())

    async def _run(self, hook: Hook, given: JsonObject) -> HookReply:
        launch = await in_thread(self.launcher.launch, hook, self.shell.bounds)
        try:
            return reply_of(hook, await launch.run(self.shell, given))
        except (OSError, ValueError) as error:
            return HookReply(in_words(hook), fault=f"it could not be started: {error}")

    def _warnings(self, reply: HookReply) -> Iterator[str]:
        for deed, text in (("failed", reply.fault), ("said", reply.message)):
            if text:
                yield self.first_warnings.setdefault(
                    (reply.hook, deed), f"The {reply.hook} {deed}: {one_line(text, 400)}"
                )


def with_replies(name: str, result: ToolResult, replies: Sequence[HookReply]) -> ToolResult:
    """Returns the result as the model is to see it: as the hooks have rewritten it, and followed by what they said."""
    content = result.content
    if outputs := [reply.output for reply in replies if reply.output is not None]:
        kept = content[1:] if name in FILE_TOOLS and isinstance(content, list) else []
        content = [{"type": "text", "text": outputs[-1]}, *kept] if kept else outputs[-1]
    said = [f"A hook says: {text}" for reply in replies for text in (reply.objection, reply.context) if text]
    if isinstance(content, str):
        return msgspec.structs.replace(result, content="\n\n".join([content, *said]))
    return msgspec.structs.replace(result, content=[*content, *({"type": "text", "text": text} for text in said)])
