"""Finds what an interruption has changed for an agent, from its transcript alone."""

from collections.abc import Sequence

from perdure.agent.conversation import tool_calls
from perdure.common.values import JsonObject
from perdure.model.entries import Entry, FilesKept, ModelReply, Note, Opening, ToolResult, ToolStarted
from perdure.tools.bash import BASH, background_change
from perdure.workspace.sandbox.background import BACKGROUND_ID


def lost_commands(entries: Sequence[Entry]) -> list[str]:
    """Returns the ids of the background commands that the agent has started, and has not stopped or been told of."""
    inputs: dict[str, JsonObject] = {}
    commands: set[str] = set()
    lost: list[str] = []
    for entry in entries:
        ended: Sequence[str] = ()
        match entry:
            case ModelReply():
                inputs = {call["id"]: call.get("input") or {} for call in tool_calls(entry)}
            case ToolStarted(name=BASH.name):
                commands.add(entry.id)
            case ToolResult(content=str(said)) if entry.id in commands:
                begun, ended = background_change(inputs[entry.id], said)
                lost += begun
            case Note():
                ended = BACKGROUND_ID.findall(entry.text)
        lost = [each for each in lost if each not in ended]
    return lost


def moved_to(entries: Sequence[Entry]) -> str | None:
    """Returns the path of the run's checkout, if that is not the one that the agent was last told."""
    current = told = None
    for entry in entries:
        if isinstance(entry, FilesKept):
            current = entry.workspace
        elif isinstance(entry, Opening) or (isinstance(entry, Note) and current and current in entry.text):
            told = current
    return current if told and told != current else None
