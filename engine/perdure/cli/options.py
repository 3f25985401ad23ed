"""The flags that say what to run and how, and their conversion into a run's JSON input."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from perdure.cli.completion import complete_source
from perdure.cli.render.terminal import tell
from perdure.common.errors import Refused
from perdure.common.text import read_text
from perdure.common.values import MAX_VALUE_BYTES, Json, JsonObject, parse_json, readable_json
from perdure.model.grants import GRANTS, PERMISSIONS, Grants
from perdure.model.labels import from_pairs
from perdure.model.options import EFFORTS
from perdure.model.project import PROJECT_SETTINGS
from perdure.settings.providers import PROVIDERS

F = TypeVar("F", bound=Callable[..., Any])
_METAVARS = {"folders": "DIR", "files": "FILE", "names": "NAME"}
_MAX_EXACT_INTEGER = 2**53  # in JavaScript


def _together(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def grant_options(*, for_worker: bool) -> Callable[[F], F]:
    """Adds a flag for each grant. A run's flags have no default, so that a resume can inherit the earlier run's."""

    def option(name: str) -> Callable[[Any], Any]:
        info, flag = GRANTS[name], name.replace("_", "-")
        text = info.worker_help if for_worker else info.run_help
        if info.kind == "level":
            default = getattr(Grants, name)
            return click.option(
                f"--{flag}",
                type=click.Choice(PERMISSIONS),
                default=default if for_worker else None,
                help=f"{text}  [default: {default}]",
            )
        if info.kind != "switch":
            return click.option(f"--{flag}", metavar=_METAVARS[info.kind], multiple=True, help=text)
        if for_worker:
            return click.option(f"--{flag}", is_flag=True, help=text)
        return click.option(f"--{flag}/--no-{flag}", default=None, help=text)

    return _together(*map(option, GRANTS))


source_options = _together(
    click.argument("source", required=False, shell_complete=complete_source),
    click.option("--file", metavar="PATH", help="Read the script from this file."),
    click.option("--name", help="Use the saved or bundled workflow with this name."),
    click.option("--script", "--source", "script", metavar="TEXT", help="Use this text as the script."),
    click.option(
        "--args",
        "args_text",
        metavar="JSON|@FILE",
        help="Set the script's args, or read them from a file. A sentence that is not JSON is passed as text.",
    ),
    click.option(
        "--arg", "arg_pairs", metavar="KEY=VALUE", multiple=True, help="Set one key of args. This flag can be repeated."
    ),
    click.option("--workspace", metavar="DIR", help="Have agents work in this folder.  [default: the current folder]"),
)

start_options = _together(
    click.option("--detach", is_flag=True, help="Print the run's id and exit without waiting."),
    click.option(
        "--id", "run_id", metavar="ID", help="Set the run's id. Starting twice with the same id creates only one run."
    ),
)

model_options = _together(
    click.option(
        "--model", help="Set the default model: haiku, sonnet, opus, fable or a full model id.  [default: sonnet]"
    ),
    click.option("--effort", type=click.Choice(EFFORTS), help="Set the default reasoning effort."),
)

project_settings_option = click.option(
    "--project-settings",
    type=click.Choice(PROJECT_SETTINGS),
    help="Choose how much of the project's set-up for agents applies. With permissions, its restrictions and plugins "
    "do. With all, its hooks and further instructions do too.  [default: permissions]",
)

plugin_dir_option = click.option(
    "--plugin-dir", metavar="DIR", multiple=True, help="Add the plugin in this folder. This flag can be repeated."
)

task_queue_option = click.option(
    "--task-queue",
    metavar="NAME",
    help="Use this task queue of an existing Temporal.  [default: PERDURE_TASK_QUEUE, or perdure]",
)

shared_options = _together(
    task_queue_option,
    click.option(
        "--label", "labels", metavar="KEY=VALUE", multiple=True, help="Label the run. This flag can be repeated."
    ),
    click.option(
        "--provider",
        type=click.Choice(list(PROVIDERS)),
        help="Use this provider for calls that do not select one.  [default: anthropic]",
    ),
    model_options,
    click.option(
        "--fallback-model",
        metavar="MODEL",
        help="Have this model take over an agent whose own model refuses, or is down for a minute.",
    ),
    click.option("--config-ref", metavar="REF", help="Read scripts, agent files and instructions from this commit."),
    project_settings_option,
    plugin_dir_option,
    click.option(
        "--notify", metavar="URL", help="Send a webhook to this URL when the run ends, pauses or asks a question."
    ),
    click.option(
        "--dialect",
        type=click.Choice(["claude", "bb"]),
        help="Set the script's dialect.  [default: bb for a script under .bb/, otherwise claude]",
    ),
    click.option("--concurrency", type=int, help="Limit how many agents work at once.  [default: 16]"),
    click.option(
        "--exec-concurrency", type=int, help="Limit how many perdure.exec commands run at once.  [default: 4]"
    ),
    click.option(
        "--activity-concurrency", type=int, help="Limit how many perdure.activity calls run at once.  [default: 16]"
    ),
    click.option("--max-agents", type=int, help="Limit the number of agent calls in the run.  [default: 1000]"),
    click.option("--max-turns", type=int, help="Limit the number of turns of each agent.  [default: 200]"),
    click.option(
        "--budget",
        metavar="TOKENS",
        help="Set a spending limit in output tokens, such as 500k. Calls beyond it throw an error.",
    ),
    click.option(
        "--max-cost",
        type=float,
        metavar="USD",
        help="Set a spending limit in dollars. The run pauses when it reaches the limit.",
    ),
    click.option("--timeout", metavar="TIME", help="Fail the run after this long, such as 8h."),
    click.option(
        "--retries", type=int, help="Give up on a model request after this many retries.  [default: no limit]"
    ),
    click.option(
        "--unattended/--attended",
        default=None,
        help="Fail the run when it would otherwise pause, or ask a question that has no default.",
    ),
    click.option(
        "--reuse",
        type=click.Choice(["causal", "prefix"]),
        help="Choose what a resumed run reuses. With causal, it reuses every call that no change affects. "
        "With prefix, it reuses only the calls before the first change.  [default: causal]",
    ),
    grant_options(for_worker=False),
)
"""The flags that can apply to many runs at once, as those of `perdure mcp` do."""

run_options = _together(
    click.option(
        "--stub/--no-stub",
        default=None,
        help="Answer each call with a sample. This needs no API key, runs no tools and costs nothing.",
    ),
    click.option(
        "--repo",
        metavar="URL",
        help="Have agents work in a temporary clone of this repository, which the worker makes and removes.",
    ),
    click.option("--ref", help="Choose the branch, tag or commit of --repo.  [default: its HEAD]"),
    click.option("--branch", help="Name the branch that perdure.merge merges into.  [default: perdure/RUN]"),
    click.option("--sign/--no-sign", default=None, help="Sign the commits that perdure makes, as git commit -S would."),
    click.option(
        "--fail-on",
        metavar="POINTER",
        help="Exit with 7 if the result is not empty at this JSON pointer, such as /findings.",
    ),
    shared_options,
)


def given_flags(flags: JsonObject) -> JsonObject:
    given = {name: value for name, value in flags.items() if value is not None and value != ()}
    return given | ({"labels": from_pairs(given["labels"])} if "labels" in given else {})


def plain_input(flags: JsonObject, *, earlier_args: Json = None, needs_source: bool = True) -> JsonObject:
    given = given_flags(flags)
    source, text, pairs = given.pop("source", None), given.pop("args_text", None), given.pop("arg_pairs", ())
    sources = sum(name in given for name in ("file", "name", "script")) + (source is not None)
    if sources > 1 or (needs_source and not sources):
        raise Refused("Say what to run, once: a file or a workflow's name, or else --file, --name or --script.")
    if source is not None:
        is_file = source.endswith(".js") or "/" in source or os.path.isfile(source)
        given["file" if is_file else "name"] = source
    if text is not None:
        given["args"] = _args(text)
    if pairs:
        base = given.get("args", earlier_args if isinstance(earlier_args, dict) else {})
        if not isinstance(base, dict):
            raise Refused("--arg sets a key, so --args must be a JSON object.")
        given["args"] = base | dict(map(_pair, pairs))
    return given


def _args(given: str) -> Json:
    is_file = given.startswith("@")
    text = read_text(Path(os.path.expanduser(given[1:])), max_bytes=MAX_VALUE_BYTES) if is_file else given
    try:
        return parse_json(text)
    except ValueError as error:
        if _is_prose(given[1:] if is_file else None, text := text.strip()):
            return text
        remedy = (
            "Fix the file."
            if is_file
            else """Write it like '{"key": "value"}' or '"plain text"', or use --arg key=value."""
        )
        raise Refused(f"{given[1:] if is_file else '--args'} is not valid JSON: {error}. {remedy}") from None


def _is_prose(file: str | None, text: str) -> bool:
    """Whether args that are not JSON were meant as text. One word is more likely a slip, such as a missing @."""
    if file is not None:
        return file.lower().endswith((".txt", ".md", ".log"))
    return len(text.split()) > 1 and not text.startswith(("{", "[", "'"))


def _pair(given: str) -> tuple[str, Json]:
    """Parses KEY=VALUE. The value is JSON only if that loses nothing, so `1.10`, `007` and long ids stay text."""
    key, equals, text = given.partition("=")
    if not (key and equals):
        raise Refused(f"--arg {given!r} has no key or no value. Write it as KEY=VALUE.")
    try:
        value = parse_json(text)
    except ValueError:
        if text[:1] + text[-1:] in ("[]", "{}"):
            remedy = f"""If you meant JSON, put single quotes around it: --arg '{key}=["a", "b"]'"""
            tell(f"warning: --arg {key} is not valid JSON, so the script gets it as text. {remedy}")
        return key, text
    if isinstance(value, int) and abs(value) > _MAX_EXACT_INTEGER:
        return key, text
    return key, value if isinstance(value, dict | list | str) or readable_json(value) == text else text
