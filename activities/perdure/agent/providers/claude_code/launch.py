"""How Claude Code is started: with its own features off, and with nothing of the user's but a key or a login."""

import json
from collections.abc import Mapping
from pathlib import Path

import claude_agent_sdk

from perdure.agent.key_command import key_from
from perdure.agent.models import traits_of
from perdure.agent.provider import Request
from perdure.agent.providers.program_session import own_tools, web_tool_names
from perdure.common.values import JsonObject
from perdure.workspace.sandbox.process import basic_variables

SERVER = "perdure"
KEYS = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN")
_PROGRAM = Path(claude_agent_sdk.__file__).with_name("_bundled") / "claude"
_LONGEST_TIMER_MS = str(2**31 - 1)
_SETTINGS = {"disableAllHooks": True, "autoMemoryEnabled": False, "attribution": {"commit": "", "pr": ""}}
_SWITCHES = {
    "CLAUDE_CODE_ENTRYPOINT": "sdk-py",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "CLAUDE_CODE_DISABLE_TERMINAL_TITLE": "1",
    "CLAUDE_CODE_DISABLE_ATTACHMENTS": "1",
    "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",
    "CLAUDE_CODE_DISABLE_LEGACY_MODEL_REMAP": "1",
    "DISABLE_AUTOUPDATER": "1",
    "DISABLE_TELEMETRY": "1",
    "ENABLE_CLAUDEAI_MCP_SERVERS": "false",
    # The model sees every tool, under perdure's name for it, and every description and result whole.
    "CLAUDE_AGENT_SDK_MCP_NO_PREFIX": "1",
    "ENABLE_TOOL_SEARCH": "false",
    "CLAUDE_CODE_MAX_MCP_DESCRIPTION_LENGTH": "100000",
    "MAX_MCP_OUTPUT_TOKENS": "1000000",
    # perdure does the waiting and the retrying.
    "MCP_TOOL_TIMEOUT": _LONGEST_TIMER_MS,
    "CLAUDE_CODE_MCP_TOOL_IDLE_TIMEOUT": "0",
    "CLAUDE_CODE_SDK_MCP_TOOL_IDLE_TIMEOUT": "0",
    "CLAUDE_CODE_MAX_RETRIES": "0",
    "CLAUDE_CODE_DISABLE_NONSTREAMING_FALLBACK": "1",
    # The program is killed without warning, so its session file must be up to date.
    "CLAUDE_CODE_EAGER_FLUSH": "1",
}


def command(request: Request, system_file: Path, bookmark: JsonObject | None) -> list[str]:
    web = web_tool_names(request)
    options = {
        "input-format": "stream-json",
        "output-format": "stream-json",
        "model": request.model,
        "system-prompt-file": str(system_file),
        "tools": ",".join(web),
        "allowedTools": ",".join([f"mcp__{SERVER}", *web]),
        "permission-mode": "dontAsk",
        "mcp-config": json.dumps(
            {"mcpServers": {SERVER: {"type": "sdk", "name": SERVER}} if own_tools(request) else {}}
        ),
        "setting-sources": "",
        "settings": json.dumps(_SETTINGS),
    }
    flags = ["verbose", "include-partial-messages", "safe-mode", "strict-mcp-config", "disable-slash-commands"]
    if effort := traits_of(request.model).nearest_effort(request.effort):
        options["effort"] = effort
    if bookmark:
        options |= {"resume": bookmark["session"], "resume-session-at": bookmark["message"]}
        flags.append("allow-account-switch")
    return [str(_PROGRAM), *(f"--{flag}" for flag in flags), *(f"--{name}={value}" for name, value in options.items())]


async def variables(folder: Path, api_key_command: str | None, environment: Mapping[str, str]) -> dict[str, str]:
    given = {
        name: value
        for name, value in environment.items()
        if value and (name.startswith("ANTHROPIC_") or name in (*KEYS, "CLAUDE_CONFIG_DIR"))
    }
    if api_key_command and given.keys().isdisjoint(KEYS):
        given["ANTHROPIC_API_KEY"] = await key_from(api_key_command)
    if not given.keys().isdisjoint(KEYS):  # a login is renewed in place, so it needs the user's own directory
        given["CLAUDE_CONFIG_DIR"] = str(folder / "claude")
    return basic_variables() | given | _SWITCHES
