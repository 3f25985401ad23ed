"""The plain input of a run: what any client sends, checked and with its defaults."""

import re
from dataclasses import dataclass, fields
from typing import Literal, get_args

import msgspec

from perdure.common.errors import Refused
from perdure.common.text import byte_size, size_in_words, suggestion
from perdure.common.values import MAX_VALUE_BYTES, Json, JsonObject, from_plain, parse_json, readable_json
from perdure.run.addresses import check_notify_url, check_pointer, check_ref, check_repo
from perdure.run.providers import provider_fault
from perdure.script.model import Reference

Permissions = Literal["read-only", "workspace-write", "full-access"]
Effort = Literal["low", "medium", "high", "xhigh", "max"]
PERMISSIONS: tuple[Permissions, ...] = get_args(Permissions)
EFFORTS: tuple[Effort, ...] = get_args(Effort)
SOURCE_FIELDS = ("name", "file", "script")

MAX_CONCURRENCY = 256
MAX_COST = 10**9
MAX_WAIT_SECONDS = 3650 * 86_400
_MIN_ITEM_LIMIT = 4096
_TOKEN_UNITS = {"": 1, "k": 1_000, "m": 1_000_000}
_TIME_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400}
_TEXT_CHECKS = {
    "repo": check_repo,
    "ref": check_ref,
    "config_ref": check_ref,
    "notify": check_notify_url,
    "fail_on": check_pointer,
}


@dataclass(frozen=True)
class Options:
    workspace: str = "."
    repo: str | None = None
    ref: str | None = None
    config_ref: str | None = None
    provider: str | None = None
    model: str | None = None
    effort: Effort | None = None
    dialect: Literal["claude", "bb"] | None = None
    stub: bool = False

    branch: str | None = None

    concurrency: int = 16
    exec_concurrency: int = 4
    max_agents: int = 1000
    max_turns: int = 200
    budget: int | None = None
    max_cost: float | None = None
    timeout: float | None = None
    retries: int | None = None
    unattended: bool = False
    fail_on: str | None = None
    notify: str | None = None

    resume: str | None = None
    reuse: Literal["causal", "prefix"] = "causal"

    permissions: Permissions = "workspace-write"
    network: bool = False
    allow_exec: bool = False
    writable: tuple[str, ...] = ()
    env: tuple[str, ...] = ()
    mcp_config: tuple[str, ...] = ()

    @property
    def max_items(self) -> int:
        return max(_MIN_ITEM_LIMIT, self.max_agents)


@dataclass(frozen=True)
class Request:
    source: Reference
    args_json: str | None
    """None when no args were given, which a script tells from null."""
    options: Options


def read_request(plain: Json) -> Request:
    if not isinstance(plain, dict):
        raise Refused('The input must be one JSON object, such as {"name": "branch-summary", "workspace": "/repo"}.')
    given = {name: value for name, value in plain.items() if value is not None and name != "args"}
    sources = {name: given.pop(name) for name in SOURCE_FIELDS if name in given}
    if len(sources) != 1 or not all(isinstance(value, str) for value in sources.values()):
        raise Refused("Give exactly one of name, file and script, as text.")
    return Request(Reference(**sources), _args_json(plain["args"]) if "args" in plain else None, _options(given))


def flag(option: str) -> str:
    return "--" + option.replace("_", "-")


def _options(given: JsonObject) -> Options:
    known = [field.name for field in fields(Options)]
    for name in given.keys() - set(known):
        raise Refused(f"There is no option {name!r}. {suggestion(name, [*known, *SOURCE_FIELDS, 'args'])}")
    if isinstance(given.get("budget"), str):
        given["budget"] = round(_quantity("--budget", given["budget"], _TOKEN_UNITS, "500k"))
    if isinstance(given.get("timeout"), str):
        given["timeout"] = seconds_in("--timeout", given["timeout"])
    if isinstance(given.get("mcp_config"), str):
        given["mcp_config"] = [given["mcp_config"]]
    try:
        options = from_plain(given, Options)
    except msgspec.ValidationError as error:
        raise Refused(f"An option has a value of the wrong kind: {error}.") from None

    for name, lowest, highest in (
        ("concurrency", 1, MAX_CONCURRENCY),
        ("exec_concurrency", 1, MAX_CONCURRENCY),
        ("max_agents", 1, 10**7),
        ("max_turns", 1, 10**6),
        ("budget", 1, 10**15),
        ("max_cost", 0, MAX_COST),
        ("timeout", 0.001, MAX_WAIT_SECONDS),
        ("retries", 0, 10**6),
    ):
        if (value := getattr(options, name)) is not None and not lowest <= value <= highest:
            raise Refused(f"{flag(name)} is {value}. Give a value from {lowest} to {highest:,}.")
    for name in options.env:
        if not re.fullmatch(r"[A-Za-z_]\w*", name):
            raise Refused("--env takes a variable's name alone. Export its value first; values are never recorded.")
    if options.provider is not None and (fault := provider_fault(options.provider)):
        raise Refused(fault)
    if options.repo is not None and "workspace" in given:
        raise Refused("Give --workspace or --repo, and not both.")
    if options.ref is not None and options.repo is None:
        raise Refused("--ref needs --repo. In a workspace, check that commit out yourself.")
    for name, check in _TEXT_CHECKS.items():
        if (value := getattr(options, name)) is not None:
            check(flag(name), value)
    return options


def seconds_in(setting: str, duration: str) -> float:
    return _quantity(setting, duration, _TIME_UNITS, "90m, 8h or 30d")


def _quantity(setting: str, text: str, units: dict[str, int], example: str) -> float:
    found = re.fullmatch(r"\+?(\d[\d_]{0,15}(?:\.\d+)?)\s*([a-z]?)", text.strip().lower())
    if not found or found[2] not in units:
        raise Refused(f"{setting} {text!r} is not understood. Write it like {example}.")
    return float(found[1].replace("_", "")) * units[found[2]]


def _args_json(args: Json) -> str:
    try:
        text = readable_json(args)
        if byte_size(text) > MAX_VALUE_BYTES:
            raise Refused(f"args is larger than the limit of {size_in_words(MAX_VALUE_BYTES)}. Pass a file's path.")
        parse_json(text)
    except (TypeError, ValueError, RecursionError) as error:
        raise Refused(f"args is not usable JSON: {error}.") from None
    if isinstance(args, str) and args.lstrip().startswith(("{", "[")):
        try:
            return readable_json(parse_json(args))
        except ValueError:
            pass  # ordinary text that begins with a bracket
    return text
