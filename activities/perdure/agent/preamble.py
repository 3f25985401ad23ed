"""An agent's system prompt and tool list. They are the same for its siblings, so that they share a cache."""

import sys
from dataclasses import dataclass
from datetime import date

from perdure.agent.output import StructuredOutput
from perdure.agent.prompts import prompt
from perdure.agent.toolbox import is_read_only
from perdure.common.values import JsonObject
from perdure.model.calls import AgentTask
from perdure.model.hosts import endpoints_of
from perdure.model.plan import Plan
from perdure.workspace.sandbox.bounds import Bounds


@dataclass(frozen=True)
class Preamble:
    system: str
    tools: list[JsonObject]


def preamble_for(
    task: AgentTask, plan: Plan, bounds: Bounds, tools: list[JsonObject], output: StructuredOutput | None
) -> Preamble:
    kind, read_only = plan.agent_types[task.agent_type], is_read_only(task, plan)
    writable = ", ".join(
        dict.fromkeys([*([] if read_only else [str(bounds.cwd), *plan.options.writable]), str(bounds.temp)])
    )
    facts = [
        f"Working directory: {bounds.cwd}"
        + (" (your own copy; changes are kept on a branch)" if task.isolated else ""),
        f"Git repository: {'yes' if plan.checkout else 'no'}",
        f"Platform: {sys.platform}",
        f"Date: {date.today()}",
        f"Writable: {writable if bounds.confined else 'anywhere'}",
        *([prompt("private_home")] if bounds.confined else []),
        f"Network: {_network(bounds)}",
    ]
    parts = [prompt("system"), "\n".join(facts), plan.project_instructions, kind.instructions]
    parts.append(prompt("return_structured" if output else "return_text"))
    return Preamble("\n\n".join(filter(None, parts)), [*tools, output.definition] if output else tools)


def _network(bounds: Bounds) -> str:
    if bounds.network or not bounds.hosts:
        return "yes" if bounds.network else "no"
    return prompt("allowed_hosts").format(hosts=", ".join(map(str, sorted(endpoints_of(bounds.hosts)))))
