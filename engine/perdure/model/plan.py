"""Everything that a run depends on, resolved once at its start and recorded. It never holds a secret."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from perdure.common.values import JsonObject
from perdure.model.options import Effort, Options
from perdure.model.providers import RecordedProvider, unrecorded_providers
from perdure.script.parsed import Reference, Script


def shell_variables(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: environment[name] for name in ("PATH", "VIRTUAL_ENV", "CONDA_PREFIX") if name in environment}


def branch_name(words: str) -> str:
    """One that git accepts, whatever the words: a schedule's run ids hold colons."""
    return "perdure/" + (re.sub(r"[^A-Za-z0-9_-]+", "-", words)[:200].strip("-") or "run")


@dataclass(frozen=True)
class AgentType:
    name: str
    instructions: str = ""
    tools: tuple[str, ...] | None = None
    """None allows them all."""
    disallowed_tools: tuple[str, ...] = ()
    read_only: bool = False
    model: str | None = None
    effort: Effort | None = None
    max_turns: int | None = None
    isolated: bool = False
    fault: str | None = None
    """Why its file cannot be used."""


@dataclass(frozen=True)
class Skill:
    description: str
    instructions: str
    folder: str


@dataclass(frozen=True)
class McpTool:
    """As its server listed it when the run began."""

    name: str
    """As agents call it: mcp__server__tool."""
    server: str
    own_name: str
    description: str
    input_schema: JsonObject
    is_read_only: bool


@dataclass(frozen=True)
class Checkout:
    root: str
    base_commit: str | None
    """None in a repository with no commits."""
    has_uncommitted_changes: bool = False


@dataclass(frozen=True)
class Child:
    reference: Reference
    script: Script


class PlanFlag(StrEnum):
    """A change in what a run replays. New runs get every flag, and a run that began without one never gets it."""

    CONFIRM_ANSWERS = "confirm_answers"
    """An answer is acknowledged only once the script has been given it."""
    CANCEL_FIRST = "cancel_first"
    """Cancellations do not wait behind calls that have no room to start."""


@dataclass(frozen=True)
class Plan:
    run_id: str
    key: str
    """Temporal's first execution id. The store's rows hang on it, because run ids can be used again."""
    chain: str
    """The key of the run that this one's resumes go back to."""
    script: Script
    options: Options
    """With absolute paths, and the provider, model, dialect and branch filled in."""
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
    """Of the servers' settings, which may hold secrets and so stay in their files."""
    checkout: Checkout | None = None
    shell: dict[str, str] = field(default_factory=dict)
    """The starting shell's PATH and virtual environment."""
    cost_ceiling: float | None = None
    """The worker's, which `unpause` cannot raise."""
    history_events: int = 6000
    """The fewest events after which it continues as new."""
    ui_url: str | None = None
    is_searchable: bool = False
    """Whether its namespace has perdure's search attributes."""
    warnings: tuple[str, ...] = ()
    config_commit: str | None = None
    """Where its scripts, agent files and instructions come from, if not from the workspace."""
    schedule: str | None = None
    refusal: str | None = None
    """Why a scheduled run cannot begin. Nobody is there to be told, so it is recorded as a run that failed."""
    providers: dict[str, RecordedProvider] = field(default_factory=unrecorded_providers)
    """Those that the script can select. They are recorded, so that adding a provider changes no replay."""
    flags: tuple[PlanFlag, ...] = ()
