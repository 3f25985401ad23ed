"""Gives a run that names no spending limit the one in config.toml."""

import re
from dataclasses import replace

from perdure.model.plan import Plan
from perdure.planning.checks import providers_of
from perdure.settings.providers import PROVIDERS


def with_default_ceiling(plan: Plan, default: float | None) -> Plan:
    """Call it only if the request names no limit. Any that the plan has is then its worker's, which still holds."""
    own = plan.options.max_cost
    if default is None or plan.options.stub or (own is not None and own <= default):
        return plan
    if why := why_no_ceiling(plan):
        warning = f"max_cost = {default:g} in config.toml does not apply to this run, because {why}."
        return replace(plan, warnings=(*plan.warnings, warning))
    return replace(plan, options=replace(plan.options, max_cost=default))


def why_no_ceiling(plan: Plan) -> str | None:
    """Returns why a spending limit could make the run's calls fail, as far as that shows before they are made."""
    scripts = plan.script, *(child.script for child in plan.children)
    named = [name for script in scripts for name in providers_of(script, plan.options) if name in PROVIDERS]
    named += [name for name in re.findall(r'"provider":\s*"([^"]*)"', plan.args_json or "") if name in PROVIDERS]
    if program := next((name for name in named if PROVIDERS[name].is_program), None):
        return f"the provider {program} sizes its own requests"
    if any(each.provider is None for script in scripts for each in script.selections):
        return "its script computes a provider, which may be one that sizes its own requests"
    return None
