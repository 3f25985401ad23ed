"""Describes perdure's public interface as JSON, and finds what a later description has lost.

A description states only what a user can rely on, so that whatever is added to it is harmless. For example, a parameter
has "optional" only if it can be left out, and "position" only if it can be given by position. Each list is a set.
"""

import asyncio
import dataclasses
import dis
import inspect
import json
import subprocess
import sys
import typing

import click
import msgspec
from mcp import Client as McpClient
from mcp import StdioServerParameters
from temporalio import activity, workflow
from temporalio.api.operatorservice.v1 import ListSearchAttributesRequest
from temporalio.worker import Worker

import perdure.client
import perdure.testing
import perdure.worker
from perdure.cli import main
from perdure.settings.config import Config  # This is the only internal import. No public name lists the settings.
from support.lab import PERDURE, script, until
from support.releases import printed

_PACKAGES = (perdure.client, perdure.worker, perdure.testing)
# Users are handed these objects, and have no way to make the arguments of their constructors.
_NEVER_CONSTRUCTED = ("Client", "RunHandle", "ScheduleHandle")
# The keys inside these fields are a script's or a user's own.
_OPAQUE_FIELDS = ("result", "checkpoint", "request", "schema", "input", "calls_by_model")


def losses(then, now, place=""):
    """Yields each way in which code that was written for `then` could fail on `now`."""
    if isinstance(then, dict) and isinstance(now, dict):
        for name, value in then.items():
            if name == "unpacked" or (name == "default" and now.get("unpacked")):
                continue  # A TypedDict cannot state a default.
            if name == "default" and all(str(each.get(name)).startswith('{"') for each in (then, now)):
                yield from losses(json.loads(value), json.loads(now[name]), f"{place}/{name}")  # it may gain fields
            elif name in now:
                yield from losses(value, now[name], f"{place}/{name}")
            else:
                yield f"{place} has become required" if name == "optional" else f"{place}/{name} is lost"
        if place.endswith("/parameters"):
            added = (name for name in now if name not in then and not now[name].get("optional"))
            yield from (f"{place}/{name} is new and required" for name in added)
    elif isinstance(then, list) and isinstance(now, list):
        yield from (f"{place}/{item} is lost" for item in then if item not in now)
    elif then != now:
        yield f"{place} was {then!r}, and is {now!r}"


def _stated(**facts):
    return {name: fact for name, fact in facts.items() if fact is not None and fact is not False and fact != []}


# The Python packages


def _exports():
    return {name: getattr(package, name) for package in _PACKAGES for name in package.__all__}


def _hints(owner):
    return typing.get_type_hints(owner, localns=_exports())


def _field_names(kind):
    if not inspect.isclass(kind):
        return []
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    if typing.is_typeddict(kind):
        return list(_hints(kind))
    return list(getattr(kind, "__struct_fields__", None) or getattr(kind, "_fields", ()))


def _fields_in(hint, outer=()):
    """Gives the dotted names of all the fields in a type. Types go unnamed, since those not exported may be renamed."""
    found = {name for part in typing.get_args(hint) for name in _fields_in(part, outer)}
    for name in () if hint in outer else _field_names(hint):
        if not name.startswith("_"):
            found |= {name, *(f"{name}.{inner}" for inner in _fields_in(_hints(hint)[name], (*outer, hint)))}
    return sorted(found)


def _default(value):
    """A default is given as JSON text, so that it does not depend on its class's name."""
    return value.__name__ if inspect.isroutine(value) else msgspec.json.encode(value, enc_hook=str).decode()


def _keys_of(kind):
    return {
        name: _stated(keyword=True, unpacked=True, optional=name not in kind.__required_keys__) for name in _hints(kind)
    }


def _parameters(function, *, is_method):
    described, hints = {}, _hints(function)
    for position, each in enumerate([*inspect.signature(function).parameters.values()][is_method:]):
        if each.kind is each.VAR_KEYWORD and typing.get_origin(hints.get(each.name)) is typing.Unpack:
            described |= _keys_of(*typing.get_args(hints[each.name]))
        elif each.kind in (each.VAR_KEYWORD, each.VAR_POSITIONAL):
            described["**" if each.kind is each.VAR_KEYWORD else "*"] = {"optional": True}
        else:
            described[each.name] = _stated(
                position=each.kind is not each.KEYWORD_ONLY and position,
                keyword=each.kind is not each.POSITIONAL_ONLY,
                optional=each.default is not each.empty,
                default=each.default is not each.empty and _default(each.default),
            )
    return described


