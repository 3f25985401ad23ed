"""The tools that every agent can have."""

from perdure.tools.bash import BASH
from perdure.tools.edit import EDIT
from perdure.tools.glob import GLOB
from perdure.tools.grep import GREP
from perdure.tools.read import READ
from perdure.tools.write import WRITE

TOOLS = {tool.name: tool for tool in (BASH, READ, WRITE, EDIT, GLOB, GREP)}
