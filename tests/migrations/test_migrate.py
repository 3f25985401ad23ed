"""The bundled `migrate` workflow, on real repositories."""

import os
from pathlib import Path

import pytest

from support.lab import cached_only, until
from support.migration import ARGS, Migrator, commits_on, generate, migrate_through_kills
from support.model import deliver, say, use

SOURCE = (Path(__file__).parents[2] / "workflows/migrate.js").read_text()
AT_ONCE = {**ARGS, "approve": False}
MODULES = int(os.environ.get("MIGRATED_MODULES") or 24)


@cached_only
@pytest.mark.timeout(1800)
@pytest.mark.ci_only
def test_a_migration_killed_five_times_delivers_each_change_once(lab):
    migrate_through_kills(lab, MODULES, concurrency=4 if MODULES < 100 else 16)


@pytest.mark.ci_only
@cached_only
def test_a_resume_with_an_edited_prompt_pays_for_no_merged_unit(lab):
    generate(lab.workspace, 6)
    migrator = Migrator()
    lab.model.answer = lambda request: lab.model.hold(request) if "m006" in request.prompt else migrator(request)
    run_id = lab.start(name="migrate", args=AT_ONCE, allow_exec=True, branch="migrated", concurrency=2)
    until(lambda: len(commits_on(lab.workspace, "migrated")) == 5, 120)
    stopped = lab.call(run_id, "stop")
    assert stopped.checkpoint["merged"] >= 4

    lab.model.answer = migrator
    edited = SOURCE.replace("Migrate this unit.", "Please migrate this unit.")
    assert edited != SOURCE
    result = lab.resume(stopped, script=edited).result
    assert (result["mergedEarlier"], result["merged"], result["notMerged"]) == (5, ["pkg/m006.py"], [])
    assert all("m006" in prompt for prompt in lab.model.prompts)
    assert len(commits_on(lab.workspace, "migrated")) == 6


@cached_only
@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"check": "true"}, "check passes with pkg/m001.py broken"),
        ({"fullCheck": "true"}, "fullCheck passes with pkg/m001.py broken"),
        ({"fullCheck": "echo red; false"}, "fails before any change, so nothing could merge:\nred"),
        ({"files": "pkg/*.{js,ts}"}, "files: No committed file matches pkg/*.{js,ts}"),
        ({"files": "pkg/*.{py"}, "has a lone {"),
        ({"exclude": ["old.py", "nothing/**"]}, "exclude: No committed file matches nothing/**"),
        ({"protect": "[a"}, "protect: The glob"),
        ({"forbid": "type: (ignore"}, "forbid has the bad pattern type: (ignore"),
        ({"order": "echo oops"}, "order must print JSON"),
        ({"order": """echo '{"a": "b"}'"""}, 'and printed: {"a": "b"}'),
        ({"order": """echo '{"m001.py": []}'"""}, "order names none of the units' files"),
        ({"skipIf": "no-such-program"}, "skipIf cannot be run"),
        ({"junit": "report.xml"}, "junit: The command did not write report.xml"),
        ({"junit": "r.xml", "fullCheck": "echo '<a' > r.xml"}, "r.xml is not well-formed"),
        ({"junit": "/tmp/r.xml"}, "junit"),
        ({"redo": "m001.py"}, "There is no unit m001.py"),
    ],
)
def test_bad_input_is_refused_in_a_message_before_any_agent(lab, change, said):
    generate(lab.workspace, 1)
    summary = lab.run(name="migrate", args=AT_ONCE | change, allow_exec=True)
    assert (said in summary.error.message, summary.error.file) == (True, None), summary.error
    assert (lab.model.requests, summary.trees) == ([], ())
    if "Check" in str(change):
        lab.model.answer = Migrator()
        assert lab.resume(summary, args=AT_ONCE).result["merged"] == ["pkg/m001.py"]


@pytest.mark.ci_only
@cached_only
def test_file_names_stay_text(lab):
    names = ["-rf", "a b.txt", "$(touch planted).txt", "é'\"*.txt"]
    lab.workspace.commit(**dict.fromkeys(names, "old\n"))

    def answer(request):
        if "StructuredOutput" in request.tools:
            return deliver({"approved": True, "notes": ""})
        name = request.prompt.partition("files:\n")[2].partition("\n")[0]
        return say("done") if request.turn else use("Write", file_path=name, content="new\n")

    lab.model.answer = answer
    checks = {"check": 'grep -qx new "$@"', "fullCheck": "! grep -rq --exclude-dir=.git broken ."}
    result = lab.run(name="migrate", args=AT_ONCE | checks | {"files": "*"}, allow_exec=True, branch="named").result
    assert (sorted(result["merged"]), result["notMerged"]) == (sorted(names), [])
    assert sorted(lab.workspace.git("ls-tree", "-z", "--name-only", "named").split("\0")[:-1]) == sorted(names)
    lab.workspace.git("merge", "-q", "named")
    again = lab.run(name="migrate", args=AT_ONCE | checks | {"files": "*"}, allow_exec=True, branch="named").result
    assert (again["mergedEarlier"], again["merged"]) == (4, [])
