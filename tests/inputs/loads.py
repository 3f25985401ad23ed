"""Input of a chosen size, put through the code that reads it. Each load works in the current folder."""

import json
from functools import partial
from pathlib import Path

from perdure.cli.options import plain_input
from perdure.common.errors import Refused
from perdure.model.calls import Outcome
from perdure.planning.definitions import agent_types
from perdure.planning.instructions import project_instructions
from perdure.planning.requests import read_request
from perdure.script.parse import load_script
from perdure.script.sample import sample
from perdure.script.schema import InvalidSchema, Schema
from perdure.settings.config import load_config
from perdure.settings.home import Home
from perdure.simulation.in_process import Simulation
from perdure.tools.mcp.config import expanded, read_servers, variables_in
from perdure.workspace.sandbox.bounds import Bounds
from support.simulation import World, plan_for

KIB, MIB = 1 << 10, 1 << 20
HEADER = "export const meta = { name: 'n', description: 'd' };\n"


def saved(name, content):
    """A number makes a file of that size which takes no room."""
    (path := Path(name).absolute()).parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.truncate(content) if isinstance(content, int) else file.write(content.encode())
    return path


def numbered(pattern, size):
    """About `size` characters, with another number for each `#`."""
    each = len(pattern.replace("#", "000000"))
    return "".join(pattern.replace("#", str(100_000 + n)) for n in range(size // each))


def nested(opening, closing, size, inside="1"):
    depth = size // len(opening + closing)
    return opening * depth + inside + closing * depth


def script_file(content):
    load_script(saved("a.js", content))


def body(text):
    script_file(HEADER + text)


def args_file(content):
    read_request(plain_input({"name": "n", "args_text": f"@{saved('args.json', content)}"}))


def agent_file(content):
    saved(".claude/agents/a.md", content)
    return agent_types(Path.cwd())["a"].fault


def front_matter(text):
    return agent_file(f"---\nname: a\n{text}\n---\nBody")


def instructions(content):
    saved("large.md", "x" * 400 * KIB)
    saved("larger.md", "x" * 500 * KIB)
    saved("CLAUDE.md", content)
    project_instructions(Path.cwd())


def mcp_file(content):
    servers = read_servers([str(saved("mcp.json", content))])
    for server in servers.values():
        expanded(server, dict.fromkeys(variables_in({"": server}), "x"))


def config_file(content):
    home = Home.open(Path("state").absolute())
    saved(home.config_file, content)
    load_config(home, {})


def resolved(path):
    Bounds(Path.cwd(), Path.cwd(), [], network=False).resolve(path)


def checked(document, value=None):
    schema = Schema(document)
    sample(schema)
    return schema.faults(schema.coerce(value))


def ran(text, **options):
    """Everything is answered in the order in which it was asked. Gives the first thing that went wrong."""
    plan = plan_for(text, **{"max_agents": 10**6, **options})
    summary = Simulation(plan, lambda _: Outcome("succeeded", "ok")).finish()
    return next((each.message for each in (summary.error, *summary.failures) if each), None)


def last_log(text):
    return World(plan_for(text)).logs[-1]


def for_each(call, count, before=""):
    return ran(f"{before}await parallel(Array.from({{ length: {count} }}, (_, n) => () => {call}))")


def doubling(keyword, levels):
    """Each definition uses the next one twice."""
    parts = {f"d{n}": {keyword: [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(levels)}
    return {"$ref": "#/$defs/d0", "$defs": parts | {f"d{levels}": {"type": "string"}}}


def laughs(levels):
    lists = (f"&n{n + 1} [{', '.join([f'*n{n}'] * 9)}]" for n in range(levels))
    return f"[&n0 [x], {', '.join(lists)}]"


def options(**given):
    read_request({"name": "n", **given})


def said_by(load):
    try:
        return load()
    except (Refused, InvalidSchema) as error:
        return str(error)


HUGE = 64 << 30
LONG_TEXT = "'x'.repeat(32 << 20)"
SLOW_PATTERN, SLOW_TEXT = "^(a|aa)+$", "a" * 80 + "b"
WIDE = {"anyOf": [{"$ref": "#"}] * 1000}

# What is far past a limit, and what its refusal must say.
PAST = {
    "script file": (partial(script_file, HUGE), "limit of 512 KiB"),
    "script with no end": (lambda: load_script(Path("/dev/zero")), "limit of 512 KiB"),
    "child's script": (partial(ran, f"await workflow({{ script: {LONG_TEXT} }})"), "limit of 16 MiB"),
    "depth of meta": (lambda: script_file(f"export const meta = {nested('[', ']', 50 * KIB)}"), "128 levels"),
    "depth of code": (lambda: body(nested("(", ")", 500 * KIB)), "nested too deeply"),
    "variables": (lambda: body(f"let {numbered('a#,', 500 * KIB)} last"), "limit of 10,000 variables"),
    "args file": (partial(args_file, HUGE), "limit of 16 MiB"),
    "args": (lambda: options(args="x" * 32 * MIB), "limit of 16 MiB"),
    "depth of args": (lambda: args_file(nested("[", "]", 8 * MIB)), "128 levels"),
    "child's args": (partial(ran, f"await workflow('n', {LONG_TEXT})"), "limit of 16 MiB"),
    "prompt": (partial(ran, f"await agent({LONG_TEXT})"), "limit of 16 MiB"),
    "command": (partial(ran, f"await perdure.exec({LONG_TEXT})", allow_exec=True), "limit of 16 MiB"),
    "result": (partial(ran, f"return {LONG_TEXT}"), "limit of 16 MiB"),
    "depth of result": (partial(ran, "let v; for (let n = 0; n < 2000; n++) v = [v]; return v"), "128 levels"),
    "checkpoint": (partial(ran, f"perdure.checkpoint({LONG_TEXT})"), "limit of 16 MiB"),
    "schema": (lambda: checked({"description": "x" * 15 * MIB}), "limit of 64 KiB"),
    "depth of schema": (lambda: checked(json.loads(nested('{"not":', "}", 4000, "{}"))), "limit of 32 levels"),
    "schema that doubles": (partial(checked, doubling("allOf", 60), "x"), "could not be checked"),
    "schema that loops": (partial(checked, WIDE, "x"), "could not be checked"),
    "slow pattern": (partial(checked, {"pattern": SLOW_PATTERN}, SLOW_TEXT), "could not be checked"),
    "slow pattern for keys": (
        partial(checked, {"additionalProperties": False, "patternProperties": {SLOW_PATTERN: {}}}, {SLOW_TEXT: 1}),
        "could not be checked",
    ),
    "pattern that unrolls": (partial(checked, {"pattern": "((a{1000}){1000}){1000}"}), "repeats"),
    "agents at once": (partial(options, concurrency=10**9), "--concurrency is 1000000000. Give a value from 1 to 256"),
    "agent calls": (
        partial(ran, "for (;;) await agent('x').catch(() => {})", max_agents=1000),
        "limit of 1,000 agent calls. Raise it with --max-agents",
    ),
    "items": (
        partial(ran, "await pipeline(new Array(4e9), x => x)", max_agents=1000),
        "limit is 4096. Raise it with --max-agents",
    ),
    "log lines": (partial(last_log, "for (let n = 0; n < 110_000; n++) log(n)"), "past the first 100,000 are left out"),
    "memory": (partial(ran, "const all = []; for (;;) all.push(new ArrayBuffer(1 << 24))"), "limit of 512 MiB"),
    "agent file": (partial(agent_file, HUGE), "limit of 512 KiB"),
    "agent file's setting": (lambda: front_matter("tools: " + "a(" * 250 * KIB), "limit of 16 KiB"),
    "CLAUDE.md": (partial(instructions, HUGE), "limit of 512 KiB"),
    "MCP configuration": (partial(mcp_file, HUGE), "limit of 1 MiB"),
    "config.toml": (partial(config_file, HUGE), "limit of 1 MiB"),
    "depth of config.toml": (lambda: config_file("model = " + nested("[\n", "]\n", 500 * KIB)), "nested too deeply"),
}

# These take as long as their limit, so only the benchmark runs them.
PAST_SLOWLY = {
    "CPU": (partial(ran, "for (;;);"), "limit of 10 s"),
    "endless log": (partial(ran, "for (;;) log('x')"), "limit of"),
    "calls that are never awaited": (partial(ran, "for (;;) agent('x')"), "limit of"),
}

FILE = 500 * KIB
# What is allowed, or is refused for another cause than its size, with a size near its limit.
UNDER = {
    "script: agent() calls": (lambda n: body(numbered("await agent('#', { label: '#' })\n", n)), FILE),
    "script: one line": (lambda n: body(f"return [{'1,' * (n // 2)}]"), FILE),
    "script: one chain": (lambda n: body("args" + ".f()" * (n // 4)), FILE),
    "script: one sum": (lambda n: body("1" + "+1" * (n // 2)), FILE),
    "script: constants": (lambda n: body(numbered("const a# = #\n", n)), 220_000),
    "script: functions": (lambda n: body(numbered("function f#() { throw { ...args } }\n", n)), 400_000),
    "script: comments": (lambda n: body("//\n" * (n // 3)), FILE),
    "script: syntax errors": (lambda n: body(numbered("let # = ) } if (\n", n)), FILE),
    "script: prose": (lambda n: body(numbered("Ask agent #, and don't wait: it's slow.\n", n)), FILE),
    "script: open brackets": (lambda n: body("({[" * (n // 3)), FILE),
    "script: nested objects": (lambda n: body("return " + nested("{a:", "}", n)), FILE),
    "script: children": (lambda n: body(numbered("workflow('#')\n", n)), FILE),
    "script: computed children": (lambda n: body(numbered("workflow(`${#}`)\n", n)), FILE),
    "script: selections": (lambda n: body(numbered("agent('', { provider: '#', model: `${#}` })\n", n)), FILE),
    "script: options": (lambda n: body(f"agent('', {{ {numbered('a#: 1, ', n)} }})"), FILE),
    "script: clocks": (lambda n: body("Date.now()\n" * (n // 11)), FILE),
    "script: phases in meta": (
        lambda n: script_file(HEADER.replace(" }", f", phases: [{numbered('{ title: `#` },', n)}] }}")),
        FILE,
    ),
    "args: one text": (lambda n: args_file(json.dumps("é" * (n // 6))), 15 * MIB),
    "args: tiny items": (lambda n: args_file(f"[{'[1], ' * (n // 5)}1]"), 5 * MIB),
    "agent file: settings": (lambda n: front_matter(numbered("a#: [b]\n", n)), FILE),
    "agent file: spaces": (lambda n: agent_file("---\n" + " " * n), FILE),
    "agent file: brackets": (lambda n: front_matter("tools: " + "[" * n), 15 * KIB),
    "agent file: open rules": (lambda n: front_matter("tools: " + "a(" * (n // 2)), 15 * KIB),
    "agent file: aliases": (lambda n: front_matter(f"tools: {laughs(n)}"), 200),
    "CLAUDE.md: open marks": (lambda n: instructions(numbered(" ` <!- ~~ (@#", n)), FILE),
    "CLAUDE.md: one import": (
        lambda n: instructions("@large.md " + "".join(f"@larger.md#{k} " for k in range(n // 17))),
        FILE,
    ),
    "MCP: servers": (
        lambda n: mcp_file('{"mcpServers": {' + numbered('"#": {"command": "${A#}"},', n)[:-1] + "}}"),
        2 * FILE,
    ),
    "MCP: open variables": (
        lambda n: mcp_file(json.dumps({"mcpServers": {"a": {"command": "${A:-" * (n // 5)}}})),
        2 * FILE,
    ),
    "config.toml: aliases": (lambda n: config_file("[aliases]\n" + numbered("a# = '#'\n", n)), 2 * FILE),
    "path: many steps": (lambda n: resolved("a/" * n), 1900),
    "schema: properties": (lambda n: checked({"properties": {f"{k}": {"type": "string"} for k in range(n)}}, {}), 2500),
    "schema: items checked": (
        lambda n: checked(
            {"uniqueItems": True, "items": {"$ref": "#/$defs/a"}, "$defs": {"a": {"pattern": "^a"}}},
            [f"a{k}" for k in range(n)],
        ),
        50_000,
    ),
    "run: calls at once": (partial(for_each, "agent(`${n}`)"), 20_000),
    "run: calls in turn": (lambda n: ran(f"for (let n = 0; n < {n}; n++) await agent('x')"), 20_000),
    "run: rounds side by side": (
        lambda n: ran(
            f"const go = async () => {{ for (let n = 0; n < {n}; n++) await Promise.all([agent('x'), agent('y')]) }}; await Promise.all([go(), go()])"
        ),
        5000,
    ),
    "run: questions": (partial(for_each, "perdure.ask(`${n}`)"), 10_000),
    "run: timers": (partial(for_each, "new Promise(done => setTimeout(done, n))"), 20_000),
    "run: errors in a long script": (lambda n: for_each("null.x", n, "if (!log) throw 1\n" * n), 4000),
    "run: log lines": (lambda n: ran(f"for (let n = 0; n < {n}; n++) log(n)"), 100_000),
    "run: prompt": (lambda n: ran(f"await agent('x'.repeat({n}))"), 15 * MIB),
    "run: result": (
        lambda n: ran(f"return Array({n // 20}).fill({{ a: 'twelve bytes' }}).slice({n // 200})"),
        15 * MIB,
    ),
}