def described_function(function, *, is_method=False):
    return {
        "awaited": inspect.iscoroutinefunction(function),
        "parameters": _parameters(function, is_method=is_method),
        **_stated(gives=_fields_in(_hints(function).get("return"))),
    }


def _constructor(kind):
    if not dataclasses.is_dataclass(kind):
        return _parameters(kind.__init__, is_method=True) if inspect.isfunction(kind.__init__) else None
    described = _parameters(kind.__init__, is_method=True)
    for field in dataclasses.fields(kind):
        if field.init and field.default_factory is not dataclasses.MISSING:
            described[field.name]["default"] = _default(field.default_factory())
    return described


def described_class(kind):
    if typing.is_typeddict(kind):
        return {"parameters": _keys_of(kind)}
    attributes, methods = set(_fields_in(kind)), {}
    own = (base for base in reversed(kind.__mro__) if base is kind or base.__module__.startswith("perdure."))
    for name, member in (item for base in own for item in vars(base).items()):
        function = getattr(member, "__func__", member)
        if name == "__init__" and inspect.isfunction(member):
            attributes |= {step.argval for step in dis.get_instructions(member) if step.opname == "STORE_ATTR"}
        elif name.startswith("_") and name not in ("__aenter__", "__aexit__", "__enter__", "__exit__"):
            continue
        elif inspect.isfunction(function):
            methods[name] = described_function(function, is_method=not isinstance(member, staticmethod))
            methods[name] |= _stated(on_class=function is not member)
        else:
            inner = _fields_in(_hints(member.fget).get("return")) if isinstance(member, property) else ()
            attributes |= {name, *(f"{name}.{each}" for each in inner)}
    is_public = {*_exports().values()}.__contains__
    return _stated(
        bases=[base.__name__ for base in kind.__mro__[1:-1] if is_public(base) or base.__module__ == "builtins"],
        parameters=kind.__name__ not in _NEVER_CONSTRUCTED and _constructor(kind),
        attributes=sorted(name for name in attributes if not name.startswith("_")),
        methods=methods or None,
    )


def python(_lab):
    def described(value):
        if inspect.isclass(value):
            return described_class(value)
        return described_function(value) if inspect.isfunction(value) else {}

    return {
        package.__name__: {name: described(getattr(package, name)) for name in package.__all__} for package in _PACKAGES
    }


# The command line


def described_command(command, parent=None):
    context = click.Context(command, parent, **command.context_settings)
    parameters, arguments = {}, 0
    for each in command.get_params(context):
        is_argument, default = isinstance(each, click.Argument), each.to_info_dict()["default"]
        arguments += is_argument
        for name in [f"argument {arguments}"] if is_argument else [*each.opts, *each.secondary_opts]:
            parameters[name] = _stated(
                values=0 if getattr(each, "is_flag", False) else each.nargs,
                repeats=each.multiple,
                choices=list(getattr(each.type, "choices", ())),
                optional=not each.required,
                default=not each.required and _default(default),
            )
    names = command.list_commands(context) if isinstance(command, click.Group) else ()
    inner = {name: described_command(command.get_command(context, name), context) for name in names}
    return _stated(parameters=parameters, commands=inner or None)


def commands(_lab):
    return described_command(main)


def _keys_in(value):
    if isinstance(value, list):
        return {key for item in value for key in _keys_in(item)}
    if not isinstance(value, dict):
        return set()
    return {*value, *(f"{name}.{key}" for name in value if name not in _OPAQUE_FIELDS for key in _keys_in(value[name]))}


