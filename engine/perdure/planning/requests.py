"""Reads the JSON input that starts a run, and checks its options."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path

import msgspec

from perdure.common.errors import Refused, refusing_as
from perdure.common.quantities import seconds_in, tokens_in
from perdure.common.text import byte_size, size_in_words, suggestion, well_formed
from perdure.common.user_types import as_json
from perdure.common.values import MAX_VALUE_BYTES, Json, JsonObject, from_plain, parse_json, readable_json
from perdure.model.grants import GRANTS, VARIABLE_GRANTS, grants_of_kind
from perdure.model.labels import check_labels
from perdure.model.options import MAX_CONCURRENCY, MAX_COST, MAX_WAIT_SECONDS, Options
from perdure.model.providers import provider_fault
from perdure.planning.addresses import (
    check_activity,
    check_host,
    check_notify_url,
    check_pointer,
    check_ref,
    check_repo,
    repo_folder,
)
from perdure.script.find import project_folders
from perdure.script.parsed import Reference
from perdure.settings.config import check_task_queue
from perdure.settings.providers import PROVIDERS

SOURCE_FIELDS = ("name", "file", "script")
_QUANTITIES = {"budget": tokens_in, "timeout": seconds_in}
_LISTS = (*grants_of_kind("files"), "plugin_dir")
AS_TEXT = (*_QUANTITIES, *_LISTS)
"""The options that also take text in place of a number or a list."""
_TEXT_CHECKS = {
    "repo": check_repo,
    "ref": check_ref,
    "config_ref": check_ref,
    "notify": check_notify_url,
    "fail_on": check_pointer,
    "task_queue": check_task_queue,
}


@dataclass(frozen=True)
class Request:
    source: Reference
    args_json: str | None
    """The args as JSON, or None if none were given. A script can tell that apart from null."""
    options: Options


@refusing_as("invalid_option")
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
    for name in (each for each in AS_TEXT if isinstance(given.get(each), str)):
        given[name] = _QUANTITIES[name](flag(name), given[name]) if name in _QUANTITIES else [given[name]]
    try:
        options = from_plain(given, Options)
    except msgspec.ValidationError as error:
        raise Refused(f"An option has a value of the wrong kind: {error}.") from None

    for name, lowest, highest in (
        ("concurrency", 1, MAX_CONCURRENCY),
        ("exec_concurrency", 1, MAX_CONCURRENCY),
        ("activity_concurrency", 1, MAX_CONCURRENCY),
        ("max_agents", 1, 10**7),
        ("max_turns", 1, 10**6),
        ("budget", 1, 10**15),
        ("max_cost", 0, MAX_COST),
        ("timeout", 0.001, MAX_WAIT_SECONDS),
        ("retries", 0, 10**6),
    ):
        if (value := getattr(options, name)) is not None and not lowest <= value <= highest:
            raise Refused(f"{flag(name)} is {value}. Give a value from {lowest} to {highest:,}.")
    _check_variables(options)
    check_labels(options.labels)
    if any(not folder or "\0" in folder or folder != well_formed(folder) for folder in options.plugin_dir):
        raise Refused("--plugin-dir was given something that is not a folder's name. Check the path.")
    for host in options.allow_host:
        check_host(flag("allow_host"), host)
    for grant in options.allow_activity:
        check_activity(flag("allow_activity"), grant)
    if options.provider is not None and (fault := provider_fault(options.provider, PROVIDERS)):
        raise Refused(fault)
    if options.repo is not None and "workspace" in given:
        raise Refused("Give --workspace or --repo, and not both.")
    if options.ref is not None and options.repo is None:
        raise Refused("--ref needs --repo. In a workspace, check that commit out yourself.")
    for name, check in _TEXT_CHECKS.items():
        if (value := getattr(options, name)) is not None:
            check(flag(name), value)
    return options


def _check_variables(options: Options) -> None:
    for grant in VARIABLE_GRANTS:
        if not all(re.fullmatch(r"[A-Za-z_]\w*", name) for name in getattr(options, grant)):
            raise Refused(
                f"{flag(grant)} takes a variable's name alone. Export its value first; values are never recorded."
            )
    for name in set(options.env) & set(options.trusted_env):
        raise Refused(f"--env {name} would show agents what --trusted-env keeps from them. Leave out one of the two.")
    if options.trusted_env and options.permissions == "full-access":
        raise Refused(
            "--trusted-env cannot keep a variable from agents that have full-access. Leave out one of the two."
        )


@refusing_as("invalid_args")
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


def stated(options: Mapping[str, Json]) -> JsonObject:
    return {name: value for name, value in options.items() if value is not None or name == "args"}


def plain_request(given: Mapping[str, Json]) -> JsonObject:
    """Returns the JSON input for the given options, with this machine's paths made absolute."""

    def absolute(path: Json) -> Json:
        return os.path.abspath(os.path.expanduser(path)) if isinstance(path, str | os.PathLike) else path

    plain = stated(given)
    if "args" in plain:
        plain["args"] = as_json(plain["args"], "args", "invalid_args")
    plain |= {name: os.fspath(plain[name]) for name in ("repo", "file") if isinstance(plain.get(name), os.PathLike)}
    if isinstance(plain.get("labels"), Mapping):
        plain["labels"] = dict(plain["labels"])
    if "repo" not in plain:
        plain["workspace"] = absolute(plain.get("workspace", "."))
    elif isinstance(repo := plain["repo"], str) and repo and repo_folder(repo) == repo:
        plain["repo"] = absolute(repo)
    if "file" in plain and not _is_in_the_repository(plain["file"], plain):
        plain["file"] = absolute(plain["file"])
    if isinstance(folders := plain.get("plugin_dir"), Iterable | os.PathLike) and not isinstance(folders, Mapping):
        listed = [folders] if isinstance(folders, str | os.PathLike) else folders
        plain["plugin_dir"] = [each if _is_in_the_repository(each, plain) else absolute(each) for each in listed]
    for name in grants_of_kind("folders", "files", "names") & plain.keys():
        convert = absolute if GRANTS[name].kind != "names" else lambda item: item
        is_list = isinstance(value := plain[name], Iterable) and not isinstance(value, str | bytes | Mapping)
        plain[name] = [*map(convert, value)] if is_list else convert(value)
    return plain


def _is_in_the_repository(file: Json, plain: JsonObject) -> bool:
    """Whether a path refers to a file in the `--repo` repository, rather than to one on this machine.

    With `--config-ref` in a git checkout, a local file of that name is ignored, since it may be the very file that the
    flag is meant to keep out.
    """
    if "repo" not in plain or not isinstance(file, str) or file.startswith(("/", "~")):
        return False
    return not os.path.exists(file) or ("config_ref" in plain and (project_folders(Path.cwd())[-1] / ".git").exists())
