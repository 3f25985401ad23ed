"""Finds the background commands that an interruption has ended, from an agent's transcript alone."""

from collections.abc import Sequence

from perdure.agent.conversation import tool_calls
from perdure.common.values import JsonObject
from perdure.model.entries import Entry, ModelReply, Note, ToolResult, ToolStarted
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
