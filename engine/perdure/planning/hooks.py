"""Records a project's hooks in a plan, and names those that will not run."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Annotated

import msgspec
import regex

from perdure.agent.hooks.matching import CONDITION, is_named
from perdure.common.errors import Refused
from perdure.common.text import one_line
from perdure.model.plan import Plan
from perdure.model.project import HOOK_EVENTS, Hook, HookEvent
from perdure.planning.hook_files import Section, hook_sections
from perdure.planning.project import Project
from perdure.tools.names import OUTPUT_TOOL

_REMEDY = "Fix it, or run without hooks: --project-settings permissions"
_MOST_NAMED = 3


class _Handler(msgspec.Struct):
    type: str = "command"
    command: str = ""
    args: tuple[str, ...] | None = None
    condition: str | None = msgspec.field(default=None, name="if")
    timeout: Annotated[float, msgspec.Meta(gt=0, le=1e9)] | None = None
    shell: str | None = None
    is_async: bool = msgspec.field(default=False, name="async")
    rewakes: bool = msgspec.field(default=False, name="asyncRewake")

    @property
    def unsupported_kind(self) -> str | None:
        if self.type != "command":
            return self.type
        if self.is_async or self.rewakes:
            return "async"
        return self.shell if self.shell not in (None, "bash") and self.args is None else None


class _Group(msgspec.Struct):
    hooks: list[_Handler]
    matcher: str | None = None


def with_hooks(plan: Plan, project: Project) -> Plan:
    """Returns the plan with its hooks, or with a warning of them. Raises Refused."""
    if project.level == "none" or not (sections := _switched_on(hook_sections(plan, project), project)):
        return plan
    if project.level != "all":
        remedy = "--project-settings all runs the commands among them for PreToolUse and PostToolUse."
        return replace(plan, warnings=(*plan.warnings, f"The hooks in {_sources(sections)} will not run. {remedy}"))
    owned: dict[str | None, tuple[Hook, ...]] = {}
    left_out: dict[str, None] = {}
    for section in sections:
        hooks, kinds = _read(section)
        owned[section.agent_type] = (*owned.get(section.agent_type, ()), *hooks)
        left_out |= dict.fromkeys(kinds)
    left_out |= dict.fromkeys(_unreachable([hook for hooks in owned.values() for hook in hooks], plan))
    warnings = [f"These kinds of hook will not run: {one_line(', '.join(left_out), 600)}."] if left_out else []
    return replace(
        plan,
        hooks=owned.get(None, ()),
        agent_types={name: replace(kind, hooks=owned.get(kind.name, ())) for name, kind in plan.agent_types.items()},
        warnings=(*plan.warnings, *warnings),
    )


def _switched_on(sections: Sequence[Section], project: Project) -> list[Section]:
    """Applies `disableAllHooks`. A project cannot switch off the user's own hooks, which may be what restrains it."""
    switches = [file for file in project.settings if "disableAllHooks" in file.values]
    if not (switches and switches[-1].values["disableAllHooks"] is True):
        return list(sections)
    users = [
        str(file.path)
        for file in project.settings
        if file.scope == "user" and file.values.get("disableAllHooks") is not True
    ]
    return [section for section in sections if section.source in users]


def _sources(sections: Sequence[Section]) -> str:
    names = list(dict.fromkeys(section.source for section in sections))
    return ", ".join(names[:_MOST_NAMED]) + (f" and {len(names) - _MOST_NAMED} more" if names[_MOST_NAMED:] else "")


def _read(section: Section) -> tuple[list[Hook], list[str]]:
    """Returns the hooks that will run, and the kinds of those that will not."""
    if section.fault:
        raise Refused(f"{section.fault} {_REMEDY}")
    if not isinstance(section.events, dict):
        raise Refused(f"In {section.source}, hooks is not an object with a list for each event. {_REMEDY}")
    hooks = []
    kinds = [str(name) for name, value in section.events.items() if value and not isinstance(value, str | bool)]
    kinds = [name for name in kinds if name not in HOOK_EVENTS]
    for event in HOOK_EVENTS:
        try:
            for group in msgspec.convert(section.events.get(event) or [], list[_Group], strict=False):
                for handler in group.hooks:
                    if kind := handler.unsupported_kind:
                        kinds.append(f"{kind} hooks")
                    else:
                        hooks.append(_hook(section, event, (group.matcher or "").strip(), handler))
        except (msgspec.ValidationError, ValueError) as error:
            raise Refused(f"In {section.source}, hooks.{event} is not valid: {error}. {_REMEDY}") from None
    return hooks, kinds


def _hook(section: Section, event: HookEvent, matcher: str, handler: _Handler) -> Hook:
    if not handler.command.strip():
        raise ValueError("a hook has no command")
    if "\0" in "".join([handler.command, *(handler.args or ())]):
        raise ValueError("a command holds a NUL character")
    if (condition := (handler.condition or "").strip()) and not CONDITION.fullmatch(condition):
        raise ValueError(f"the if {condition[:100]!r} is not one rule, such as Bash(git *)")
    try:
        is_named("", matcher)
    except regex.error as error:
        raise ValueError(f"the matcher {matcher[:100]!r} is not a regular expression ({error})") from None
    return Hook(
        event,
        matcher,
        handler.command,
        section.source,
        section.folder,
        handler.args,
        condition or None,
        handler.timeout or Hook.timeout,
        section.plugin_root,
    )


def _unreachable(hooks: Sequence[Hook], plan: Plan) -> Iterator[str]:
    """Yields the tools that have hooks, but that perdure does not run itself."""
    if plan.has_web_tools and (plan.options.network or plan.options.permissions == "full-access"):
        for name in ("WebSearch", "WebFetch"):
            if any(is_named(name, hook.matcher) for hook in hooks):
                yield f"hooks on {name} (the API runs it)"
    if any(OUTPUT_TOOL in hook.matcher for hook in hooks):
        yield f"hooks on {OUTPUT_TOOL}"
