"""perdure.diff, and the files of perdure.merged({ details: true }), with real git."""

import os
import signal

import pytest

from support.lab import cached_only, until
from support.model import say, turns, use
from support.units import HELPERS, resume, run

LINES = "".join(f"line {n}\n" for n in range(20))
DIFF = """const worktree = perdure.worktree({ key: 'u' })
    await sh(worktree, args)
    const diff = await perdure.diff(worktree)
    await perdure.merge(worktree)
    await unit('unchanged', 'true')
    return [diff, await perdure.merged({ details: true })]"""


def rows(files):
    return {each["path"]: (each["status"], each["from"], each["added"], each["removed"]) for each in files}


@cached_only
def test_a_diff_shows_what_a_merge_takes_whatever_was_committed_staged_or_hidden(lab):
    files = {"test.py": "test\n", "old.js": LINES, "staged": "1\n", "hidden": "1\n", ".gitignore": "ignored\n"}
    lab.workspace.commit(**files)
    command = r"""git rm -q test.py; git commit -qm hide; git mv old.js new.ts; echo more >> new.ts
        echo 2 > staged; git add staged; echo 3 > staged; printf '\0\1' > image; touch ignored
        echo '* -diff' > .gitattributes; git update-index --assume-unchanged hidden; echo '# noqa' >> hidden
        for name in ':colon' $'tab\tand\nline' 'é "ü"' $'bad\xff' -dash; do echo "x$name" | head -1 > "./$name"; done"""
    diff, merged = run(lab, DIFF, args=command).result
    added = (".gitattributes", ":colon", "tab\tand\nline", 'é "ü"', "bad\ufffd", "-dash")
    assert rows(diff["files"]) == {
        "test.py": ("deleted", None, 0, 1),
        "new.ts": ("renamed", "old.js", 1, 0),
        "staged": ("modified", None, 1, 1),
        "hidden": ("modified", None, 1, 0),
        "image": ("added", None, None, None),
        **dict.fromkeys(added, ("added", None, 1, 0)),
    }
    assert ({"+# noqa", "+3", "-test"} <= set(diff["patch"].splitlines()), diff["truncated"]) == (True, False)
    assert [(each["key"], each["files"]) for each in merged] == [("u", diff["files"]), ("unchanged", [])]
    assert [each["commit"] for each in merged] == lab.workspace.git("rev-parse", "out~", "out").split()


@cached_only
def test_paths_are_given_from_a_workspace_that_is_a_subfolder_and_a_long_patch_is_cut(lab):
    lab.workspace.commit(**{"app/a": "a\n", "top": "top\n"})
    command = "echo b > a; echo b > ../top; seq 400000 > long"
    options = {"workspace": lab.workspace.path / "app", "permissions": "full-access"}
    diff, [merged, _] = run(lab, DIFF, args=command, **options).result
    assert (list(rows(diff["files"])), merged["files"]) == (["a", "long", "../top"], diff["files"])
    assert (diff["truncated"], diff["patch"].splitlines()[0]) == (True, "diff --git a/app/a b/app/a")


def test_a_resume_takes_a_diff_again_unless_its_tree_has_been_merged(lab):
    lab.workspace.commit(a="a\n")
    lab.model.answer = turns(use("Bash", command="echo b >> a"), say("done"))
    body = """const worktree = perdure.worktree({ key: 'u' })
        await agent('edit', { worktree })
        const { patch } = await perdure.diff(worktree)
        await agent(patch, { worktree, agentType: 'Explore' })
        if (args) await perdure.merge(worktree)
        return patch"""
    first = run(lab, body, args=False)
    second = lab.resume(first, args=True)
    assert (second.result, second.calls.live, lab.model.prompts) == (first.result, 2, [])
    third = resume(lab, second, body)
    assert (third.result, third.calls.live, "+b" in first.result) == (first.result, 0, True)


@pytest.mark.ci_only
@cached_only
def test_a_diff_and_a_scratch_tree_survive_a_killed_worker(lab, tmp_path):
    lab.workspace.commit(a="a\n")
    (marks := tmp_path / "marks").mkdir()
    body = """const worktree = perdure.worktree({ scratch: true, setup: args })
        return (await perdure.diff(worktree)).files.map(file => file.path)"""
    setup = f"echo b > b; test -e {marks}/begun || {{ touch half {marks}/begun; sleep 100; }}"
    run_id = lab.start(HELPERS + body, args=setup, allow_exec=True, writable=[marks])
    until((marks / "begun").exists)
    os.kill(lab.pid("worker"), signal.SIGKILL)
    summary = lab.wait(run_id)
    assert (summary.result, summary.trees, lab.workspace.git("for-each-ref", "refs/perdure")) == (["b"], (), "")
