from pathlib import Path

from perdure.common.values import JsonObject
from perdure.tools.tool import KEPT_OUTPUT, ToolContext, ToolError, built_in
from perdure.workspace.sandbox.background import BACKGROUND_ID

_DEFAULT_TIMEOUT_MS = 120_000
_MAX_TIMEOUT_MS = 3_600_000
_STARTED = (Path(__file__).with_name("descriptions") / "Bash.started.txt").read_text().strip()


async def _bash(context: ToolContext, given: JsonObject) -> str:
    if name := given.get("stop_background"):
        await _stop(context, name)
    if given.get("run_in_background"):
        # Waiting at the exit keeps a command alive that puts itself in the background with &.
        command = await context.shell.start(["bash", "-c", f"trap wait EXIT; {given['command']}"])
        return _STARTED.format(id=command.id, output=command.output)
    seconds = min(given.get("timeout") or _DEFAULT_TIMEOUT_MS, _MAX_TIMEOUT_MS) / 1000
    finished = await context.shell.run(["bash", "-c", given["command"]], timeout=seconds, keep=KEPT_OUTPUT)
    output = "\n".join(stream.rstrip("\n") for stream in (finished.stdout, finished.stderr) if stream.strip())
    output = await context.shortened(output)
    if finished.timed_out:
        raise ToolError(f"{output}\nThe command timed out after {seconds:g} s and was killed.".lstrip())
    if finished.exit_code:
        raise ToolError(f"Exit code {finished.exit_code}\n{output}".rstrip())
    return output or "(no output)"


async def _stop(context: ToolContext, name: str) -> None:
    commands = context.shell.background
    if name not in commands:
        running = ", ".join(each.id for each in commands.values() if each.is_running) or "none"
        raise ToolError(f"You have no background command {name!r}, so nothing was run. Running now: {running}.")
    await commands[name].stop()


def background_change(given: JsonObject, result: str) -> tuple[list[str], list[str]]:
    """Returns the ids of the background commands that a recorded call of Bash started, and of those that it stopped."""
    has_started = bool(given.get("run_in_background")) and result.startswith(_STARTED.partition("{")[0])
    stopped = BACKGROUND_ID.findall(str(given.get("stop_background")))
    return BACKGROUND_ID.findall(result)[:1] if has_started else [], stopped


BASH = built_in(
    "Bash",
    {
        "command": {"type": "string"},
        "timeout": {"type": "number", "minimum": 0, "description": "Milliseconds"},
        "run_in_background": {"type": "boolean"},
        "stop_background": {"type": "string", "description": "The id of a background command to end first"},
    },
    ("command",),
    _bash,
    writes=True,
)
