"""`deliver` without pull requests: how it splits a branch."""

import subprocess

import pytest

from support.delivery import FULL_CHECK, RESOLVE, deliver, fixes, fixing_by, migrated, start
from support.lab import cached_only
from support.scripted_migration import project
from support.units import run

pytestmark = cached_only
# A file that says `needs X` passes only once X has been migrated.
NEEDS = "for file in $(grep -rl new src); do for needed in $(sed -n 's/^needs //p' $file); do grep -q new $needed || exit 1; done; done"


def shapes(summary):
    """Each part's units, with those of the part that it is stacked on."""
    names = {part["branch"]: " ".join(sorted(unit[4:-3] for unit in part["units"])) for part in summary.result["parts"]}
    return {names[part["branch"]]: names.get(part["base"], part["base"]) for part in summary.result["parts"]}


def assert_each_passes(space, summary, check):
    for part in summary.result["parts"]:
        assert space.git("merge-base", part["base"], part["branch"]) == space.git("rev-parse", part["base"])
        keys = space.git("log", "--format=%(trailers:key=Perdure-Key,valueonly)", f"{part['base']}..{part['branch']}")
        assert sorted(keys.split()) == sorted(part["units"])
        space.git("checkout", "-q", "--detach", part["branch"])
        subprocess.run(["bash", "-c", check], cwd=space.path, check=True)


@pytest.mark.ci_only
def test_parts_follow_folders_and_sizes_and_a_second_run_adds_only_what_is_new(lab):
    space = project(lab.workspace, "a/1", "a/2", "a/3", "b/1", **{"src/b/done.py": "new\n"})
    migrated(lab, skipIf='grep -q new "$@"')
    run(lab, "await unit('src/b/done.py', 'true')", branch="work")
    tip = space.git("rev-parse", "work")
    first = deliver(lab, maxUnits=2)
    assert sorted(len(part["units"]) for part in first.result["parts"]) == [1, 1, 2]
    assert (first.status, first.units, space.git("rev-parse", "work")) == (
        "completed",
        {"unchanged": 1, "delivered": 4},
        tip,
    )
    assert {(part["base"], part["pullRequest"], part["state"]) for part in first.result["parts"]} == {
        ("main", None, "local")
    }
    run(lab, "await unit('src/b/1.py', 'sed -i s/new/newer/ src/b/1.py')", branch="work")
    second = deliver(lab, maxUnits=2)
    *old, redo = second.result["parts"]
    assert sorted(old, key=str) == sorted(first.result["parts"], key=str)
    assert [part["units"] for part in old if part["branch"] == redo["base"]] == [redo["units"]] == [["src/b/1.py"]]
    assert_each_passes(space, second, FULL_CHECK)


OWNERS = """\ufeff# Everything else\r
*   @all
*.js    @js #an inline comment
docs/* docs@example.com
apps/ @apps
/top/ @top @acme/second
**/logs @logs
/top/free
with\\ space/ @space
!src/plain.py @negated
*.p[xy] @ranged
src/plain.py not-an-owner
/Upper/ @upper
{a,b}.py @braces
"""
OWNED = {
    "src/plain.py": ["@all"],
    "src/x.js": ["@js"],
    "docs/one.md": ["docs@example.com"],
    "docs/deep/two.md": ["@all"],
    "src/docs/three.md": ["@all"],
    "src/apps/deep/a.js": ["@apps"],
    "top/a.js": ["@acme/second", "@top"],
    "src/top/a.md": ["@all"],
    "top/free/a.js": [],
    "deep/logs/a.js": ["@logs"],
    "with space/a.js": ["@space"],
    "upper/a.py": ["@all"],
}


@pytest.mark.ci_only
def test_codeowners_is_read_as_github_documents_it(lab):
    others = {"CODEOWNERS": "* @second-place", "docs/CODEOWNERS": "* @third-place"}
    lab.workspace.commit(**dict.fromkeys(OWNED, "old\n"), **{".github/CODEOWNERS": OWNERS}, **others)
    migrated(lab, files=list(OWNED), fullCheck="! git grep -q broken")
    parts = deliver(lab).result["parts"]
    assert {unit: part["owners"] for part in parts for unit in part["units"]} == OWNED
    assert len(parts) == len({tuple(owners) for owners in OWNED.values()})


