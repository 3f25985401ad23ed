"""draft and skill."""

import asyncio
import shlex
import signal
import subprocess
from pathlib import Path

import pytest

from perdure.client.skill import SKILL, TYPES
from perdure.script.find import bundled_folder
from perdure.settings.programs import Program
from support.lab import cached_only, script, until
from support.manual import sample
from support.model import deliver, fail, turns, use
from support.simulation import result_of

LISTING = (
    "await agent('list', { label: 'lister', schema: { type: 'object', properties: { files: { type: 'array' } } } })"
)
GOOD = script(
    f"phase('List'); const found = {LISTING}; phase('Read'); return await pipeline(found?.files ?? [], f => agent(f + args.how))",
    name="sweep",
    inputSchema={"type": "object", "examples": [{"how": "it's quick"}]},
)


def writes(lab, *scripts):
    lab.model.answer = turns(
        use("Bash", command="cat README; echo x > made"),
        lambda request: deliver({"script": scripts[len(lab.model.prompts) - 1]}),
    )


@cached_only
def test_a_draft_is_mended_until_it_passes_and_is_saved_and_not_run(lab):
    lab.workspace.write("README", "a small project")
    writes(
        lab,
        script("const x: number = 1"),
        script(f"void ({LISTING}).files; {LISTING}"),
        script("", name="migrate"),
        f"```js\n{GOOD}\n```",
    )
    done = lab.cli("draft", "Sweep the files")
    assert (done.returncode, done.stdout) == (0, f"{lab.workspace.path}/.claude/workflows/sweep.js\n"), done.stderr
    assert "2 calls: List 1, Read 1" in done.stderr
    assert lab.workspace.read(".claude/workflows/sweep.js").startswith(GOOD)
    assert "this makes 2 calls" in lab.workspace.read(".claude/workflows/sweep.js")

    assert all("Sweep the files" in prompt and "pipeline(" in prompt for prompt in lab.model.prompts)
    faults = ["remove any TypeScript", "'lister' gives null", "migrate is taken"]
    assert [fault in prompt for fault, prompt in zip(faults, lab.model.prompts[1:], strict=True)] == [True] * 3
    assert "a small project" in lab.model.requests[1].results[0]["content"]
    assert not (lab.workspace.path / "made").exists()
    assert lab.json(*shlex.split(done.stderr.partition("and then: perdure")[2]), "--stub")["calls"]["total"] == 2


@cached_only
def test_a_draft_that_never_passes_saves_nothing_and_loses_nothing(lab):
    writes(
        lab,
        script("Date.now()"),
        script("for (;;) await agent('a')"),
        script("await perdure.exec('ls')"),
        script("missing()"),
    )
    done = lab.cli("draft", "Anything", "-o", "mine.js")
    assert (done.returncode, (lab.workspace.path / "mine.js").exists()) == (1, False)
    assert all(
        said in done.stderr for said in ("The clock", "1,000 agent calls", "needs: ['exec']", "missing is not defined")
    )
    assert (
        lab.cli(*done.stderr.splitlines()[-1].partition("perdure ")[2].split()[:2]).stdout == script("missing()") + "\n"
    )


@pytest.mark.ci_only
@cached_only
def test_a_draft_ends_early_with_its_cause(lab):
    lab.workspace.write("mine.js", "precious")
    assert (lab.cli("draft", "Anything", "-o", "mine.js").returncode, lab.model.requests) == (2, [])
    assert "--max-cost" in lab.json("draft", "Anything", "--max-cost", "0")["error"]["message"]
    lab.model.answer = lambda request: fail(400, "no such model")
    assert "no such model" in lab.json("draft", "Anything")["error"]["message"]

    lab.model.reset()
    lab.model.answer = lab.model.hold
    drafting = lab.spawn("draft", "Anything")
    run_id = drafting.stderr.readline().split()[-1]
    until(lambda: lab.model.requests)
    drafting.send_signal(signal.SIGINT)
    drafting.communicate(timeout=60)
    assert lab.status(run_id).status == "stopped"


@cached_only
def test_the_skill_is_installed_and_replaces_no_edit(lab):
    installed = [Path(path) for path in lab.json("skill")["paths"]]
    assert installed == [lab.workspace.path / ".claude/skills/perdure" / file.name for file in (SKILL, TYPES)]
    installed[0].write_text("edited")
    assert (lab.cli("skill").returncode, installed[0].read_text()) == (2, "edited")
    assert (lab.cli("skill", "--force").returncode, installed[0].read_text()) == (0, SKILL.read_text())


def type_errors(tmp_path, bodies):
    prefix = asyncio.run(Program("conda-tsc", "typescript", "5.9.3").ensure()).parents[1]  # never one from the PATH
    for number, body in enumerate(bodies):
        (tmp_path / f"{number}.js").write_text(f"export async function main() {{{body}\n}}")
    flags = [
        "--noEmit",
        "--allowJs",
        "--checkJs",
        "--strictNullChecks",
        "--target",
        "esnext",
        "--lib",
        "esnext",
    ]
    tsc = prefix / "bin/node", prefix / "lib/node_modules/typescript/bin/tsc"
    done = subprocess.run([*tsc, *flags, TYPES, *tmp_path.glob("*.js")], cwd=tmp_path, capture_output=True, text=True)
    assert done.stderr == ""
    return done.stdout


@pytest.mark.ci_only
def test_the_types_take_real_scripts_and_catch_mistakes(tmp_path):
    scripts = [sample(SKILL, 0), *(file.read_text() for file in bundled_folder().glob("*.js"))]
    mistakes = [
        "(await agent('a')).length",
        "agent('a', { lable: 'b' })",
        "parallel([agent('a')])",
        "perdure.merge('tree')",
    ]
    errors = type_errors(tmp_path, [*mistakes, *(text.replace("export const", "const") for text in scripts)])
    # In JavaScript a script's own [] is never[], which is no matter for these types.
    faults = [line for line in errors.splitlines() if not line.startswith(" ") and "type 'never'" not in line]
    assert sorted(line.partition(".js")[0] for line in faults) == ["0", "1", "2", "3"], errors


def test_the_types_name_every_global():
    names = result_of("return [...Object.keys(globalThis), ...Object.keys(perdure), ...Object.keys(budget)]")
    assert "pipeline" in names
    assert [name for name in names if not any(f" {name}{after}" in TYPES.read_text() for after in "(:<")] == []
