"""Turns what a script passed to `agent()` into a task, or into the reason why it cannot run."""

from collections.abc import Callable
from typing import cast

from perdure.common.text import byte_size, size_in_words, suggestion, well_formed
from perdure.common.values import MAX_VALUE_BYTES, Json, JsonObject, digest, parse_value
from perdure.model.calls import AgentTask, CallFailed
from perdure.model.options import EFFORTS, MAX_WAIT_SECONDS, Effort
from perdure.model.plan import AgentType, Plan
from perdure.model.providers import (
    CLAUDE,
    DEFAULT_PROVIDER,
    INCOMPLETE_SELECTION,
    level_fault,
    model_id,
    provider_fault,
)

AGENT_OPTIONS = (
    *("label", "title", "phase", "schema", "outputSchema", "model", "effort", "provider", "reasoningLevel"),
    *("agentType", "isolation", "worktree", "thread", "disallowedTools", "stallMs", "timeoutMs"),
)
_MAX_FAULTS_SHOWN = 3


def agent_task(
    request: JsonObject, plan: Plan, warn: Callable[[str], None], *, is_bb: bool, plugin: str | None
) -> AgentTask:
    """Returns the task for an `agent()` request. Raises CallFailed if the request is invalid."""
    if byte_size(request["prompt"]) > MAX_VALUE_BYTES:
        limit = size_in_words(MAX_VALUE_BYTES)
        raise CallFailed("prompt_limit", f"The prompt is larger than the limit of {limit}. Have the agent read a file.")
    if not request["prompt"].strip() or request["prompt"] == "[object Object]":
        warn("agent() was given no prompt. Its first argument should be text.")
    options = parsed(request["options"], "invalid_option", "An option")
    if is_bb and (names := request.get("conflict")):
        raise CallFailed("invalid_option", f"The options {names} differ. Give one of them.")
    selected, agent_type = (
        _selected_provider(options, plan),
        agent_type_named(text_option(options, "agentType"), plan, plugin),
    )
    stall = options.get("stallMs")
    return AgentTask(
        prompt=request["prompt"],
        provider=selected or plan.options.provider or DEFAULT_PROVIDER,
        is_selected=selected is not None,
        is_bb=is_bb,
        model=_model(text_option(options, "model") or agent_type.model or "inherit", selected, plan, warn),
        effort=options.get("reasoningLevel") or _effort(options, warn) or agent_type.effort or plan.options.effort,
        schema=parsed(request["schema"], "invalid_schema", "The schema") if "schema" in request else None,
        agent_type=agent_type.name,
        isolated=not request.get("tree") and _is_isolated(options.get("isolation"), agent_type, plan, warn),
        disallowed_tools=_tool_names(options.get("disallowedTools", [])),
        stall_seconds=stall / 1000 if isinstance(stall, int | float) and stall > 0 else None,
        timeout_seconds=_timeout(options.get("timeoutMs"), warn),
    )


def agent_key(task: AgentTask, plan: Plan) -> str:
    """Returns a key that is equal for calls that ask the same thing.

    Resumes match calls by it, so it must never change.
    """
    kind = plan.agent_types[task.agent_type]
    definition = (kind.name, kind.instructions, kind.tools, kind.disallowed_tools, kind.read_only)
    selection = ("stub" if plan.options.stub else task.provider, task.model, task.effort)
    bounds = (task.isolated, plan.options.permissions, plan.options.network, sorted(task.disallowed_tools))
    servers = sorted({tool.server for tool in plan.mcp_tools})
    hosts = [sorted(set(plan.options.allow_host))] if plan.options.allow_host else []
    return digest(("agent", task.prompt, selection, task.schema, definition, bounds, *servers, *hosts))


def parsed(text: str, code: str, what: str) -> Json:
    try:
        return parse_value(text)
    except ValueError as error:
        raise CallFailed(code, f"{what} cannot be used: {error}.") from None


def text_option(options: JsonObject, name: str) -> str | None:
    value = options.get(name)
    if value is not None and not isinstance(value, str):
        raise CallFailed("invalid_option", f"The option {name} must be a string.")
    return value and well_formed(value)


def _selected_provider(options: JsonObject, plan: Plan) -> str | None:
    if "provider" not in options and "reasoningLevel" not in options:
        return None
    provider, model, level = (text_option(options, name) for name in ("provider", "model", "reasoningLevel"))
    if not (provider and model and level):
        raise CallFailed("invalid_option", INCOMPLETE_SELECTION)
    if fault := provider_fault(provider, plan.providers):
        raise CallFailed("unknown_provider", fault)
    if fault := level_fault(level, plan.providers[provider].levels, provider):
        raise CallFailed("invalid_option", fault)
    return provider


