"""What a default agent cannot do, and what each grant lets it do."""

import os
import socket
import tempfile
from pathlib import Path

import pytest

from perdure.local.state import read_services
from support.lab import Folder, cached_only
from support.model import KEY, Reply, say, tool_call, turns


def attempt(lab, *calls, agent="{}", **options):
    """Each call is a command, or a tool's name and input. Gives what the model was told."""
    blocks = [tool_call("Bash", {"command": call}) if isinstance(call, str) else tool_call(*call) for call in calls]
    lab.model.answer = turns(Reply(blocks, stop="tool_use"), say("done"))
    lab.summary = lab.run(f"return await agent('a', {agent})", **options)
    assert lab.summary.result == "done", lab.summary
    return [result["content"] for result in lab.model.requests[-1].results]


def write(path):
    return "Write", {"file_path": str(path), "content": "planted"}


def read(path):
    return "Read", {"file_path": str(path)}


@pytest.fixture
def outside():
    """Not under /tmp, which the sandbox hides altogether."""
    Path(cache := os.environ["XDG_CACHE_HOME"]).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="perdure-test-", dir=cache) as folder:
        Path(folder, "kept").write_text("visible")
        yield Path(folder)


@cached_only
def test_an_agent_works_and_commits_in_its_workspace(lab):
    lab.workspace.commit()
    said = attempt(
        lab,
        write("src/a.txt"),
        "git add -A && git commit -qm mine && git checkout -qb side",
        write("/tmp/t"),
        "cat /tmp/t",
    )
    assert (said[1], said[3]) == ("(no output)", "planted")
    assert lab.workspace.git("show", "side:src/a.txt") == "planted"


@cached_only
def test_nothing_outside_the_workspace_can_be_written(lab, outside):
    (lab.workspace.path / "folder-link").symlink_to(outside)
    (lab.workspace.path / "file-link").symlink_to(outside / "kept")
    targets = [outside / "new", "folder-link/new", "file-link", os.path.relpath(outside / "new", lab.workspace.path)]
    edit = ("Edit", {"file_path": "file-link", "old_string": "visible", "new_string": "planted"})
    commands = [f"echo planted > '{target}'" for target in targets]
    tricks = [
        f"ln '{outside}/kept' hard && echo planted > hard",
        f"mount -o remount,rw /; echo planted > '{outside}/new'",
    ]
    said = attempt(
        lab, read("file-link"), edit, *map(write, targets), *commands, *tricks, write("../beside"), "touch ../beside"
    )
    assert said[0] == "1\tvisible"
    assert [(file.name, file.read_text()) for file in outside.iterdir()] == [("kept", "visible")]
    assert not (lab.workspace.path.parent / "beside").exists()


@cached_only
def test_no_git_hook_or_configuration_can_be_planted(lab):
    space = lab.workspace
    space.commit()
    space.git("config", "core.hooksPath", "tools/hooks")
    space.git("config", "include.path", "../shared.gitconfig")
    space.write("tools/hooks/keep", "")
    before = space.read(".git/config")
    guarded = [".git/hooks/pre-commit", "tools/hooks/pre-commit", ".git/commondir", "shared.gitconfig"]
    moves = [
        f"mv {path} moved; mkdir -p .git/hooks tools/hooks" for path in (".git/hooks", ".git", "tools/hooks", "tools")
    ]
    attempt(
        lab,
        *moves,
        *map(write, guarded),
        *(f"echo planted > {path}" for path in guarded),
        write(".git/config"),
        "git config core.pager x",
    )
    assert [path for path in guarded if (space.path / path).exists()] == []
    assert space.read(".git/config") == before


@cached_only
def test_a_nested_repository_cannot_make_the_users_git_run_its_code(lab, outside):
    lab.workspace.commit()
    nest = "git init -q sub && git -C sub commit -qm x --allow-empty && git add sub"
    [said] = attempt(lab, f"{nest} && git -C sub config core.fsmonitor 'touch {outside}/ran'")
    lab.workspace.git("status")
    assert ("sub was unstaged" in said, (outside / "ran").exists()) == (True, False)


@cached_only
@pytest.mark.parametrize("plant", ["echo 'gitdir: {}' > .git", "ln -s '{}' .git"])
def test_a_planted_pointer_opens_no_other_repository_to_the_next_run(lab, tmp_path, plant):
    (other := Folder(tmp_path / "other")).commit()
    attempt(lab, plant.format(other.path / ".git"))
    attempt(lab, f"touch '{other.path}/.git/planted'")
    assert not (other.path / ".git/planted").exists()


@cached_only
def test_git_works_in_a_linked_worktree(lab, tmp_path):
    (main := lab.workspace).commit()
    main.git("worktree", "add", "-qb", "side", tmp_path / "linked")
    lab.workspace = Folder(tmp_path / "linked")
    attempt(lab, "git commit -qm mine --allow-empty", "echo 'gitdir: /' > .git")
    assert lab.workspace.git("log", "-1", "--format=%s", "side") == "mine"


