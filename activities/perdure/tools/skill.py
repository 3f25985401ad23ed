from collections.abc import Mapping

from perdure.common.text import suggestion
from perdure.common.values import JsonObject
from perdure.model.plan import Skill
from perdure.model.skills import find_skill, skill_text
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