def output(lab):
    """Gives the fields that commands print with --json. The lab's model must hold back its answer to "held"."""
    fields = {}

    def note(command, *arguments, title=None):
        lines = printed(lab, *command.split(), *arguments)
        is_refusal = isinstance(lines[0], dict) and lines[0].keys() == {"error"}
        assert is_refusal == (title == "a refusal"), lines
        fields[title or command] = sorted(_keys_in(lines))

    def requests():
        return lab.model.prompts.count("held")

    source = ("--script", script("phase('One'); log('begun'); return await agent('sampled')", name="sampled"))
    note("validate", *source)
    note("run", *source, "--stub", "--id", "sampled")
    for command in ("status", "result", "history", "watch", "save"):
        note(command, "sampled")
    note("show", "sampled", "1")
    note("report", "sampled", "-o", str(lab.root / "report.html"))
    note("report", "sampled", "-o", "-", title="report -o -")
    note("resume", "sampled")

    body = (
        "await Promise.all([agent('held'), perdure.ask('One?', { schema: { type: 'integer' } }), perdure.ask('Two?')])"
    )
    note("run", "--script", script(body), "--detach", "--id", "sampled-open", title="run --detach")
    until(lambda: len(lab.status("sampled-open").questions) == 2 and requests() == 1)
    # How far the run had come by then is a matter of chance, and so is which other runs are in the inbox.
    fields["run --detach"] = [name for name in fields["run --detach"] if "." not in name]
    fields["inbox"] = sorted(_keys_in([run for run in printed(lab, "inbox")[0] if run["run_id"] == "sampled-open"]))
    note("restart", "sampled-open", "1")
    until(lambda: requests() == 2)
    note("skip", "sampled-open", "1")
    note("answer", "sampled-open", "1", "--question", "2")
    for command in ("pause", "unpause", "stop"):
        note(command, "sampled-open")

    note("schedule add", "sampled", *source, "--stub", "--cron", "@yearly")
    note("schedule list")
    for command in ("pause", "unpause", "trigger", "remove"):
        note(f"schedule {command}", "sampled")
    for command in ("list", "workflows", "providers", "up", "gc", "doctor"):
        note(command)
    note("providers", "anthropic", title="providers NAME")
    note("skill", "--to", str(lab.root / "skills"))
    note("status", "no-such-run", title="a refusal")
    fields["down"] = sorted(lab.json("down", env={"PERDURE_HOME": str(lab.root / "unused")}))
    return fields


# The rest


def mcp_tools(lab):
    async def listed():
        server = StdioServerParameters(command=PERDURE, args=["mcp"], env=lab.env, cwd=lab.workspace.path)
        async with McpClient(server) as client:
            return (await client.list_tools()).tools

    def parameter(schema, *, is_required):
        types = schema.get("type", [])
        return _stated(
            types=[types] if isinstance(types, str) else types,
            choices=schema.get("enum"),
            optional=not is_required,
            default="default" in schema and _default(schema["default"]),
        )

    return {
        tool.name: {
            "parameters": {
                name: parameter(schema, is_required=name in tool.input_schema.get("required", ()))
                for name, schema in tool.input_schema["properties"].items()
            }
        }
        for tool in asyncio.run(listed())
    }


def settings(_lab):
    return {
        "names": _fields_in(Config),
        "defaults": {name: _default(getattr(Config(), name)) for name in _field_names(Config)},
    }


def temporal(lab):
    """The names come from a worker that has the plugin. It is never run, and the SDK has no public way to list them."""

    async def registered(client):
        worker = Worker(client, task_queue="unused", plugins=[perdure.worker.PerdurePlugin(home=lab.root / "unused")])
        request = ListSearchAttributesRequest(namespace=client.namespace)
        return worker.config(active_config=True), await client.operator_service.list_search_attributes(request)

    config, attributes = lab.temporal(registered)
    return {
        "task_queue": printed(lab, "up")[0]["task_queue"],
        "workflows": {
            each.name: {kind: sorted(filter(None, getattr(each, kind))) for kind in ("signals", "queries", "updates")}
            for each in map(workflow._Definition.must_from_class, config["workflows"])
        },
        "activities": sorted(activity._Definition.must_from_callable(each).name for each in config["activities"]),
        "search_attributes": dict(sorted(attributes.custom_attributes.items())),
    }


def script_globals(lab):
    body = """
        const kinds = owner => Object.fromEntries(Object.getOwnPropertyNames(owner).sort().map(name => [name, typeof owner[name]]))
        return { globals: { ...kinds(globalThis), args: typeof args }, perdure: kinds(perdure), budget: kinds(budget), console: kinds(console) }"""
    played = perdure.testing.run_script(script=script(body), args={}, workspace=lab.workspace.path)
    assert played.status == "completed", played.error
    return played.result


def modules(lab):
    """Installed services name this module. The lab's services are up, so a module that does its job says so and exits."""
    name = "perdure.local.supervisor"
    done = subprocess.run([sys.executable, "-P", "-m", name], env=lab.env, capture_output=True, text=True, timeout=60)
    return [name] if "already up" in done.stderr else []


PARTS = {
    part.__name__: part for part in (python, commands, output, mcp_tools, settings, temporal, script_globals, modules)
}
"""Each takes a lab whose services are up, and whose environment is this process's."""