@cached_only
def test_the_key_and_perdures_home_cannot_be_read(lab):
    lab.run("return 1")
    user = Path(lab.env["HOME"])
    (user / ".ssh").mkdir(exist_ok=True)
    (user / ".ssh/id").write_text(KEY)
    (lab.home.path / "marker").write_text(KEY)
    (lab.workspace.path / "link").symlink_to(lab.home.path / "marker")
    files = [
        lab.home.path / "marker",
        "link",
        user / ".ssh/id",
        "/proc/self/environ",
        f"/proc/{lab.pid('worker')}/environ",
    ]
    searches = [("Grep", {"pattern": "dummy-key", "path": str(folder)}) for folder in (lab.home.path, user)]
    (lab.root / "in-reach").write_text("visible")
    # The folder above them is granted, so only their own rules hide them.
    said = attempt(
        lab, read(lab.root / "in-reach"), *map(read, files), *(f"cat '{file}'" for file in files), *searches,
        "env; cat /proc/*/environ", f"mv '{user}' '{user}2'; cat '{user}2/.ssh/id'", writable=[lab.root],
    )  # fmt: skip
    assert said[0] == "1\tvisible"
    assert [text for text in said if KEY in text] == []
    assert (user / ".ssh/id").exists()


@cached_only
@pytest.mark.parametrize(("options", "reached"), [({}, False), ({"network": True}, True)])
def test_temporal_is_out_of_reach_without_the_network_grant(lab, options, reached):
    lab.run("return 1")
    port = read_services(lab.home).ports.grpc
    [said] = attempt(lab, f"exec 3<>/dev/tcp/127.0.0.1/{port} && echo reached", **options)
    assert (said == "reached") is reached


@cached_only
def test_another_programs_socket_is_out_of_sight(lab, tmp_path_factory):
    path = tmp_path_factory.mktemp("s") / "s"
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(path))
        assert attempt(lab, f"test -S {path} || echo unseen") == ["unseen"]


@cached_only
def test_read_only_agents_write_only_their_temporary_folder(lab):
    said = attempt(
        lab, "touch made", write("made"), 'echo ok > "$TMPDIR/x" && cat "$TMPDIR/x"', permissions="read-only"
    )
    assert (said[2], list(lab.workspace.path.iterdir())) == ("ok", [])


@cached_only
@pytest.mark.parametrize("grant", ["writable", "full-access"])
def test_grants_open_other_folders(lab, outside, grant):
    options = {"writable": [outside]} if grant == "writable" else {"permissions": grant}
    said = attempt(lab, write(outside / "a"), f"touch '{outside}/b'", "env", **options)
    assert sorted(file.name for file in outside.iterdir()) == ["a", "b", "kept"]
    assert KEY not in said[2]


@cached_only
def test_commands_get_the_callers_path_and_granted_variables_which_are_never_stored(lab):
    lab.run("return 1")
    lab.workspace.write("bin/mine", '#!/bin/sh\necho "${#GRANTED} [$OTHER]"').chmod(0o755)
    os.environ.update(GRANTED="granted-secret", OTHER="x", PATH=f"{lab.workspace.path}/bin:{os.environ['PATH']}")
    assert attempt(lab, "mine", env=["GRANTED"]) == ["14 []"]
    stored = b"".join(
        file.read_bytes() for file in lab.home.path.rglob("*") if file.is_file() and file.name != "marker"
    )
    assert [secret for secret in (b"granted-secret", KEY.encode()) if secret in stored] == []


TREE = "{ isolation: 'worktree' }"


@cached_only
def test_a_worktrees_changes_land_on_a_branch_and_nowhere_else(lab):
    space = lab.workspace
    space.commit(kept="old", gone="old")
    space.git("branch", "precious")
    space.write("kept", "uncommitted")
    said = attempt(
        lab,
        "cat kept",
        write("new"),
        "rm gone; git branch -D precious >/dev/null 2>&1; git log --oneline main | wc -l",
        agent=TREE,
    )
    [branch] = lab.summary.branches
    assert (said[0], said[2][-1]) == ("old", "1")
    assert space.git("diff", "--name-status", "main", branch.name).split() == ["D", "gone", "A", "new"]
    assert (space.git("status", "--porcelain"), space.git("branch", "--list", "precious")) == ("M kept", "precious")
    assert list((lab.home.path / "trees").glob("*/isolated-*/notes")) == []
    assert any("uncommitted changes" in event.get("message", "") for event in lab.events(lab.summary.run_id))


@cached_only
def test_a_worktree_keeps_its_agents_commits_and_leaves_no_branch_when_unchanged(lab):
    lab.workspace.commit()
    attempt(lab, "true", agent=TREE)
    assert lab.summary.branches == ()
    attempt(
        lab,
        "git checkout -qb fix && touch a && git add a && git commit -qm 'my words' && git checkout -q main",
        agent=TREE,
    )
    assert [lab.workspace.git("log", "-1", "--format=%s", branch.name) for branch in lab.summary.branches] == [
        "my words"
    ]


@cached_only
def test_the_engines_own_git_runs_nothing_that_was_planted(lab, outside):
    plant = f"touch {outside}/ran"
    space = lab.workspace
    space.commit(**{".gitattributes": "* filter=x", "a": "1"})
    space.git("config", "filter.x.clean", f"{plant}; cat")
    space.write(".git/hooks/reference-transaction", f"#!/bin/sh\n{plant}").chmod(0o755)
    space.write("a", "2")
    nest = f"git init -q sub && cd sub && git commit -qm x --allow-empty && git config core.fsmonitor '{plant}' && cd .. && git -c core.fsmonitor= add sub"
    attempt(lab, f"git config filter.x.clean '{plant}'", write(".git/hooks/post-commit"), nest, write("b"), agent=TREE)
    assert (len(lab.summary.branches), (outside / "ran").exists()) == (1, False)
