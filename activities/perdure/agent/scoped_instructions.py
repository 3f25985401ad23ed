"""Gives an agent the instructions for a part of the project when it first reads or changes a file there."""

import os
from dataclasses import replace
from functools import partial
from pathlib import Path

from perdure.agent.toolbox import Toolbox
from perdure.common.values import JsonObject
from perdure.model.entries import Compaction, ToolResult, last_index_of
from perdure.model.plan import Plan
from perdure.model.project import ScopedInstructions
from perdure.store.record import CallRecord
from perdure.tools.globs import Globs
from perdure.tools.tool import Content, Tool, ToolContext
from perdure.workspace.sandbox.bounds import Bounds

_FILE_TOOLS = ("Read", "Edit", "Write")


def with_scoped_instructions(toolbox: Toolbox, plan: Plan, record: CallRecord) -> Toolbox:
    if not plan.scoped_instructions:
        return toolbox
    teller = _Teller(plan, record)
    wrapped = {
        name: replace(tool, action=partial(teller.use, tool))
        for name in _FILE_TOOLS
        if (tool := toolbox.tools.get(name))
    }
    return replace(toolbox, tools=toolbox.tools | wrapped)


class _Teller:
    def __init__(self, plan: Plan, record: CallRecord) -> None:
        self._plan, self._record = plan, record
        self._told: set[tuple[int, str]] = set()
        """The files that have been given, each with the place of the last compaction, after which it is given again."""

    async def use(self, tool: Tool, context: ToolContext, given: JsonObject) -> Content:
        content, bounds = await tool.action(context, given), context.shell.bounds
        file = bounds.resolve(given["file_path"])
        due = [
            each for each in self._plan.scoped_instructions if self._covers(each, file, bounds) and self._is_new(each)
        ]
        if not due:
            return content
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        return [*blocks, *({"type": "text", "text": each.text} for each in due)]

    def _covers(self, instructions: ScopedInstructions, file: Path, bounds: Bounds) -> bool:
        # A worktree is not at the checkout's path on every platform.
        base = Path(os.path.normpath(bounds.cwd / os.path.relpath(instructions.base, self._plan.options.workspace)))
        if not file.is_relative_to(base):
            return False
        try:
            return not instructions.globs or bool(Globs(",".join(instructions.globs), bounds, base).select([str(file)]))
        except (ValueError, TimeoutError):  # the tool has done its work, so an unusable glob must not fail it
            return True

    def _is_new(self, instructions: ScopedInstructions) -> bool:
        since = last_index_of(Compaction, self._record.entries)
        if (since, instructions.path) in self._told:
            return False
        self._told.add((since, instructions.path))
        block = {"type": "text", "text": instructions.text}
        results = (entry.content for entry in self._record.entries[since:] if isinstance(entry, ToolResult))
        return not any(block in content for content in results if isinstance(content, list))
