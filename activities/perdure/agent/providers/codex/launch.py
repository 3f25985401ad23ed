"""How Codex is started: in a home of its own, with none of its tools, and with the user's key or login."""

import asyncio
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from codex_cli_bin import bundled_codex_path  # type: ignore[import-untyped]

from perdure.agent.provider import ProviderError, Request
from perdure.agent.providers.program_session import web_tool_names
from perdure.common.text import one_line
from perdure.common.values import JsonObject
from perdure.workspace.sandbox.process import basic_variables, run_process

KEY_REMEDY = "Export OPENAI_API_KEY, or sign in with `codex login`."
_KEY_VARIABLE = "PERDURE_CODEX_KEY"
_FEATURES_OFF = (
    *("shell_tool", "unified_exec", "shell_snapshot", "view_image", "image_generation", "sleep_tool", "goals"),
    *("code_mode", "code_mode_only", "code_mode_host", "multi_agent", "multi_agent_v2", "browser_use", "computer_use"),
    *("apps", "plugins", "remote_plugin", "tool_suggest", "hooks", "memories", "skill_search"),
    *("workspace_dependencies", "api_key_model_discovery", "daemon_auto_start", "unbounded_connection_retries"),
    "enable_request_compression",
)
_SETTINGS: JsonObject = {
    **{f"features.{name}": False for name in _FEATURES_OFF},
    "agents.enabled": False,
    "tools.update_plan.enabled": False,
    "tools.experimental_request_user_input.enabled": False,
    "skills.bundled.enabled": False,
    "skills.include_instructions": False,
    "include_environment_context": False,
    "include_permissions_instructions": False,
    "include_collaboration_mode_instructions": False,
    "project_doc_max_bytes": 0,
    "project_root_markers": [],
    "analytics.enabled": False,
    "feedback.enabled": False,
    "check_for_update_on_startup": False,
    "cli_auth_credentials_store": "ephemeral",
    "tool_output_token_limit": 1_000_000,
    # The retries of its built-in provider cannot be changed. The name keeps OpenAI's compaction and web tool.
    "model_provider": "perdure",
    "model_providers.perdure.name": "OpenAI",
    "model_providers.perdure.request_max_retries": 0,
    "model_providers.perdure.stream_max_retries": 0,
}
_NO_TOOLS: JsonObject = {
    "tool_mode": None,
    "multi_agent_version": None,
    "apply_patch_tool_type": None,
    "shell_type": "disabled",
    "experimental_supported_tools": [],
    "supports_search_tool": False,
}
"""Overrides for a model's catalogue entry, which would turn these tools on whatever the settings say."""


@dataclass(frozen=True)
class Credentials:
    secret: str = field(repr=False)
    account: str | None = None
    """The account id of a ChatGPT login. In that case, the secret is the login's access token."""


def credentials(environment: Mapping[str, str]) -> Credentials:
    """Returns the user's key or login. A login is never renewed here, which would use up the user's refresh token."""
    if key := environment.get("CODEX_API_KEY") or environment.get("OPENAI_API_KEY"):
        return Credentials(key)
    try:
        login = json.loads((Path(environment.get("CODEX_HOME") or Path.home() / ".codex") / "auth.json").read_text())
        if key := login.get("OPENAI_API_KEY"):
            return Credentials(key)
        return Credentials(login["tokens"]["access_token"], login["tokens"]["account_id"])
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        raise ProviderError("credentials", f"There is no key for Codex. {KEY_REMEDY}") from None


class Catalogue:
    """The models that are built into the program."""

    def __init__(self) -> None:
        self._entries: list[JsonObject] = []
        self._reading = asyncio.Lock()

    async def entries(self) -> list[JsonObject]:
        async with self._reading:
            if not self._entries:
                with TemporaryDirectory() as home:
                    argv = [str(bundled_codex_path()), "debug", "models", "--bundled"]
                    env = {"HOME": home, "CODEX_HOME": home}
                    done = await run_process(argv, cwd=Path(home), env=env, timeout=60, keep=2**26)
                if done.exit_code:
                    said = one_line(done.stderr, 300)
                    raise ProviderError("rejected", f"Codex does not run here. Install perdure[codex] again. {said}")
                self._entries = sorted(json.loads(done.stdout)["models"], key=lambda entry: entry["priority"])
            return self._entries


def efforts_of(entry: JsonObject) -> tuple[str, ...]:
    """Returns a model's reasoning levels, except `ultra`, which hands work to Codex's own subagents."""
    return tuple(level["effort"] for level in entry["supported_reasoning_levels"] if level["effort"] != "ultra")


def command(request: Request, home: Path, entry: JsonObject, signed: Credentials, url: str | None) -> list[str]:
    """Returns the command that starts Codex, and writes the model catalogue that the command names."""
    (catalogue := home / "catalogue.json").write_text(json.dumps({"models": [entry | _NO_TOOLS]}))
    web = web_tool_names(request)
    provider: JsonObject = {"requires_openai_auth": True} if signed.account else {"env_key": _KEY_VARIABLE}
    provider["stream_idle_timeout_ms"] = int(request.stall_seconds * 1000)
    if url:
        provider["base_url"] = url
    settings = {
        **_SETTINGS,
        **{f"model_providers.perdure.{name}": value for name, value in provider.items()},
        "model_catalog_json": str(catalogue),
        "web_search": "disabled" if "WebSearch" not in web else "live" if "WebFetch" in web else "cached",
    }
    overrides = (f"--config={name}={json.dumps(value, ensure_ascii=False)}" for name, value in settings.items())
    return [str(bundled_codex_path()), *overrides, "app-server"]


def variables(home: Path, signed: Credentials) -> dict[str, str]:
    key = {} if signed.account else {_KEY_VARIABLE: signed.secret}
    return basic_variables() | key | {"HOME": str(home), "CODEX_HOME": str(home)}
