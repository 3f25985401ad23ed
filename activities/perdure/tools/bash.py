from perdure.common.values import JsonObject
from perdure.tools.tool import KEPT_OUTPUT, ToolContext, ToolError, built_in

_DEFAULT_TIMEOUT_MS = 120_000
_MAX_TIMEOUT_MS = 3_600_000


async def _bash(context: ToolContext, given: JsonObject) -> str:
    seconds = min(given.get("timeout") or _DEFAULT_TIMEOUT_MS, _MAX_TIMEOUT_MS) / 1000
    finished = await context.shell.run(["bash", "-c", given["command"]], timeout=seconds, keep=KEPT_OUTPUT)
    output = "\n".join(stream.rstrip("\n") for stream in (finished.stdout, finished.stderr) if stream.strip())
    output = await context.shortened(output)
    if finished.timed_out:
        raise ToolError(f"{output}\nThe command timed out after {seconds:g} s and was killed.".lstrip())
    if finished.exit_code:
        raise ToolError(f"Exit code {finished.exit_code}\n{output}".rstrip())
    return output or "(no output)"


BASH = built_in(
    "Bash",
    {"command": {"type": "string"}, "timeout": {"type": "number", "minimum": 0, "description": "Milliseconds"}},
    ("command",),
    _bash,
    writes=True,
)
