"""`perdure.exec`: one command, recorded, with no model."""

from collections.abc import Sequence

from perdure.common.values import JsonObject
from perdure.model.calls import Argv, CallFailed, ExecTask
from perdure.model.entries import CommandFinished, CommandStarted, Entry, Resumed
from perdure.store.record import CallRecord
from perdure.workspace.sandbox.shell import Shell

_KEPT_BYTES = 4 << 20
_OUTCOME_UNKNOWN = "outcome_unknown"


async def run_command(shell: Shell, argv: Argv, timeout: float, keep: int = _KEPT_BYTES) -> JsonObject:
    """Returns a command's result for the script. One that cannot start exits with 126 or 127, as in a shell."""
    try:
        finished = await shell.run(["sh", "-c", 'exec "$@"', "sh", *argv], timeout=timeout, keep=keep)
    except OSError as error:
        return {
            "exitCode": 126,
            "stdout": "",
            "stderr": f"It could not be started: {error.strerror}",
            "timedOut": False,
        }
    return {
        "exitCode": finished.exit_code,
        "stdout": finished.stdout,
        "stderr": finished.stderr,
        "timedOut": finished.timed_out,
    }


async def execute(task: ExecTask, shell: Shell, record: CallRecord) -> JsonObject:
    if finished := record.latest(CommandFinished):
        return finished.result
    if not task.repeatable and _was_cut_off_unreported(record.entries):
        raise CallFailed(
            _OUTCOME_UNKNOWN,
            "This command was cut off by a stop or a crash, so its outcome is unknown. Check what it did: "
            "the next resume runs it again. If running it twice is harmless, mark it repeatable.",
        )
    await record.begin(CommandStarted(task.argv, writes=True))
    result = await run_command(shell, task.argv, task.timeout_seconds)
    record.add(CommandFinished(result))
    await record.flush()
    return result


def _was_cut_off_unreported(entries: Sequence[Entry]) -> bool:
    """Whether the command has started before, and no run's script has been told since that its outcome is unknown."""
    for entry in reversed(entries):
        if isinstance(entry, CommandStarted):
            return True
        if isinstance(entry, Resumed) and entry.failure_code == _OUTCOME_UNKNOWN:
            return False
    return False
