import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.lab import script
from support.simulation import World, plan_for, play, result_of

CAUGHT = "const caught = async f => { try { return await f() } catch (e) { return e.name } }\n"


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("[typeof meta, typeof args, typeof arguments, typeof Intl, typeof require]", ["undefined"] * 5),
        ("['process', 'fetch', 'URL', 'performance', 'WeakRef', 'Atomics'].filter(n => n in globalThis)", []),
        ("await caught(() => { undeclared = 1 })", "ReferenceError"),
        ("await caught(() => new (new Date(0).constructor)())", "Error"),
        ("await caught(() => Reflect.apply(Math.random, null, []))", "Error"),
        ("await caught(() => new (class extends Date {})())", "Error"),
        ("await caught(() => eval('1'))", "EvalError"),
        ("await caught(() => (async function* () {}).constructor('1'))", "EvalError"),
        ("[(() => {}) instanceof Function, new Date(0) instanceof Date, agent('x') instanceof Promise]", [True] * 3),
        ("await new (class extends Promise {})(r => r(1)).then(x => x + 1)", 2),
        ("await Promise.any([Promise.reject(1), Promise.try(x => x, 2)])", 2),
        ("({ ...'ab', ...null, ...(0, { c: 1 }) })", {"0": "a", "1": "b", "c": 1}),
        ("new RangeError('why').stack.split('\\n')[0]", "RangeError: why"),
        ("'a\\0b \\ud800 😀'", "a\0b \ud800 😀"),
        ("await agent('—' + 'x'.repeat(600))", f"<—{'x' * 600}>"),
        ("Date.parse('Mon Jan 6 10:00:00 2025 +0200')", 1736150400000),
        ("new Date(0).toLocaleString('en-US', { month: 'long' })", "January"),
        ("(function down(n) { return n && 1 + down(n - 1) })(2000)", 2000),
        ("await caught(function down() { down() })", "RangeError"),
        ("['b', 'A', 'a', '_z', 'é', 'Z', 'e', '10', '9'].sort((x, y) => x.localeCompare(y)).join('')", "_z109aAbeéZ"),
        ("['f10', 'f9', 'F1'].sort((x, y) => x.localeCompare(y, 'en', { numeric: true })).join()", "F1,f9,f10"),
        ("['base', 'accent', 'case'].map(sensitivity => 'á'.localeCompare('A', 'en', { sensitivity }))", [0, 1, -1]),
        (
            "[1234567.8915, -0.5, 1e21, 12345n].map(n => n.toLocaleString())",
            ["1,234,567.892", "-0.5", "1" + ",000" * 7, "12,345"],
        ),
        ("(1234.5).toLocaleString('en-US', { style: 'currency', currency: 'USD' })", "$1,234.50"),
        ("(0.256).toLocaleString(undefined, { style: 'percent', maximumFractionDigits: 1 })", "25.6%"),
        ("await caught(() => parallel([agent('x')]))", "TypeError"),
        ("await caught(() => pipeline('ab', x => x))", "TypeError"),
        ("await pipeline(['a'], (...given) => given.join(), (...given) => given)", [["a,a,0", "a", 0]]),
        (
            "await pipeline([null, undefined, 0, false], x => x, x => `saw ${x}`)",
            [None, "saw undefined", "saw 0", "saw false"],
        ),
    ],
)
def test_expression(expression, expected):
    assert result_of(f"{CAUGHT}return {expression}") == expected


def test_dates_are_in_utc_whatever_the_workers_zone():
    os.environ["TZ"] = "America/New_York"
    time.tzset()
    try:
        found = result_of(
            "const dates = [new Date(2020, 0, 2, 3), new Date('2020-01-02T03:00'), new Date('Jan 2, 2020 03:00'), new Date('2020-01-02T04:00+01:00')]\n"
            "return [dates.map(d => d.toISOString()), dates[0].getHours(), String(dates[0]), dates[0].toLocaleString()]"
        )
    finally:
        del os.environ["TZ"]
        time.tzset()
    text = "Thu Jan 02 2020 03:00:00 GMT+0000 (Coordinated Universal Time)"
    assert found == [["2020-01-02T03:00:00.000Z"] * 4, 3, text, "1/2/2020, 3:00:00 AM"]


def test_a_script_may_shadow_or_replace_any_global():
    body = """
        const args = globalThis.args || {}
        JSON = Promise = Array = Object = Error = String = Map = null
        function phase() { return 'mine' }
        return [args.n, phase(), await parallel([() => agent('a', { schema: {} })])]"""
    assert result_of(body, args_json='{"n": 1}') == [1, "mine", ["<a>"]]


def test_a_throw_in_parallel_gives_null_and_degrades_the_run():
    summary = play("return await parallel([() => agent('a'), () => args.x])").summary
    assert (summary.status, summary.result) == ("degraded", ["<a>", None])
    assert [(each.label, each.message.partition(": ")[0]) for each in summary.failures] == [
        ("parallel[1]", "main.js:2:48")
    ]


@pytest.mark.parametrize(
    "thrown", ["throw null", "await Promise.reject(null)", "await new Promise((_, no) => no(null))"]
)
def test_a_thrown_null_is_not_taken_for_a_lack_of_memory(thrown):
    assert result_of(f"return await parallel([async () => {{ {thrown} }}])") == [None]


