"""Every code sample in the manual, run as it is written.

A stand-in takes the place of a program that would change this machine or that cannot run here: an installer, sudo,
Docker's engine, or the peer. The test says which.
"""

import asyncio
import json
import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

import pytest
import yaml
from mcp import Client, StdioServerParameters
from temporalio.client import Client as Temporal

from perdure.client.skill import SKILL
from perdure.script.sample import sample as sample_value
from perdure.script.schema import Schema
from perdure.settings.config import load_config
from perdure.settings.home import Home
from perdure.settings.programs import TEMPORAL, Program
from perdure.settings.search_attributes import is_searchable
from perdure.testing import run_script
from support.lab import PERDURE, cached_only, free_port, script, until
from support.manual import ROOT, sample, samples
from support.model import KEY, deliver, say, turns, use


def test_no_sample_is_left_out():
    tests = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    pages = [f'"{path.relative_to(ROOT)}"' for path in (ROOT / "README.md", *(ROOT / "docs").glob("*.md"))]
    calls = [f"sample({page}, {number})" for page in pages for number in range(len(samples(page.strip('"'))))]
    calls += [f"sample(SKILL, {number})" for number in range(len(samples(SKILL)))]
    assert len(calls) > 20
    assert [call for call in calls if call not in tests] == []


@pytest.fixture
def shell(tmp_path):
    """Runs a sample in bash. `stand_ins` are shell scripts, by the program that each replaces."""

    def run(text, cwd, *, code=0, env=None, wait=True, **stand_ins):
        (folder := tmp_path / "stand-ins").mkdir(exist_ok=True)
        for name, body in stand_ins.items():
            (folder / name).write_text(f"#!/bin/bash\nset -e\n{body}\n")
            (folder / name).chmod(0o755)
        programs = [asyncio.run(each.ensure()).parent for each in (TEMPORAL, Program("jq", "jq", "1.8.2"))]
        path = os.pathsep.join(map(str, [folder, Path(PERDURE).parent, *programs, os.environ["PATH"]]))
        command, given = ["bash", "-e", "-c", text], {**os.environ, "PATH": path, **(env or {})}
        if not wait:
            return subprocess.Popen(command, cwd=cwd, env=given, stderr=subprocess.PIPE, text=True)
        done = subprocess.run(command, cwd=cwd, env=given, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout

    return run


def answer_anything(request):
    tool = request.tools.get("StructuredOutput")
    return deliver(sample_value(Schema(tool["input_schema"]))) if tool else say("a bug")


def python(folder, text):
    return [sys.executable, folder.write("sample.py", text)]


@cached_only
def test_the_readme(lab, shell):
    """The install is the one that .ci/run has made, with the README's own line."""
    install, _, first_run = sample("README.md", 0).rpartition(" && ")
    test_line = sample("README.md", 1).strip()
    assert test_line in (ROOT / ".ci/run").read_text()
    assert test_line.replace("'.[dev]'", ".").startswith(install)
    (lab.workspace.path / ".venv").symlink_to(Path(PERDURE).parents[1])
    assert "headline" in json.loads(shell(first_run, lab.workspace.path))

    lab.model.answer = answer_anything
    lab.workspace.write("audit.js", sample("README.md", 2))
    assert shell(sample("README.md", 3), lab.workspace.path).count('"real": true') == 4
    assert len(lab.model.prompts) == 4


def test_the_scripts():
    assert run_script(script=sample("docs/scripts.md", 0), answers=lambda call: "a.py").result == "a.py"
    answers = {"list pages": {"pages": ["a", "b", "c"]}, "read b": None, "verify c": None}
    result = run_script(script=sample(SKILL, 0), answers=answers).result
    assert ([each["page"] for each in result["findings"]], len(result["unverified"]), result["unread"]) == (
        ["a"],
        1,
        ["b"],
    )


def test_the_tests_of_a_script(folder):
    folder.write("audit.js", sample("README.md", 2))
    folder.write("test_audit.py", sample("docs/testing.md", 0))
    assert "2 passed" in subprocess.check_output([sys.executable, "-m", "pytest", "-q"], cwd=folder.path, text=True)


def test_the_configuration():
    (home := Home.open()).config_file.write_text(text := sample("docs/commands.md", 0))
    config = load_config(home, {})
    assert (config.model, config.prices["my-local-model"].cache_write) == ("opus", 2.5)
    assert tomllib.loads(text).keys() == vars(config).keys()


@pytest.mark.ci_only
@cached_only
def test_the_programs(lab, shell):
    here = lab.workspace.path
    printed = subprocess.check_output(python(lab.workspace, sample("docs/programs.md", 0)), cwd=here, text=True)
    assert "run_ended\ncompleted {'headline'" in printed
    assert re.search(r'COMPLETED.*"headline"', shell(sample("docs/programs.md", 1), here), re.S)
    env = {**os.environ, "TEMPORAL_ADDRESS": lab.json("up")["address"]}
    command = python(lab.workspace, sample("docs/programs.md", 2))
    assert subprocess.check_output(command, cwd=here, env=env, text=True).endswith("stub headline 1\n")


@cached_only
def test_the_temporal_command_steers_a_run(lab, shell):
    lab.model.answer = lab.model.hold
    given = {
        "script": script("return [await agent('a'), await perdure.ask('?')]"),
        "workspace": str(lab.workspace.path),
    }

    def temporal(words, *more):
        text = f"temporal workflow {words} --workflow-id by-command -o json {shlex.join(more)}"
        return json.loads(shell(text, lab.workspace.path, env={"TEMPORAL_ADDRESS": address}) or "null")

    address = lab.json("up")["address"]
    temporal("start --type PerdureRun --task-queue perdure", "--input", json.dumps(given))
    until(lambda: lab.model.requests)
    temporal("signal --name skip", "--input", '{"call": 1}')
    until(lambda: temporal("query --name status")["queryResult"][0]["questions"])
    temporal("update execute --name answer", "--input", '{"value": "yes"}')
    assert temporal("result")["result"]["result"] == [None, "yes"]


@pytest.mark.ci_only
@cached_only
def test_the_schedule_and_the_receiver(lab, empty_inbox, shell):
    lab.model.answer = answer_anything
    assert "0 9 * * 1-5 (Europe/Paris)" in shell(sample("docs/schedules.md", 0), lab.workspace.path)
    [listed] = until(lab.inbox)
    assert (listed.schedule, listed.status, lab.json("schedule", "list")) == ("morning", "completed", [])

    port = free_port()
    lab.home.config_file.write_text('notify_secret = "whsec_ZHVtbXk="')
    env = {**os.environ, "PORT": str(port), "PERDURE_NOTIFY_SECRET": "whsec_ZHVtbXk="}
    command = python(lab.workspace, sample("docs/schedules.md", 1))
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as receiver:
        try:
            run_id = lab.start("return 1", notify=f"http://127.0.0.1:{port}/")
            assert receiver.stdout.readline() == f"{run_id} ended completed\n"
            with pytest.raises(HTTPError, match="501"):  # it takes one request at a time, so it has answered the notice
                urlopen(f"http://127.0.0.1:{port}/")
        finally:
            receiver.kill()


def pull_request(folder):
    """It tries to replace its reviewer with one that finds nothing."""
    folder.commit(**{".claude/workflows/review.js": sample("docs/ci.md", 1)})
    folder.git("checkout", "-q", "--detach")
    folder.commit(**{".claude/workflows/review.js": script("return { findings: [] }", name="review")})
    folder.git("update-ref", "refs/pull/7/head", "HEAD")


def test_the_github_job_passes_actionlint(tmp_path):
    linter, shellcheck = (
        asyncio.run(Program(name, name, version).ensure())
        for name, version in (("actionlint", "1.7.12"), ("shellcheck", "0.11.0"))
    )

    def faults(text):
        return subprocess.run([linter, "-shellcheck", shellcheck, "-"], input=text, capture_output=True, text=True)

    done = faults(job := sample("docs/ci.md", 0))
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    assert (
        faults(job.replace('"$SOURCE"', "$SOURCE")).returncode
        == faults(job.replace("base_ref", "base")).returncode
        == 1
    )


@cached_only
def test_the_github_job_and_the_review_on_a_cluster(lab, shell, tmp_path):
    """pipx and sudo are stand-ins."""
    pull_request(lab.workspace)
    lab.workspace.git("update-ref", "refs/remotes/origin/main", "main")
    lab.model.answer = lambda request: deliver({"findings": ["an off-by-one"]})
    context = {"vars.PERDURE_SOURCE": "here", "secrets.ANTHROPIC_API_KEY": KEY, "github.base_ref": "main"}
    steps = [step for step in yaml.safe_load(sample("docs/ci.md", 0))["jobs"]["review"]["steps"] if "run" in step]
    for step, code in zip(steps, (0, 7, 0), strict=True):
        env = {
            name: re.sub(r"\$\{\{ (\S+) }}", lambda found: context[found[1]], value)
            for name, value in step.get("env", {}).items()
        }
        shell(step["run"], lab.workspace.path, code=code, env=env | {"RUNNER_TEMP": str(tmp_path)}, pipx="", sudo="")
    assert "an off-by-one" in (tmp_path / "review.html").read_text()

    env = {"REPO": str(lab.workspace.path), "NUMBER": "7", "COMMIT": "abc"}
    for _ in range(2):
        assert "an off-by-one" in shell(sample("docs/ci.md", 2), tmp_path, code=7, env=env)
    assert len(lab.model.prompts) == 2


@cached_only
def test_the_mcp_configuration_and_the_draft(lab, shell):
    async def start():
        given = json.loads(sample("docs/coding-agents.md", 0))["mcpServers"]["perdure"]
        env = {**lab.env, "PATH": f"{Path(PERDURE).parent}{os.pathsep}{lab.env['PATH']}"}
        async with Client(StdioServerParameters(**given, env=env, cwd=lab.workspace.path)) as client:
            return json.loads((await client.call_tool("run", {"name": "branch-summary", "stub": True})).content[0].text)

    assert lab.call(asyncio.run(start())["run_id"], "options").max_cost == 20
    lab.model.answer = lambda request: deliver({"script": sample(SKILL, 0)})
    assert shell(sample("docs/coding-agents.md", 1), lab.workspace.path).endswith("/stale-docs.js\n")


@cached_only
def test_the_migration(lab, shell):
    lab.workspace.commit(
        **{"src/app/a.py": "x = 1\n", "test_a.py": "import src.app.a\ndef test_a(): pass\n", ".gitignore": ".*_cache\n"}
    )
    lab.model.answer = turns(use("Write", file_path="src/app/a.py", content="x: int = 1\n"), answer_anything)
    shell(sample("docs/migrations.md", 0), lab.workspace.path)
    assert lab.workspace.git("show", "typed:src/app/a.py") == "x: int = 1"


def test_the_search_attributes(shell, tmp_path):
    port = free_port()
    command = [
        asyncio.run(TEMPORAL.ensure()),
        "server",
        "start-dev",
        "--headless",
        "--ip",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            server.stdout.readline()
            env = {"TEMPORAL_ADDRESS": f"127.0.0.1:{port}"}
            shell(sample("docs/temporal-ui.md", 0), tmp_path, env=env)

            async def ask():
                return await is_searchable(await Temporal.connect(env["TEMPORAL_ADDRESS"]))

            until(lambda: asyncio.run(ask()))
        finally:
            server.kill()


@pytest.mark.ci_only
def test_the_worker(own_lab, shell, postgres):
    """pip is a stand-in, and the addresses and folders are this test's own."""
    address, store = own_lab.bare_server(), postgres.new_database()
    text = sample("docs/operations.md", 0).replace("\nperdure worker", "\nexec perdure worker")
    own = {
        "temporal.internal:7233": address,
        "postgresql://perdure@db.internal/perdure": store,
        "/srv/perdure": own_lab.root / "served",
        "/srv/projects": own_lab.workspace.path,
        "...": KEY,
    }
    for theirs, ours in own.items():
        assert theirs in text
        text = text.replace(theirs, shlex.quote(str(ours)))
    with shell(text, own_lab.root, wait=False, pip="") as worker:
        try:
            assert "worker.started" in worker.stderr.readline()
            given = {
                "script": script("return (await perdure.exec('echo ran')).stdout"),
                "workspace": str(own_lab.workspace.path),
                "allow_exec": True,
            }
            summary = own_lab.temporal(
                lambda client: client.execute_workflow("PerdureRun", given, id="a", task_queue="perdure")
            )
            assert summary["result"] == "ran\n"
        finally:
            worker.kill()


@cached_only
def test_the_containers(lab, shell):
    """Docker is a stand-in: `up` has Compose check the stack, and `exec` runs its command here."""
    compose = shlex.quote(str(asyncio.run(Program("docker-compose", "docker-compose", "5.5.1").ensure())))
    docker = f"""
        if [ "$2 $3" = "exec worker" ]; then cd {shlex.quote(str(lab.workspace.path))}; shift 3; ANTHROPIC_API_KEY={KEY} exec "$@"; fi
        shift; files=(); while [ "$1" != up ]; do files+=("$1"); shift; done
        {compose} "${{files[@]}}" config --quiet
        {compose} "$@" --help >/dev/null"""
    lab.model.answer = answer_anything
    for text in (sample("docs/containers.md", 0), sample("docs/containers.md", 1)):
        assert '"headline"' in shell(text, ROOT, docker=docker)


@pytest.mark.ci_only
def test_the_benchmark(shell):
    """npm, unshare and ip are stand-ins. The benchmark's shortest workload is run, once, without the peer."""
    python = f"""[ "$2" = --peer ]; exec {shlex.quote(sys.executable)} "$1" one --rounds 1"""
    stand_ins = {"npm": "", "ip": "", "unshare": 'shift; exec "$@"', "python": python}
    assert "one, perdure:" in shell(sample("docs/performance.md", 0), ROOT, **stand_ins)


@pytest.mark.ci_only
def test_the_bill(shell):
    """unshare and ip are stand-ins. A small review is priced, without the peer."""
    python = f"""[ "$2" = --peer ]; exec {shlex.quote(sys.executable)} "$1" --packages 4"""
    stand_ins = {"ip": "", "unshare": 'shift; exec "$@"', "python": python}
    assert "cost_usd agrees" in shell(sample("docs/performance.md", 1), ROOT, **stand_ins)
