"""What holds for all ten bundled workflows, and for the page that lists them."""

import re
import shlex

import pytest

from perdure.script.find import bundled_folder
from perdure.script.parse import load_script
from perdure.script.schema import Schema
from perdure.testing import run_script
from support.lab import cached_only
from support.manual import ROOT, sample

REPORTS = ("bughunt", "bughunt-lite", "review-branch", "deep-research", "plan-hunter", "investigate")
CHANGES = ("autopilot", "bugfix", "docs", "dashboard")
SCRIPTS = {name: load_script(bundled_folder() / f"{name}.js") for name in (*REPORTS, *CHANGES)}
EFFORTS = ("quick", "standard", "thorough")
each_workflow = pytest.mark.parametrize("name", SCRIPTS)


def args_at(name, effort):
    return {**dict.fromkeys(SCRIPTS[name].meta.input_schema.get("required", []), "a subject"), "effort": effort}


def agents(run):
    return [call for call in run.calls if call.kind == "agent"]


@each_workflow
def test_each_example_runs_through_every_phase(name):
    meta = SCRIPTS[name].meta
    for example in meta.input_schema["examples"]:
        run = run_script(name=name, args=example)
        assert (run.status, run.result["gaps"]) == ("completed", [])
        assert {phase.title for phase in meta.phases} <= {phase.title for phase in run.summary.phases}
    assert Schema(meta.input_schema).faults(args_at(name, "extreme"))
    if "required" in meta.input_schema:
        assert any("Why is it so?" in call.prompt for call in run_script(name=name, args="Why is it so?").calls)


@each_workflow
@pytest.mark.parametrize("null_rate", [0.25, 1])
def test_it_finishes_when_answers_are_null_and_says_so(name, null_rate):
    for seed in range(3 if null_rate == 1 else 9):
        run = run_script(name=name, args=args_at(name, EFFORTS[seed % 3]), null_rate=null_rate, seed=seed)
        silent = [f"{call.label}: no answer." for call in agents(run) if call.value is None]
        assert (run.status, set(silent) - set(run.result["gaps"])) == ("completed", set())


@each_workflow
def test_it_winds_down_within_a_budget(name):
    play = {"name": name, "args": args_at(name, "thorough"), "tokens": 3000}
    whole = len(agents(run_script(**play)))
    for calls in {1, 3, whole // 2, whole - 1}:
        run = run_script(**play, budget=3000 * calls)
        assert (run.status, len(agents(run)) <= calls) == ("completed", True)
        assert any("within the budget" in gap for gap in run.result["gaps"])


@pytest.mark.parametrize("name", REPORTS)
def test_a_report_uses_only_the_portable_api_and_cannot_write(name):
    assert not re.search(r"\b(perdure|worktree|setTimeout)\b|workflow\(|budget\(", SCRIPTS[name].source)
    calls = run_script(name=name, args=args_at(name, "standard")).calls
    assert name == "deep-research" or {call.agent_type for call in calls} == {"Explore"}


def test_the_helpers_that_scripts_cannot_import_stay_the_same_in_each():
    bodies = {}
    for script in SCRIPTS.values():
        for body, name in re.findall(r"^((?:async )?function (\w+)\(.*?^\})", script.source, re.M | re.S):
            bodies.setdefault(name, set()).add(body)
    assert {"ask", "vote", "deliver", "finalReview"} <= bodies.keys()
    assert [name for name, versions in bodies.items() if len(versions) > 1] == ["verify"]


def busiest(effort):
    """Answers that take a workflow to its caps: every finder has news, every vote is needed, every review refuses."""

    def many(key, count, texts):
        def answer(call):
            kinds = call.schema["properties"][key]["items"]["properties"].get("kind", {}).get("enum", [""])
            items = [dict.fromkeys(texts, f"{call.number}.{at}") for at in range(count)]
            return {"wasRead": True, key: [item | {"line": 1, "kind": kinds[0], "severity": "low"} for item in items]}

        return answer

    places = ("file", "title", "detail")
    return {
        "rapid *": many("bugs", 20, texts=places),
        "deep *": many("bugs", 20, texts=places),
        "review *": many("findings", 20, texts=places),
        "search *": many("pages", 6, texts=("url", "title")),
        "fetch *": many("claims", 4, texts=("claim", "quote")),
        "hypothesis *": lambda call: dict.fromkeys(("location", "cause", "prediction"), call.label),
        "verify *": lambda call: {"verdict": "unsure" if call.label.endswith("#1") else "holds", "reason": ""},
        "check the facts *": {"errors": ["one"]},
        "final review *": {"verdict": "refuse", "reason": ""},
        "see it *": _until_last_try(effort),
    }


def _until_last_try(effort):
    tries = {}

    def answer(call):
        tries[call.label] = tries.get(call.label, 0) + 1
        return {"exitCode": int(tries[call.label] < {"quick": 1, "standard": 2, "thorough": 4}[effort])}

    return answer


@each_workflow
def test_the_page_gives_its_args_and_its_calls_at_each_effort(name):
    page = (ROOT / "docs/workflows.md").read_text()
    counts = [
        [
            len(agents(run_script(name=name, args=args_at(name, effort), answers=answers)))
            for answers in ({}, busiest(effort))
        ]
        for effort in EFFORTS
    ]
    cells = " | ".join(" to ".join(dict.fromkeys(map(str, pair))) for pair in counts)
    assert f"| `{name}` | {cells} |" in page
    assert [arg for arg in SCRIPTS[name].meta.input_schema["properties"] if f"`{arg}`" not in page] == []


@pytest.mark.ci_only
@cached_only
def test_each_finishes_with_stub_on_a_real_server(lab):
    lab.workspace.commit()
    runs = [
        lab.start(name=name, args=script.meta.input_schema["examples"][0], stub=True)
        for name, script in SCRIPTS.items()
    ]
    assert [lab.wait(run_id).status for run_id in runs] == ["completed"] * 10
    assert lab.workspace.git("branch", "--format=%(refname:short)") == "main"
    for line in sample("docs/workflows.md", 0).splitlines():
        assert lab.json(*shlex.split(line)[1:], "--stub", env={"GH_TOKEN": "dummy"})["status"] == "completed"
