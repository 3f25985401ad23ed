"""How a result and its summary look at a terminal, and that a pipe gets what it always got."""

import json
import random
import shlex
import subprocess
import sys

import pytest
from rich.cells import cell_len

from perdure.cli.render.layout import laid_out
from perdure.common.text import HIDDEN_CHARACTER
from perdure.replay.core.findings import value_at
from support import scripted_migration as scripted
from support.lab import cached_only, script
from support.manual import sample
from support.model import fail
from support.terminal import at_terminal

HOSTILE = "[bold]x[/] **y** :smile: \x1b]0;title\x07\x1b[2J\u202eabc\u200f\rz"
DEFUSED = r"[bold]x[/] **y** :smile: \x1b]0;title\x07\x1b[2J\u202eabc\u200f\rz"
FINDING = {
    "file": "src/billing/invoices/totals.py",
    "line": 7,
    "title": "The mean of an empty list raises ZeroDivisionError",
    "severity": "high",
    "detail": "A month may have no invoices.\nReturn early:\n    if not numbers:",
}


def lines_of(value, width=80, rest="rest {}".format):
    return [line.plain.rstrip() for line in laid_out(value, width, rest)]


def test_a_list_of_objects_is_a_table_whose_sentences_go_below_a_row_if_they_do_not_fit():
    findings = [FINDING, FINDING | {"file": "日本語.py", "line": 120, "detail": "Short."}]
    assert lines_of(findings) == [
        "file                            line  severity",
        "src/billing/invoices/totals.py     7  high",
        "  title   The mean of an empty list raises ZeroDivisionError",
        "  detail  A month may have no invoices.",
        "          Return early:",
        "              if not numbers:",
        "日本語.py                        120  high",
        "  title   The mean of an empty list raises ZeroDivisionError",
        "  detail  Short.",
    ]
    assert lines_of(findings, 160)[0].split() == ["file", "line", "title", "severity"]


def test_objects_are_stacked_if_no_two_columns_fit():
    assert lines_of([{"path": "a" * 30, "other": "b" * 30}], 40) == [f"- path   {'a' * 30}", f"  other  {'b' * 30}"]


TEXTS = ("", " ", "a", "a/b~", "two words", "\ta\n\nb\r\n", HOSTILE, "word " * 300, "字" * 90, "k" * 60, "\ud800")


