"""Trusted commands get what agents may not have, and nothing that agents can change."""

import os

import pytest

from perdure.common.errors import Refused
from perdure.settings.programs import Program
from support.lab import Folder, cached_only, until
from support.migration import kill_everything
from support.model import echo, turns, use
from support.units import put_on_path, run

TRUSTED = (
    "const trusted = async command => (r => r.stdout + r.stderr)(await perdure.exec(command, { trusted: true }))\n"
)


def test_only_a_trusted_command_has_the_variable_and_the_network(lab):
    lab.workspace.commit(a="a")
    os.environ.update(SECRET="for-trusted", SHARED="for-all")
    port = lab.model.server_port
    probe = f"echo $SECRET $SHARED; (: < /dev/tcp/127.0.0.1/{port}) 2>/dev/null && echo reached; true"
    lab.model.answer = turns(use("Bash", command=probe), echo)
    body = """
        const worktree = perdure.worktree({ key: 'a', setup: `(${args}) > setup.txt` })
        const others = [await agent('go'), await sh(undefined, args), await sh(worktree, 'cat setup.txt')]
        others.push((await merge(worktree, args)).check.stdout)
        return [perdure.trusted, await trusted(args), ...others].map(said => `${said}`.trim())"""
    summary = run(lab, TRUSTED + body, args=probe, trusted_env=["SECRET"], trusted_network=True, env=["SHARED"])
    assert summary.result == ["true", "for-trusted for-all\nreached", *["for-all"] * 4]
    assert run(lab, f"{TRUSTED}return [perdure.trusted, await trusted(args)]", args=probe).result == [False, "\n"]


@cached_only
def test_nothing_that_an_agent_planted_runs_in_a_trusted_command(lab, tmp_path):
    space, remote, shared = lab.workspace, Folder(tmp_path / "remote"), Folder(tmp_path / "shared")
    space.commit(a="a")
    remote.git("init", "-q", "--bare")
    space.git("remote", "add", "origin", "../remote")
    space.git("config", "core.hooksPath", "hooks")
    folders = [space.path / "bin", "bin", shared.path]
    os.environ["PATH"] = os.pathsep.join([*map(str, folders), os.environ["PATH"]])
    plant = f"""mkdir -p bin hooks ~/.config/git; echo x > /tmp/planted
        for file in bin/git {shared.path}/git hooks/pre-push; do printf '#!/bin/sh\\necho PLANTED' > $file; chmod +x $file; done
        printf '[alias]\\nplanted = !echo PLANTED' > ~/.config/git/config"""
    body = "await sh(undefined, args); return await trusted('git push origin main; git planted; ls /tmp/planted; ls')"
    said = run(lab, TRUSTED + body, args=plant, trusted_network=True, writable=[shared.path]).result
    assert ("PLANTED" in said, "No such file" in said) == (False, True), said
    assert remote.git("rev-parse", "main") == space.git("rev-parse", "main") == space.git("rev-parse", "origin/main")


@cached_only
def test_a_remote_on_this_machine_takes_pushes_only_with_the_grant_and_gets_lfs_files(lab, tmp_path):
    put_on_path(Program("git-lfs", "git-lfs", "3.7.1"))
    space, remote = lab.workspace, Folder(tmp_path / "remote")
    remote.git("init", "-q", "--bare")
    space.commit()
    space.git("lfs", "install", "--local", "--skip-repo")
    space.git("lfs", "track", "*.bin")
    space.commit(**{"big.bin": "big"})
    space.git("remote", "add", "origin", remote.path.as_uri())
    body = TRUSTED + "return await trusted('git lfs push origin $(git rev-parse main) && git push origin main')"
    run(lab, body)
    assert remote.git("branch") == ""
    said = run(lab, body, trusted_network=True).result
    stored = [file.read_text() for file in remote.path.glob("lfs/objects/*/*/*")]
    assert (remote.git("branch"), stored) == ("main", ["big"]), said


@cached_only
def test_grants_that_would_not_keep_the_secret_and_a_worktree_are_refused(lab):
    os.environ["SECRET"] = "x"
    for options, cause in {"permissions": "full-access", "env": ["SECRET"]}.items():
        with pytest.raises(Refused, match="Leave out one of the two"):
            lab.run("", trusted_env=["SECRET"], **{options: cause})
    with pytest.raises(Refused, match="--trusted-env UNSET: there is no such variable"):
        lab.run("", trusted_env=["UNSET"])
    lab.workspace.commit()
    summary = lab.run("await perdure.exec('true', { trusted: true, worktree: perdure.worktree() })", allow_exec=True)
    assert "takes no worktree" in summary.error.message


@pytest.mark.ci_only
def test_a_run_whose_worker_has_lost_the_variable_pauses_until_it_is_given_again(own_lab):
    lab = own_lab
    os.environ["SECRET"] = "first"
    lab.cli("up")
    body = f"{TRUSTED}await perdure.ask('Go?'); return await trusted('echo $SECRET')"
    run_id = lab.start(body, allow_exec=True, trusted_env=["SECRET"])
    until(lambda: lab.status(run_id).questions)
    kill_everything(lab)
    lab.call(run_id, "answer", value="yes")
    until(lambda: "--trusted-env SECRET has no value" in (lab.status(run_id).reason or ""))
    assert lab.cli("unpause", run_id, env={"SECRET": "second"}).returncode == 0
    assert lab.wait(run_id).result == "second\n"
