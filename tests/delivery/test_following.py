"""`migrate` with an upstream."""

import pytest

from support.delivery import migrated
from support.lab import cached_only, until
from support.scripted_migration import HONEST, edited, edits, is_review, migrate, project, start, working_by

pytestmark = cached_only
CHECK = 'grep -q new "$@" && ! grep -q old "$@"'


@pytest.mark.ci_only
def test_a_later_run_takes_up_what_main_has_added_changed_renamed_deleted_and_taken(lab):
    names = ("conflicts", "renamed", "deleted", "squashed", "regresses", "calm", "both")
    space = lab.workspace
    space.commit(**{f"src/{name}.py": f"word = 'old'\n# {name}\n" + f"{name} = 1\n" * 9 for name in names})
    migrated(lab, check=CHECK)
    space.git("checkout", "work", "--", "src/squashed.py")
    space.git("rm", "-q", "src/deleted.py")
    for name in ("renamed", "both"):
        space.git("mv", f"src/{name}.py", f"src/{name}2.py")
    changed = {
        f"src/{name}.py": space.read(f"src/{name}.py").replace("'old'", "'old' * 2") for name in ("conflicts", "both2")
    }
    space.commit(
        **changed, **{"src/regresses.py": space.read("src/regresses.py") + "more = 'old'\n", "src/added.py": "old\n"}
    )
    lab.model.answer = working_by()
    summary = migrate(lab, upstream="main", check=CHECK)

    assert edited(lab) == ["src/added.py", "src/both2.py", "src/conflicts.py", "src/regresses.py"]
    prompts = "\n".join(request.prompt for request in edits(lab))
    assert (prompts.count("-word = 'old'\n+word = 'new'"), prompts.count("it fails its check")) == (2, 1)
    assert (summary.status, summary.result["landed"]) == ("completed", ["src/squashed.py"])
    assert (summary.units, space.git("grep", "-c", "word = 'new' . 2", "work").count("\n")) == (
        {"merged": 6, "landed": 1},
        1,
    )
    assert "old" not in space.git("grep", "-h", "", "work")
    lab.model.requests.clear()
    assert (migrate(lab, upstream="main", check=CHECK).result["merged"], lab.model.requests) == ([], [])


@pytest.mark.ci_only
def test_what_main_gains_during_a_run_is_taken_up_before_it_ends(lab):
    space, work = project(lab.workspace, "a", "gone", **{"src/fine.py": "new\n"}), working_by()

    def answer(request):
        if not is_review(request) and not request.turn and "src/a.py" in request.prompt:
            space.git("rm", "-q", "src/gone.py")
            space.commit(**{"src/late.py": "'old'\n", "src/fine.py": "'old' again\n"})
        return work(request)

    lab.model.answer = answer
    summary = migrate(lab, upstream="main", skipIf=CHECK)
    assert (summary.status, summary.result["dropped"]) == ("completed", ["src/gone.py"])
    assert sorted(summary.result["merged"]) == ["src/a.py", "src/fine.py", "src/late.py"]
    assert space.git("diff", "--name-only", "main", "work").split() == sorted(summary.result["merged"])


@pytest.mark.ci_only
def test_a_long_run_syncs_between_its_units(lab):
    project(lab.workspace, *"abcde")
    summary = migrate(lab, {"concurrency": 1}, upstream="main", every=0, codemod=HONEST)
    kinds = [event["kind"] for event in lab.events(summary.run_id) if event.get("kind") in ("sync", "merge")]
    assert kinds == ["sync", "merge", "merge", "sync", "merge", "merge", "sync", "merge", "sync"]


@pytest.mark.ci_only
def test_a_new_file_in_a_folder_that_is_done_reopens_it(lab):
    project(lab.workspace, "a/one")
    migrated(lab, group="folder")
    lab.workspace.commit(**{"src/a/two.py": "'old'\n"})
    lab.model.answer = working_by()
    migrate(lab, upstream="main", group="folder")
    assert "it has new files: src/a/two.py" in edits(lab)[0].prompt
    assert lab.workspace.git("show", "work:src/a/two.py") == "'new'"


@pytest.mark.parametrize("mends", [True, False])
@pytest.mark.ci_only
def test_a_persons_commit_that_conflicts_becomes_a_question(lab, mends):
    space = project(lab.workspace, "a")
    migrated(lab)
    space.git("checkout", "-q", "work")
    space.commit(note="mine")
    space.git("checkout", "-q", "main")
    space.commit(note="theirs")
    run_id = start(lab, upstream="main")
    [question] = until(lambda: lab.status(run_id).questions)
    assert "conflicts with the upstream in note" in question["detail"]
    if mends:
        space.git("rebase", "-q", "-Xtheirs", "main", "work")
        space.git("checkout", "-q", "main")
    lab.call(run_id, "answer", value=mends)
    assert (lab.wait(run_id).status, space.git("show", "work:note")) == ("completed" if mends else "degraded", "mine")


def test_an_upstream_that_does_not_exist_is_refused_before_any_agent(lab):
    project(lab.workspace, "a")
    error = lab.wait(start(lab, upstream="origin/mian")).error
    assert (error.file, "There is no origin/mian" in error.message, lab.model.requests) == (None, True, [])


@pytest.mark.parametrize("how", ["reverted after it landed", "changed under a rebase by hand"])
@pytest.mark.ci_only
def test_a_unit_that_main_breaks_is_sent_back_until_some_run_has_fixed_it(lab, how):
    space = project(lab.workspace, **{"src/a.py": "old\n" + "line\n" * 9})
    migrated(lab, check=CHECK)
    if "reverted" in how:
        space.git("cherry-pick", "work")
        assert migrate(lab, upstream="main", check=CHECK).result["landed"] == ["src/a.py"]
        space.git("revert", "--no-edit", "HEAD")
    else:
        space.commit(**{"src/a.py": space.read("src/a.py") + "old\n"})
        space.git("rebase", "-q", "main", "work")
        space.git("checkout", "-q", "main")
    statuses = []
    for command in ("true", HONEST, "false"):
        lab.model.answer = working_by(command)
        statuses.append(migrate(lab, upstream="main", check=CHECK, fixRounds=0).status)
    assert (statuses, len(edits(lab)), "old" in space.git("show", "work:src/a.py")) == (
        ["degraded", "completed", "completed"],
        2,
        False,
    )
