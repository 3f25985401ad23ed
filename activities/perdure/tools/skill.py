from collections.abc import Mapping

from perdure.common.text import suggestion
from perdure.common.values import JsonObject
from perdure.model.plan import Skill
from perdure.tools.listing import listing
from perdure.tools.tool import Tool, ToolContext, ToolError, built_in

_LISTING_CHARACTERS = 6000


def skill_tool(skills: Mapping[str, Skill]) -> Tool:
    async def load(_context: ToolContext, given: JsonObject) -> str:
        name = given["skill"].strip().removeprefix("/")
        if (skill := find_skill(name, skills)) is None:
            raise ToolError(f"There is no skill {name!r}. {suggestion(name, skills)}")
        return skill_text(skill, given.get("args", ""))

    described = listing({name: skill.description for name, skill in skills.items()}, _LISTING_CHARACTERS)
    parameters = {"skill": {"type": "string"}, "args": {"type": "string"}}
    return built_in("Skill", parameters, ("skill",), load, listing=described)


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
