"""`perdure.exec`: one command, recorded, with no model."""

from perdure.common.values import JsonObject
from perdure.model.calls import Argv, CallFailed, ExecTask
from perdure.model.entries import CommandFinished, CommandStarted
from perdure.store.record import CallRecord
from perdure.workspace.sandbox.shell import Shell

_KEPT_BYTES = 4 << 20


async def run_command(shell: Shell, argv: Argv, timeout: float, keep: int = _KEPT_BYTES) -> JsonObject:
    """As a script sees it. A program that cannot be started exits with 126 or 127, as in a shell."""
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
    if not task.repeatable and any(isinstance(entry, CommandStarted) for entry in record.own_entries):
        message = "The worker stopped while this command ran, so its outcome is unknown. If that is harmless, mark it repeatable."
        raise CallFailed("outcome_unknown", message)
    await record.begin(CommandStarted(task.argv, writes=True))
    result = await run_command(shell, task.argv, task.timeout_seconds)
    record.add(CommandFinished(result))
    await record.flush()
    return result