def test_items_finish_before_new_ones_start():
    body = "await agent('scope'); await pipeline([1, 2, 3], n => agent('a' + n), (_, n) => parallel(['b', 'c'].map(s => () => agent(s + n))))"
    assert play(body, concurrency=1).prompts == ["scope", "a1", "b1", "c1", "a2", "b2", "c2", "a3", "b3", "c3"]


def test_no_more_agents_run_at_once_than_allowed():
    world = World(plan_for("await parallel(Array(40).fill(() => agent('a')))", concurrency=7), seed=1)
    widths = set()
    while not world.run.has_ended:
        widths.add(len(world.open))
        world.step()
    assert (max(widths), len(world.calls)) == (7, 40)


def test_budget_counts_the_output_of_settled_calls():
    body = "agent('b'); const before = budget.spent(); await agent('a'); return [before, budget.total, budget.remaining(), budget()]"
    limits = {"maxAgentCalls": 1000, "maxConcurrentAgents": 16}
    counts = {"agentCalls": 2, "activeAgents": 0, "queuedAgents": 0, "totalTokens": 20}
    assert result_of(body, budget=100) == [0, 100, 80, counts | limits]
    assert result_of("return [budget.total, budget.remaining() === Infinity]") == [None, True]


def test_timers_fire_in_order_and_can_be_cleared():
    body = """
        const fired = []
        clearTimeout(setTimeout(() => fired.push('cleared'), 1))
        setTimeout(() => { throw new Error('late') }, 2)
        await Promise.all([30, 10].map(ms => new Promise(done => setTimeout(x => done(fired.push(x)), ms, ms))))
        return fired"""
    world = play(body)
    assert (world.summary.result, world.logs) == ([10, 30], ["A timer's callback threw Error: late"])


def test_calls_still_open_at_return_are_cancelled_and_degrade_nothing():
    summary = play(
        "agent('first'); const p = agent('slow'); agent('queued'); Promise.reject(1); await agent('x', { agentType: 'none' }).catch(() => {}); return 1"
    ).summary
    assert (summary.result, summary.calls.cancelled) == (1, 3)
    summary = play("await Promise.race([agent('quick'), agent('slow')])").summary
    assert (summary.status, summary.calls.succeeded, summary.calls.cancelled) == ("completed", 1, 1)


def test_awaiting_what_nothing_can_settle_fails_at_once():
    assert play("await agent('a'); await new Promise(() => {})", timeout=60).summary.error.code == "stuck"


@pytest.mark.parametrize(
    "value", ["1n", "() => 1", "(a => (a.a = a))({})", "'x'.repeat(17 << 20)", "Array(500).fill().reduce(a => [a], [])"]
)
def test_a_result_that_cannot_be_kept_fails_the_run(value):
    assert play(f"return {value}").summary.error.code == "invalid_result"


def test_the_result_is_checked_against_the_output_schema():
    meta = {"outputSchema": {"type": "integer"}}
    assert result_of("return 1", meta=meta) == 1
    assert play("return 'x'", meta=meta).summary.error.code == "invalid_result"


@pytest.mark.parametrize(
    ("line", "column"),
    [
        ("const é = { ...{} }; é.a.b", 22),
        ("  throw new Error('no')", 13),
        ("  throw 'plain text'", 9),
        ("  await agent('a', { agentType: 'none' })", 9),
        ("  Date.now()", 8),
    ],
)
def test_an_error_at_run_time_has_its_place(line, column):
    error = play(f"await agent('first')\n{line}").summary.error
    assert (error.file, error.line, error.source_line) == ("main.js", 3, line)
    assert abs(error.column - column) <= 5  # QuickJS points at the start of an expression, or at its operator


def test_a_child_has_its_own_globals_and_shares_the_limits():
    child = script("phase('Inner'); globalThis.leak = 1; return [args, typeof mine, await agent('c'), budget.spent()]")
    world = play(
        "globalThis.mine = 1; await agent('p'); return [await workflow('kid', { n: 1 }), typeof leak]",
        children={"kid": child},
    )
    assert world.summary.result == [[{"n": 1}, "undefined", "<c>", 20], "undefined"]
    assert [call.phase for call in world.calls] == [None, "Inner"]


def test_a_childs_error_reaches_the_caller_with_the_childs_place():
    children = {"kid": script("log('x')\nthrow new TypeError('broke')")}
    assert result_of(
        "return await workflow('kid').catch(e => [e instanceof TypeError, e.message])", children=children
    ) == [True, "broke"]
    error = play("await workflow('kid')", children=children).summary.error
    assert (error.file, error.line, error.source_line) == ("kid.js", 3, "throw new TypeError('broke')")


def test_what_a_child_may_not_do_throws_with_a_code():
    children = {"nests": script("await workflow('typed')"), "typed": script("", inputSchema={"type": "string"})}
    body = "return await Promise.all([['nests'], ['typed', 1], ['none'], [7]].map(given => workflow(...given).catch(e => e.code)))"
    assert result_of(body, children=children) == [
        "nested_workflow",
        "invalid_args",
        "unknown_workflow",
        "invalid_option",
    ]


def test_many_children_run_in_several_breaths():
    body = "return (await parallel(Array(300).fill(() => workflow('kid')))).length"
    assert result_of(body, children={"kid": script("return 1")}) == 300


def test_one_run_can_be_stepped_from_many_threads():
    world = World(plan_for("let n = 0; while (n < 30) n += (await agent('a')).length / 3; return n"))
    pools = [ThreadPoolExecutor(1) for _ in range(4)]
    while not world.run.has_ended:
        pools[len(world.log) % 4].submit(world.step).result()
    assert world.run.summary().result == 30
