"""The plan: everything that a run depends on, resolved once at its start and recorded. It never holds a secret."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from perdure.common.values import Json, JsonObject
from perdure.model.options import Effort, Options
from perdure.model.project import DenyRule, Hook, Plugin, ScopedInstructions
from perdure.model.providers import RecordedProvider, unrecorded_providers
from perdure.script.parsed import Reference, Script


def shell_variables(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: environment[name] for name in ("PATH", "VIRTUAL_ENV", "CONDA_PREFIX") if name in environment}


def branch_name(words: str) -> str:
    """Returns a branch name that git accepts, made from any text. A schedule's run ids contain colons, for example."""
    return "perdure/" + (re.sub(r"[^A-Za-z0-9_-]+", "-", words)[:200].strip("-") or "run")


@dataclass(frozen=True)
class AgentType:
    name: str
    instructions: str = ""
    tools: tuple[str, ...] | None = None
    """The tools that the agent may use, or None for all of them."""
    disallowed_tools: tuple[str, ...] = ()
    read_only: bool = False
    model: str | None = None
    effort: Effort | None = None
    max_turns: int | None = None
    isolated: bool = False
    fault: str | None = None
    """The reason why the agent type's file cannot be used, if there is one."""
    path: str | None = None
    """The agent file. It is recorded only if the run honours the project's settings."""
    hooks: tuple[Hook, ...] = ()


@dataclass(frozen=True)
class Skill:
    description: str
    instructions: str
    folder: str
    takes_any_prefix: bool = True
    """Whether `plugin:name` finds it whatever the plugin. That is so only if the run ignores the project's plugins."""


@dataclass(frozen=True)
class McpTool:
    """A tool as its MCP server listed it when the run began."""

    name: str
    """The name that agents call it by: mcp__server__tool."""
    server: str
    own_name: str
    description: str
    input_schema: JsonObject
    is_read_only: bool


@dataclass(frozen=True)
class Checkout:
    root: str
    base_commit: str | None
    """The commit that worktrees start from, or None in a repository with no commits."""
    has_uncommitted_changes: bool = False
    filters: dict[str, tuple[str, ...]] | None = None
    """Digests of the commands of each git filter, which may hold secrets. Version 0.1 recorded none."""


@dataclass(frozen=True)
class Child:
    reference: Reference
    script: Script


class PlanFlag(StrEnum):
    """A change in replayed behaviour. New runs get every flag, and a run that began without one never gets it."""

    CONFIRM_ANSWERS = "confirm_answers"
    """An answer is acknowledged only once the script has received it."""
    CANCEL_FIRST = "cancel_first"
    """Cancellations do not wait behind calls that have no room to start."""
    UNITS = "units"
    """Scripts have units, threads, diffs and test reports, and events name a call's unit and problem."""
    DELIVERY = "delivery"
    """Scripts have trusted commands, `sync`, `continueWith`, and the means to build other branches."""
    AGENT_TIMEOUTS = "agent_timeouts"
    """`agent()` takes `timeoutMs`."""
    ACTIVITIES = "activities"
    """Scripts have `perdure.activity`."""
    INSPECTION = "inspection"
    """A call's activity has its number as id and fails on bad news, and a signal that is ignored is logged.

    An execution that rolls over gives up its status attribute.
    """
    STORED_JOURNAL = "stored_journal"
    """The journal, large results and what a resume reuses stay in the store, and the workflow refers to them.

    An execution also rolls over before it has become slow to replay, and a run that yields is no longer `waiting`.
    """
    SEND_AHEAD = "send_ahead"
    """While agents end quickly, the next ones are sent to a worker before they have a slot, and wait for it there."""


@dataclass(frozen=True)
class Plan:
    run_id: str
    key: str
    """Temporal's first execution id. The store's rows are keyed by it, because run ids can be reused."""
    chain: str
    """The key of the first run in this run's chain of resumes."""
    script: Script
    options: Options
    """The options, with paths made absolute and the provider, model, dialect and branch filled in."""
    args_json: str | None = None
    script_path: str = ""
    children: tuple[Child, ...] = ()
    agent_types: dict[str, AgentType] = field(default_factory=dict)
    aliases: dict[str, str] = field(default_factory=dict)
    project_instructions: str = ""
    skills: dict[str, Skill] = field(default_factory=dict)
    has_web_tools: bool = True
    mcp_tools: tuple[McpTool, ...] = ()
    mcp_digest: str | None = None
    """A digest of the MCP servers' settings. The settings may hold secrets, so they stay in their files."""
    checkout: Checkout | None = None
    shell: dict[str, str] = field(default_factory=dict)
    """The PATH and virtual environment of the shell that started the run, and the root of the script's plugin."""
    cost_ceiling: float | None = None
    """The worker's spending limit for a run, which `unpause` cannot raise."""
    history_events: int = 6000
    """The smallest history length, in events, at which the workflow continues as new."""
    ui_url: str | None = None
    is_searchable: bool = False
    """Whether the run's namespace has perdure's search attributes."""
    warnings: tuple[str, ...] = ()
    config_commit: str | None = None
    """The commit that scripts, agent files and instructions are read from, if they do not come from the workspace."""
    schedule: str | None = None
    refusal: str | None = None
    """The reason why a scheduled run cannot begin. There is no caller to tell, so it is recorded as a failed run."""
    providers: dict[str, RecordedProvider] = field(default_factory=unrecorded_providers)
    """The providers that the script can select. They are recorded so that adding a provider changes no replay."""
    flags: tuple[PlanFlag, ...] = ()
    retired_trees: tuple[str, ...] = ()
    """The worktrees of earlier runs whose units failed or have left the branch. A resume takes fresh ones instead."""
    last_checkpoint: Json = None
    """The last checkpoint of the runs that this one resumes."""
    continuations: int = 0
    """How often the runs that this one resumes have called `continueWith`."""
    deny_rules: tuple[DenyRule, ...] = ()
    hooks: tuple[Hook, ...] = ()
    protected_files: tuple[str, ...] = ()
    """The settings files and hook scripts, which agents may neither change nor create."""
    plugins: tuple[Plugin, ...] = ()
    scoped_instructions: tuple[ScopedInstructions, ...] = ()
    home_queue: str | None = None
    """The task queue of the home that admitted the run, and has its files. With the local Temporal there is none."""
    keeps_work: bool = False
    """Whether the work in the checkout of `--repo` is kept in the store."""
    has_searchable_labels: bool = False
    """Whether the run has labels, and its namespace has the search attribute for them."""
    max_cpu_seconds: float | None = None
    """The most CPU time that a rebuild may have to repeat."""
    max_result_bytes: int | None = None
    """The most bytes of large results that a rebuild may have to read."""
    reuse_carries_over: bool = False
    """Whether a resume keeps the earlier results when it calls `continueWith`, until it has caught up with them."""