def _model(name: str, selected: str | None, plan: Plan, warn: Callable[[str], None]) -> str:
    model = model_id(name, plan.aliases)
    default = plan.options.provider or DEFAULT_PROVIDER
    family = plan.providers[selected or default].family
    lacks_model = family != CLAUDE and model.startswith("claude-")
    if selected and (lacks_model or (name == "inherit" and family != plan.providers[default].family)):
        raise CallFailed("invalid_option", f"{selected} has no model {name!r}. See: perdure providers {selected}")
    if lacks_model:
        warn(f"{default} has no model {name!r}, so the run's is used. To choose one, set [aliases] in config.toml.")
    elif name != "inherit":
        return model
    return plan.options.model or ""


def find_agent_type(name: str, plan: Plan, plugin: str | None) -> AgentType | None:
    """Returns the agent type that a name means in a script of the given plugin."""
    types = plan.agent_types
    if not plan.options.honours_project:
        return types.get(name) or types.get(name.rpartition(":")[2])

    def of_plugin(owner: str, rest: str) -> AgentType | None:
        if f"{owner}:{rest}" in types:
            return types[f"{owner}:{rest}"]
        below = [kind for full, kind in types.items() if full.startswith(f"{owner}:") and full.endswith(f":{rest}")]
        return below[0] if len(below) == 1 else None  # the subfolders can be left out if that leaves no doubt

    owner, colon, rest = name.partition(":")
    if name in types and (colon or types[name].path is None):  # a plugin cannot replace a built-in type
        return types[name]
    found = [of_plugin(owner, rest) if colon else None, of_plugin(plugin, name) if plugin else None, types.get(name)]
    found += [of_plugin(each.name, name) for each in plan.plugins if each.is_direct and not colon]
    return next(filter(None, found), None)


def agent_type_named(name: str | None, plan: Plan, plugin: str | None = None) -> AgentType:
    name = "general-purpose" if name is None else name
    found = find_agent_type(name, plan, plugin)
    if found is None:
        sound = [kind.name for kind in plan.agent_types.values() if not kind.fault]
        is_of_plugin = ":" in name and plan.options.honours_project
        remedy = "Give its plugin's folder to --plugin-dir." if is_of_plugin else "Add yours in .claude/agents."
        message = f"There is no agentType {name[:200]!r}. {suggestion(name, sound)} {remedy}"
        # A file that cannot be parsed is listed under its file name, which may differ from the name inside it.
        faults = [kind.fault for kind in plan.agent_types.values() if kind.fault][:_MAX_FAULTS_SHOWN]
        unusable = ["It may be in a file that cannot be used:", *faults] if faults else []
        raise CallFailed("unknown_agent_type", "\n".join([message, *unusable]))
    if found.fault:
        raise CallFailed("unknown_agent_type", found.fault)
    return found


def _effort(options: JsonObject, warn: Callable[[str], None]) -> Effort | None:
    effort = options.get("effort")
    if effort is None or effort in EFFORTS:
        return cast(Effort | None, effort)
    warn(f"The effort {effort!r:.40} is ignored. Use one of {', '.join(EFFORTS)}.")
    return None


def _timeout(milliseconds: Json, warn: Callable[[str], None]) -> float | None:
    if type(milliseconds) in (int, float) and milliseconds > 0:
        return float(min(milliseconds / 1000, MAX_WAIT_SECONDS))
    if milliseconds:
        warn(f"The timeoutMs {milliseconds!r:.40} is ignored. Give a positive number of milliseconds.")
    return None


def _is_isolated(isolation: Json, agent_type: AgentType, plan: Plan, warn: Callable[[str], None]) -> bool:
    if isolation == "remote":
        raise CallFailed("invalid_option", "isolation: 'remote' is not available. Use 'worktree'.")
    if isolation and isolation not in ("worktree", "none"):
        warn(f"The isolation {isolation!r:.40} is ignored. The only kind is 'worktree'.")
    if not (isolation == "worktree" or (isolation is None and agent_type.isolated)):
        return False
    check_checkout(plan, warn)
    return True


def check_checkout(plan: Plan, warn: Callable[[str], None]) -> None:
    """Raises CallFailed if the workspace cannot have worktrees, and warns of uncommitted changes."""
    if plan.checkout is None:
        raise CallFailed(
            "no_repository", f"A worktree needs a git repository. Run git init in {plan.options.workspace}."
        )
    if plan.checkout.base_commit is None:
        raise CallFailed("no_repository", f"A worktree needs a commit to start from. Make one in {plan.checkout.root}.")
    if plan.checkout.has_uncommitted_changes:
        warn("The checkout has uncommitted changes, which worktrees will not see.")


def _tool_names(names: Json) -> tuple[str, ...]:
    if not isinstance(names, list) or not all(isinstance(name, str) and name for name in names):
        raise CallFailed("invalid_option", "The option disallowedTools must be an array of names, such as ['Bash'].")
    return tuple(names)