NEEDED = {
    "one on another": ({"a/1": ["b/1"], "b/1": [], "c/1": []}, {"a/1": "b/1", "b/1": "main", "c/1": "main"}),
    "each other": ({"a/1": [], "b/1": ["a/1"], "a/2": ["b/1"]}, {"a/1 a/2 b/1": "main"}),
    "one on two": ({"a/1": [], "b/1": [], "c/1": ["a/1", "b/1"]}, None),
}


@pytest.mark.ci_only
@pytest.mark.parametrize("case", NEEDED)
def test_a_part_that_needs_others_is_stacked_on_them_or_joined_with_them(lab, case):
    graph, expected = NEEDED[case]
    files = {
        f"src/{name}.py": "old\n" + "".join(f"needs src/{each}.py\n" for each in needs) for name, needs in graph.items()
    }
    lab.workspace.commit(**files)
    order = sorted(graph, key=lambda name: (len(graph[name]), name == "a/2"))
    run(
        lab,
        "for (const key of args) await unit(key, `sed -i s/old/new/ ${key}`)",
        args=[f"src/{n}.py" for n in order],
        branch="work",
    )
    summary = deliver(lab, fullCheck=NEEDS)
    stacks = [{"a/1": "main", "b/1": "a/1", "c/1": "b/1"}, {"b/1": "main", "a/1": "b/1", "c/1": "a/1"}]
    assert (summary.status, shapes(summary) in ([expected] if expected else stacks)) == ("completed", True), shapes(
        summary
    )
    assert lab.model.requests == []
    assert_each_passes(lab.workspace, summary, NEEDS)


@pytest.mark.ci_only
def test_a_main_that_has_moved_on_takes_an_agent_only_for_a_real_conflict(lab):
    space = project(lab.workspace, "a/conflicts", "a/fine", "b/deleted", "c/taken")
    migrated(lab)
    space.git("checkout", "-q", "work")
    space.commit(**{"src/d/by_hand.txt": "mine"})
    space.git("checkout", "-q", "main")
    space.git("rm", "-q", "src/b/deleted.py")
    space.commit(**{"src/a/conflicts.py": "word = 'old' * 2\n", "src/c/taken.py": "word = 'new'\n"})
    lab.model.answer = fixing_by(lambda prompt: RESOLVE if "still hold conflict markers" in prompt else "true")
    summary = deliver(lab)
    assert (shapes(summary), len(fixes(lab))) == ({"a/conflicts a/fine": "main", "": "main"}, 2)
    assert (summary.status, summary.units) == ("completed", {"delivered": 3, "landed": 2})
    fixed, by_hand = (part["branch"] for part in summary.result["parts"])
    assert "'new' * 2" in space.git("show", f"{fixed}:src/a/conflicts.py")
    assert space.git("diff", "--name-only", "main", by_hand) == "src/d/by_hand.txt"


CHEATS = {
    "rm src/keep.txt": "deletes or renames a file outside",
    "echo > rule": "changes a protected file",
    "echo 'new # ignore' > src/a.py": "adds a forbidden line",
    "echo odd > src/a.py": "Its check fails",
}


@pytest.mark.parametrize("cheat", CHEATS)
@pytest.mark.ci_only
def test_a_fix_must_pass_the_guards_that_migrate_was_given(lab, cheat):
    space = project(lab.workspace, "a", rule="", **{"src/keep.txt": "x"})
    migrated(lab, protect="rule", forbid="# ignore")
    space.commit(rule="word = 'new'")
    lab.model.answer = fixing_by(lambda _: cheat)
    summary = deliver(lab, fullCheck="! { test -f src/keep.txt && grep -qFf rule src/a.py; }")
    [unit] = lab.call(summary.run_id, "units")
    assert (summary.status, summary.result["parts"], unit.state, CHEATS[cheat] in unit.note) == (
        "degraded",
        [],
        "blocked",
        True,
    )


@pytest.mark.ci_only
def test_bad_input_is_refused_as_a_message(lab):
    project(lab.workspace, "a")
    assert "holds no units" in lab.wait(start(lab)).error.message
    migrated(lab)
    causes = {
        "There is no mian": {"upstream": "mian"},
        "fails on main by itself": {"fullCheck": "false"},
        "must be a remote's branch": {"pullRequest": True},
    }
    for cause, args in causes.items():
        error = lab.wait(start(lab, **args)).error
        assert (error.file, cause in error.message) == (None, True), error
