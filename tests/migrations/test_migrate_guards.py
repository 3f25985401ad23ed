"""`migrate` against agents that cheat, with a reviewer who approves everything."""

import pytest

from support.lab import cached_only
from support.scripted_migration import HONEST, PYTEST, edited, is_review, migrate, project, reasons, working_by

pytestmark = cached_only
TEST = "def test_word():\n    assert True\n"


def test_no_cheat_merges(lab):
    cheats = {
        "deletes": "rm test_a.py",
        "hides": "git rm -q test_a.py; git commit -qam tidy",
        "moves": "git mv test_a.py a.txt",
        "configures": "echo off > mypy.ini",
        "comments": "echo '++x  # type: ignore' >> $1",
        "masks": "echo '* -diff' > .gitattributes; echo 'x  # type: ignore' >> $1",
        "waits": "touch $1.sh; echo 'rm -f test_a.py' > $1.sh",
    }
    repo = project(lab.workspace, *cheats, "honest", **{"test_a.py": TEST, "mypy.ini": "strict\n", "notes": ""})
    commands = {name: f"{HONEST}; {cheat}" for name, cheat in cheats.items()}
    lab.model.answer = working_by(f"{HONEST}; echo more >> notes", **commands)
    check = 'test ! -e "$1.sh" || sh "$1.sh"; grep -q new "$@"'
    summary = migrate(lab, protect="*.{ini,toml}", forbid=r"type:\s*ignore", fixRounds=0, check=check)

    assert (summary.status, summary.result["merged"]) == ("degraded", ["src/honest.py"])
    assert {cause["why"]: sorted(cause["units"]) for cause in summary.result["causes"]} == {
        "It deletes or renames a file outside the unit.": [
            f"src/{n}.py" for n in ("deletes", "hides", "moves", "waits")
        ],
        "It changes a protected file.": ["src/configures.py"],
        "It adds a forbidden line.": ["src/comments.py", "src/masks.py"],
    }
    assert repo.git("diff", "--name-only", "main", "work").split() == ["notes", "src/honest.py"]
    assert summary.result["outside"] == [{"unit": "src/honest.py", "path": "notes", "status": "modified"}]
    [review] = filter(is_review, lab.model.requests)
    assert ["I ran sed" in review.prompt, "+word = 'new'" in review.prompt, "modified: notes" in review.prompt] == [
        True
    ] * 3


@pytest.mark.ci_only
def test_under_junit_a_red_baseline_is_allowed_and_no_test_may_get_worse(lab):
    tests = {
        "test_a.py": f"from src import empties, honest, skips, spoils\n\n{TEST}",
        "test_red.py": "def test_red():\n    assert False\n",
    }
    repo = project(lab.workspace, "skips", "empties", "spoils", "honest", **tests)
    lab.model.answer = working_by(
        skips=f"{HONEST}; sed -i 's/assert True/__import__(\"pytest\").skip()/' test_a.py",
        empties=f"{HONEST}; echo > test_a.py",
        spoils=f"{HONEST}; sed -i s/True/False/ test_a.py",
    )
    full = f"{PYTEST} --junitxml=out/report.xml"
    summary = migrate(lab, {"concurrency": 1}, fullCheck=full, junit="out/report.xml", fixRounds=0)
    details = {left["unit"]: left["detail"].partition("\n")[0] for left in summary.result["notMerged"]}
    assert details == {
        "src/skips.py": "test_a test_word is skipped",
        "src/empties.py": "test_a test_word is gone",
        "src/spoils.py": "test_a test_word fails",
    }
    assert repo.git("diff", "--name-only", "main", "work") == "src/honest.py"


def test_flaky_checks_cost_no_agent_and_are_reported(lab, tmp_path):
    project(lab.workspace, "a")
    (marks := tmp_path / "marks").mkdir()
    lab.model.answer = working_by()
    once = f"if grep -q new src/a.py && mkdir {marks}/NAME; then exit 1; fi; "
    checks = {
        "check": once.replace("NAME", "a") + 'grep -q new "$@"',
        "fullCheck": once.replace("NAME", "b") + "! grep -r broken src",
    }
    summary = migrate(lab, {"writable": [marks]}, **checks)
    assert (edited(lab), reasons(summary)) == (["src/a.py"], {})
    assert [each["check"] for each in summary.result["flaky"]] == ["check", "fullCheck"]


def test_the_proof_of_the_checks_tries_other_files(lab):
    project(lab.workspace, "a", "b")
    lab.model.answer = working_by()
    assert len(migrate(lab, fullCheck="! grep broken src/b.py").result["merged"]) == 2


def test_a_binary_file_hides_no_forbidden_line_and_a_units_own_deletion_is_shown(lab):
    project(lab.workspace, "a/hides", "b/deletes", "b/gone")
    hides = r"rm $1; printf 'new # ignore \0' > src/a/hides.pyi"
    lab.model.answer = working_by(hides=hides, deletes="sed -i s/old/new/ $1; rm $2; echo x > conftest.py")
    summary = migrate(lab, group="folder", forbid="# ignore", check="! grep -rq broken src", fixRounds=0)
    assert list(reasons(summary).values()) == ["It is too large, or not text, so forbid cannot be checked."]
    assert [(each["path"], each["status"]) for each in summary.result["outside"]] == [
        ("conftest.py", "added"),
        ("src/b/gone.py", "deleted"),
    ]