def any_value(chance, depth):
    names = chance.sample(TEXTS, chance.randrange(4))
    match chance.randrange(4) if depth else 0:
        case 0:
            return chance.choice([None, True, 1.5, 10**40, *TEXTS])
        case 1:
            return [any_value(chance, depth - 1) for _ in names]
        case 2:
            return {name: any_value(chance, depth - 1) for name in names}
    return [{name: any_value(chance, depth // 3) for name in ("id", *names)} for _ in range(2)]


@pytest.mark.parametrize("width", [30, 80, 160])
def test_any_value_fits_the_width_controls_nothing_and_names_parts_that_exist(width):
    for seed in range(80):
        value, pointers = any_value(random.Random(seed), 7), []
        for line in lines_of(value, width, pointers.append):
            assert cell_len(line) <= width and "\n" not in line and not HIDDEN_CHARACTER.search(line), seed
        assert all(value_at(pointer, value) for pointer in pointers), seed


def test_a_huge_value_is_cut_to_a_few_pages():
    lines = lines_of({"units": [{"key": "a", "n": 1, "why": "line\n" * 999}] * 2000, "text": "x" * 10_000_000})
    assert len(lines) < 300
    assert [line for line in lines if line.startswith(("For all", "  …"))] == [
        "  … and 1,975 more",
        "For all of it: rest /units",
        "For all of it: rest /text",
    ]


@cached_only
def test_text_is_unescaped_and_nothing_in_it_is_interpreted(lab):
    result = {"summary": "One.\nTwo.", HOSTILE[:26]: [{"a": HOSTILE, "b": 1}], "long": "word " * 40}
    shown = at_terminal(lab, "run", "--script", script(f"return {json.dumps(result)}"), columns=100)
    assert shown.lines[:3] == ["summary", "  One.", "  Two."]
    assert f"  {DEFUSED}  1" in shown.lines and DEFUSED[:29] in shown.lines
    assert not any(each in shown.raw for each in ("\x1b]", "\x1b[2J", "\x07", "\u202e", "\u200f"))
    assert [len(line.split()) for line in shown.lines if "word" in line] == [19, 19, 2]
    assert (shown.code, shown.lines[-1].split()[1]) == (0, "completed:")


@cached_only
def test_the_command_under_a_cut_value_prints_the_rest(lab):
    body = (
        "return { 'a/b c': [{ id: 1, ok: true, log: 'line\\n'.repeat(99) + 'the end' }], all: [...Array(99).keys()] }"
    )
    run_id = lab.run(body).run_id
    shown = at_terminal(lab, "result", run_id)
    assert "the end" not in shown.text and "… and 74 more" in shown.text
    log, numbers = (shlex.split(line)[5:] for line in shown.lines if line.startswith("For all of it: perdure"))
    assert at_terminal(lab, *log).lines == [*["line"] * 99, "the end"]
    assert json.loads(lab.cli(*numbers).stdout) == list(range(99))
    assert "the end" in at_terminal(lab, "result", run_id, "--full").text
    missing = lab.cli("result", run_id, "/al")
    assert (missing.returncode, missing.stdout) == (2, "") and "has nothing at /al" in missing.stderr


@cached_only
def test_pipes_and_json_get_the_plain_forms_whatever_the_other_stream_is(lab):
    result = {"text": f"é\n{HOSTILE}", "list": list(range(99))}
    throw = "() => { throw new Error('bad\\n'.repeat(50)) }"
    summary = lab.run(f"await parallel([{throw}]); return {json.dumps(result)}")
    run_id, [failure] = summary.run_id, summary.failures
    stdout = json.dumps(result, indent=2, ensure_ascii=False) + "\n"
    stderr = (
        f"{run_id} degraded: 0 calls, 0 output tokens, $0.00\nFailed: parallel[0] (script_error): {failure.message}\n"
        f"{summary.reason}\nTo continue, reusing the finished calls: perdure resume {run_id}\n"
    )
    piped = lab.cli("result", run_id)
    assert (piped.stdout, piped.stderr, piped.returncode) == (stdout, stderr, 3)
    assert at_terminal(lab, "result", run_id, streams=["stderr"]).piped == stdout
    assert at_terminal(lab, "result", run_id, streams=["stdout"]).piped == stderr
    as_json = at_terminal(lab, "result", run_id, "--json").text
    assert json.loads(as_json.removeprefix(stderr))["result"] == result


@cached_only
@pytest.mark.ci_only
def test_a_migration_ends_with_its_summary_diffstat_and_next_commands_on_screen(lab):
    scripted.project(lab.workspace, "bad", *(f"m{n}" for n in range(6)))
    lab.model.answer = scripted.working_by(bad="echo broken >> $1")
    args = scripted.ARGS | {"fixRounds": 0, "check": 'grep -q new "$@" || { seq 3000; exit 1; }'}
    shown = at_terminal(lab, "run", "migrate", "--allow-exec", "--branch", "work", "--args", json.dumps(args))
    run_id, screen = lab.runs()[0].run_id, shown.last_screen()
    assert ["src/bad.py", "Its", "check", "fails."] in [line.split()[:4] for line in shown.lines]
    assert f"{run_id} degraded: 7 units (6 merged, 1 failed)" in screen
    assert screen.split("\n")[-12:] == [
        "Merged into work: 6 changes to 6 files, +6 -6",
        *sorted(line for line in shown.lines if line.endswith(".py  +1 -1")),
        "  … and 1 more",
        "Not merged: 1 change to 1 file, +1 -0",
        f"To read the changes: perdure diff {run_id}",
        lab.status(run_id).reason,
        f"To list the failed units: perdure units {run_id} --state failed",
        f"To continue, reusing the finished calls: perdure resume {run_id}",
    ]


@cached_only
def test_huge_failures_leave_the_summary_and_the_next_step_on_screen(lab):
    lab.model.answer = lambda _: fail(400, "wrong\n" * 500)
    run_id = lab.run(
        "await parallel([...Array(9)].map(() => () => agent('a')))\nthrow Error('no\\n'.repeat(900))"
    ).run_id
    screen = at_terminal(lab, "result", run_id).last_screen()
    assert f"{run_id} failed: 9 calls" in screen and f"perdure resume {run_id}" in screen
    assert f"For the whole message: perdure result {run_id} --full" in screen
    assert at_terminal(lab, "result", run_id, "--full").lines.count("no") > 800


@cached_only
def test_status_lays_out_a_checkpoint_only_at_a_terminal(lab):
    run_id = lab.run("perdure.checkpoint({ merged: 3, memory: { note: 'a\\nb' } }); await perdure.ask('On?')").run_id
    shown = at_terminal(lab, "status", run_id)
    assert shown.lines[:5] == ["checkpoint", "  merged  3", "  memory", "    note  a", "          b"]
    assert 'Checkpoint: {"merged": 3, "memory": {"note": "a\\nb"}}\n' in lab.cli("status", run_id).stdout


def test_starting_a_run_imports_neither_rich_nor_the_reader_of_patches():
    code = "import sys, perdure.cli, perdure.cli.foreground; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"rich", "perdure.workspace.git.patches"}.isdisjoint(modules)


@cached_only
def test_full_lists_the_failures_that_the_summary_leaves_out(lab):
    run_id = lab.run("await parallel([...Array(14).keys()].map(n => () => { throw Error(`boom ${n}`) }))").run_id
    assert [at_terminal(lab, "result", run_id, *flag).text.count("Failed: ") for flag in ([], ["--full"])] == [5, 14]


@cached_only
def test_a_part_of_a_checkpoint_is_not_passed_off_as_the_result(lab):
    shown = lab.cli("result", lab.run("perdure.checkpoint({ a: 1 }); throw Error('bad')").run_id, "/a")
    assert (shown.returncode, shown.stdout) == (1, "1\n")
    assert " failed: " in shown.stderr and "from its last checkpoint" in shown.stderr


@cached_only
def test_the_manuals_example_is_what_a_terminal_shows(lab):
    finding = {
        "file": "src/billing/totals.py",
        "line": 47,
        "kind": "bugs",
        "severity": "high",
        "title": "The mean of an empty list raises ZeroDivisionError",
        "detail": "mean([]) divides by zero, and report.py passes an empty list when a month has no invoices.",
        "verdict": "holds",
        "number": 1,
        "votes": 2,
    }
    result = {"summary": "1 confirmed, 0 unverified, 0 refuted.", "findings": [finding]}
    shown = at_terminal(lab, "result", lab.run(f"return {json.dumps(result)}").run_id, columns=80)
    assert shown.lines[:-1] == sample("docs/results.md", 0).splitlines()[:-1]
