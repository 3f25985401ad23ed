"""Finds a plan's skills by name, and the rules that deny them."""

import re
from collections.abc import Mapping

from perdure.model.plan import Plan, Skill
from perdure.model.project import DenyRule
from perdure.model.rules import matches


def find_skill(name: str, skills: Mapping[str, Skill]) -> Skill | None:
    """Finds a skill by its name. A plugin's prefix can be left out, unless that leaves several skills to choose from."""
    if name in skills:
        return skills[name]
    if ":" in name:
        plain = skills.get(name.rpartition(":")[2])
        return plain if plain and plain.takes_any_prefix else None
    found = [skill for full, skill in skills.items() if full.endswith(f":{name}") and not skill.takes_any_prefix]
    return found[0] if len(found) == 1 else None


def skill_text(skill: Skill, arguments: str = "") -> str:
    text = skill.instructions.replace("${CLAUDE_SKILL_DIR}", skill.folder)
    if arguments and "$ARGUMENTS" not in text:
        text += "\n\nArguments: $ARGUMENTS"
    return f"This skill's files are in {skill.folder}.\n\n{text.replace('$ARGUMENTS', arguments)}"


def allowed_skills(plan: Plan) -> dict[str, Skill]:
    return {name: skill for name, skill in plan.skills.items() if not rule_denying_skill(name, plan)}


def rule_denying_skill(name: str, plan: Plan) -> DenyRule | None:
    scoped = (rule for rule in plan.deny_rules if rule.tool == "Skill" and rule.scope is not None)
    return next((rule for rule in scoped if _names_skill(rule.scope or "", name)), None)


def _names_skill(scope: str, name: str) -> bool:
    pattern = re.sub(r"^(skill\s*:\s*)?/?", "", scope.strip())
    return any(matches(re.sub(r"[ :]\*$", "*", pattern), each) for each in (name, name.rpartition(":")[2]))
