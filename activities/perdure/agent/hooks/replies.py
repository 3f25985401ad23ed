"""Reads a hook's decision from its exit code and output."""

import re
from typing import Literal

import msgspec

from perdure.agent.hooks.shapes import output_in
from perdure.common.text import one_line, well_formed, without_middle
from perdure.common.values import Json, JsonObject, parse_json
from perdure.model.entries import HookReply
from perdure.model.project import Hook
from perdure.tools.tool import MAX_OUTPUT
from perdure.workspace.sandbox.process import Finished

_BLOCKS = 2
_MAX_TEXT = 10_000
# A script that lacks jq often goes on and exits with 0, and an interpreter that lacks its script exits with 2.
_MISSING = re.compile(r"^.*(?:: (?:command )?not found$|: can't open file |: \d+: cannot open ).*", re.M)
_DENIAL = re.compile(r'"(permissionDecision|decision)"\s*:\s*"(deny|ask|block)"')


class _Specific(msgspec.Struct, rename="camel"):
    permission_decision: Literal["allow", "deny", "ask", "defer"] | None = None
    permission_decision_reason: str | None = None
    updated_input: JsonObject | None = None
    additional_context: str | None = None
    updated_tool_output: Json = None
    updated_mcp_tool_output: Json = msgspec.field(default=None, name="updatedMCPToolOutput")


class _Output(msgspec.Struct, rename="camel"):
    goes_on: bool | None = msgspec.field(default=None, name="continue")
    stop_reason: str | None = None
    system_message: str | None = None
    decision: Literal["approve", "allow", "block", "deny"] | None = None
    reason: str | None = None
    hook_specific_output: _Specific | None = None


def in_words(hook: Hook) -> str:
    return f"{hook.event} hook `{one_line(' '.join([hook.command, *(hook.args or ())]), 80)}` in {hook.source}"


def reply_of(hook: Hook, finished: Finished) -> HookReply:
    if finished.timed_out:
        return HookReply(in_words(hook), fault=f"it was ended at its timeout of {hook.timeout:g} s")
    code, stderr = finished.exit_code, finished.stderr.strip()
    output, fault = _Output(), None
    if finished.stdout.lstrip().startswith("{"):
        try:
            output = msgspec.convert(parse_json(well_formed(finished.stdout)), _Output)
        except (ValueError, msgspec.ValidationError, RecursionError) as error:
            fault = f"its reply is not valid: {one_line(str(error), 200)}"
    elif missing := _MISSING.search(stderr):
        fault = one_line(missing[0], 300)
    elif code not in (0, _BLOCKS):
        fault = ", ".join([f"exit code {code}", *(one_line(line, 300) for line in stderr.splitlines()[-1:])])

    specific, is_before = output.hook_specific_output or _Specific(), hook.event == "PreToolUse"
    objection = None
    if is_before and specific.permission_decision not in (None, "allow"):
        objection = specific.permission_decision_reason or output.system_message or "It gave no reason."
        if specific.permission_decision != "deny":
            objection += "\nThe call needs a person's approval, and nobody is there to give it."
    elif output.decision in ("block", "deny"):
        objection = output.reason or stderr or "It gave no reason."
    elif code == _BLOCKS:
        objection = stderr or "It gave no reason."
    elif not fault and _DENIAL.search(finished.stdout):
        fault = "its denial does not count. Print only the JSON, with permissionDecision inside hookSpecificOutput"

    new_output = None
    for response in () if is_before else (specific.updated_mcp_tool_output, specific.updated_tool_output):
        if response is not None and (new_output := output_in(response)) is None:
            fault = "the output that it gave in place of the tool's has no known shape"
    return HookReply(
        in_words(hook),
        objection=_text(objection),
        context=_text(specific.additional_context),
        input=specific.updated_input if is_before else None,
        output=None if new_output is None else _text(new_output.strip("\n"), 4 * MAX_OUTPUT) or "(no output)",
        stop=_text(output.stop_reason) or "It gave no reason." if output.goes_on is False else None,
        message=_text(output.system_message),
        fault=fault,
    )


def _text(text: str | None, most: int = _MAX_TEXT) -> str | None:
    return None if text is None else well_formed(without_middle(text, most))
