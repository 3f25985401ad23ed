"""The flags that say what to run and how, and their way into a run's plain input."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from perdure.cli.completion import complete_source
from perdure.common.errors import Refused
from perdure.common.text import read_text
from perdure.common.values import MAX_VALUE_BYTES, Json, JsonObject, parse_json, readable_json
from perdure.model.grants import GRANTS, PERMISSIONS, Grants
from perdure.model.options import EFFORTS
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
    click.option("--file", metavar="PATH", help="Take the script from this file."),
    click.option("--name", help="Take the saved or bundled workflow of this name."),
    click.option("--script", "--source", "script", metavar="TEXT", help="Take this text as the script."),
    click.option(
        "--args", "args_text", metavar="JSON|@FILE", help="The script's args. A sentence needs no JSON quotes."
    ),
    click.option("--arg", "arg_pairs", metavar="KEY=VALUE", multiple=True, help="One key of args."),
    click.option("--workspace", metavar="DIR", help="Where agents work.  [default: here]"),
)

start_options = _together(
    click.option("--detach", is_flag=True, help="Return once the run has started."),
    click.option("--id", "run_id", metavar="ID", help="The run's id. Starting twice gives one run."),
)

model_options = _together(
    click.option("--model", help="haiku, sonnet, opus, fable or a full id.  [default: sonnet]"),
    click.option("--effort", type=click.Choice(EFFORTS)),
)

shared_options = _together(
    click.option(
        "--provider", type=click.Choice(list(PROVIDERS)), help="For calls that select none.  [default: anthropic]"
    ),
    model_options,
    click.option("--config-ref", metavar="REF", help="Take scripts, agent files and instructions from this commit."),
    click.option("--notify", metavar="URL", help="Post there when the run ends, pauses or asks."),
    click.option("--dialect", type=click.Choice(["claude", "bb"]), help="[default: bb under .bb/, else claude]"),
    click.option("--concurrency", type=int, help="Agents at once.  [default: 16]"),
    click.option("--exec-concurrency", type=int, help="perdure.exec commands at once.  [default: 4]"),
    click.option("--max-agents", type=int, help="Agent calls in the run.  [default: 1000]"),
    click.option("--max-turns", type=int, help="Turns of one agent.  [default: 200]"),
    click.option("--budget", metavar="TOKENS", help="A ceiling on output tokens, such as 500k. Calls past it throw."),
    click.option("--max-cost", type=float, metavar="USD", help="A ceiling on cost. The run pauses at it."),
    click.option("--timeout", metavar="TIME", help="Fail the run after this long, such as 8h."),
    click.option("--retries", type=int, help="Give a request up after this many retries.  [default: never]"),
    click.option("--unattended/--attended", default=None, help="Fail where the run would otherwise pause."),
    click.option("--reuse", type=click.Choice(["causal", "prefix"]), help="What a resume reuses.  [default: causal]"),
    grant_options(for_worker=False),
)
"""Those that can stand for many runs."""

run_options = _together(
    click.option("--stub/--no-stub", default=None, help="Answer with samples: no key, no tools, no cost."),
    click.option("--repo", metavar="URL", help="Work in a checkout of this, which the worker makes and removes."),
    click.option("--ref", help="The branch, tag or commit of --repo.  [default: its HEAD]"),
    click.option("--branch", help="Where perdure.merge lands.  [default: perdure/RUN]"),
    click.option("--fail-on", metavar="POINTER", help="Exit with 7 if the result is not empty there: /findings"),
    shared_options,
)


def given_flags(flags: JsonObject) -> JsonObject:
    return {name: value for name, value in flags.items() if value is not None and value != ()}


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
            "Mend the file."
            if is_file
            else """Write it like '{"key": "value"}' or '"plain text"', or use --arg key=value."""
        )
        raise Refused(f"{given[1:] if is_file else '--args'} is not valid JSON: {error}. {remedy}") from None


def _is_prose(file: str | None, text: str) -> bool:
    """One word is more likely a slip, such as a file's name without its @."""
    if file is not None:
        return file.lower().endswith((".txt", ".md", ".log"))
    return len(text.split()) > 1 and not text.startswith(("{", "[", "'"))


def _pair(given: str) -> tuple[str, Json]:
    """A value is JSON only where that loses nothing, so `1.10`, `007` and an id of twenty digits stay text."""
    key, equals, text = given.partition("=")
    if not (key and equals):
        raise Refused(f"--arg {given!r} has no key or no value. Write it as KEY=VALUE.")
    try:
        value = parse_json(text)
    except ValueError:
        return key, text
    if isinstance(value, int) and abs(value) > _MAX_EXACT_INTEGER:
        return key, text
    return key, value if isinstance(value, dict | list | str) or readable_json(value) == text else text
