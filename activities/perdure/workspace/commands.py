"""`perdure.exec`: one command, recorded, with no model."""

from collections.abc import Awaitable, Callable
from pathlib import Path

from perdure.common.text import one_line
from perdure.common.threads import in_thread
from perdure.common.values import JsonObject
from perdure.model.calls import OUTCOME_UNKNOWN, Argv, CallFailed, ExecTask, command_in_words
from perdure.model.entries import CommandFinished, CommandStarted, unreported_command
from perdure.store.record import CallRecord
from perdure.workspace.junit import Report, matching_files, take_report
from perdure.workspace.sandbox.shell import Shell

_KEPT_BYTES = 4 << 20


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


async def run_tests(
    shell: Shell, argv: Argv, timeout: float, folder: Path, junit: str, keep: int = _KEPT_BYTES
) -> tuple[JsonObject, Report]:
    """Runs a command that writes a JUnit report in `folder`. The result has the report's counts."""
    before = await in_thread(matching_files, folder, junit)  # an older report must not pass for the command's own
    result = await run_command(shell, argv, timeout, keep)
    report = await in_thread(take_report, folder, junit, before)
    return result | {"tests": report.counts()}, report


async def run_task(task: ExecTask, shell: Shell, folder: Path) -> JsonObject:
    """`folder` is where the command's files are, as the worker sees them."""
    if task.junit:
        return (await run_tests(shell, task.argv, task.timeout_seconds, folder, task.junit))[0]
    return await run_command(shell, task.argv, task.timeout_seconds)


async def execute(task: ExecTask, record: CallRecord, run: Callable[[], Awaitable[JsonObject]]) -> JsonObject:
    """Runs a command, unless its transcript shows that it has run or may not run again."""
    if finished := record.latest(CommandFinished):
        return finished.result
    if not task.repeatable and unreported_command(record.entries):
        raise CallFailed(
            OUTCOME_UNKNOWN,
            "This command was cut off by a stop or a crash, so its outcome is unknown. Check what it did, and "
            "any other that was cut off: the next resume runs them again. If that is harmless, mark them repeatable.",
        )
    await record.begin(CommandStarted(task.argv, writes=not task.trusted, repeatable=task.repeatable))
    record.add(CommandFinished(result := await run()))
    await record.flush()
    return result


def cut_off_warnings(record: CallRecord) -> tuple[str, ...]:
    """Names the call's command if it is being cancelled with no result, and is not safe to repeat."""
    if (started := unreported_command(record.own_entries)) is None or started.repeatable:
        return ()
    return (f"This command was cut off, so its outcome is unknown: {one_line(command_in_words(started.argv), 200)}",)
