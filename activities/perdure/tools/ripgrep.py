"""Runs ripgrep in the sandbox, so that Glob and Grep see only what the agent may see."""

from collections.abc import Sequence

from perdure.tools.tool import KEPT_OUTPUT, ToolContext, ToolError

_TIMEOUT_SECONDS = 60
_IN_FOLDER = 'cd -- "$0" || exit 2; exec "$@"'


async def ripgrep(
    context: ToolContext, options: Sequence[str], operands: Sequence[str] = (), *, folder: str = "."
) -> str:
    argv = [str(context.ripgrep), "--no-config", "--hidden", "--sort=path", *options, "--glob=!.git", "--", *operands]
    finished = await context.shell.run(
        ["sh", "-c", _IN_FOLDER, folder, *argv], timeout=_TIMEOUT_SECONDS, keep=KEPT_OUTPUT
    )
    if finished.timed_out:
        raise ToolError(f"The search took more than {_TIMEOUT_SECONDS} s. Give a narrower path.")
    found_nothing = finished.exit_code == 1 or "No files were searched" in finished.stderr
    if finished.exit_code and not (found_nothing or finished.stdout):
        raise ToolError(await context.shortened(finished.stderr.strip()))
    return finished.stdout.rstrip("\n")
