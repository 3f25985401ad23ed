from collections.abc import Mapping

from perdure.common.text import suggestion
from perdure.common.values import JsonObject
from perdure.model.plan import Skill
from perdure.tools.listing import listing
from perdure.tools.tool import Tool, ToolContext, ToolError, built_in

_LISTING_CHARACTERS = 6000


def skill_tool(skills: Mapping[str, Skill]) -> Tool:
    async def load(_context: ToolContext, given: JsonObject) -> str:
        name, arguments = given["skill"].strip().removeprefix("/"), given.get("args", "")
        if (skill := skills.get(name) or skills.get(name.rpartition(":")[2])) is None:
            raise ToolError(f"There is no skill {name!r}. {suggestion(name, skills)}")
        text = skill.instructions.replace("${CLAUDE_SKILL_DIR}", skill.folder)
        if arguments and "$ARGUMENTS" not in text:
            text += "\n\nArguments: $ARGUMENTS"
        return f"This skill's files are in {skill.folder}.\n\n{text.replace('$ARGUMENTS', arguments)}"

    described = listing({name: skill.description for name, skill in skills.items()}, _LISTING_CHARACTERS)
    parameters = {"skill": {"type": "string"}, "args": {"type": "string"}}
    return built_in("Skill", parameters, ("skill",), load, listing=described)
