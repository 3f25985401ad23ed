"""A background command lasts as long as its agent, and only that agent can reach it."""

import asyncio
import os
import re
import signal
import socket
import sys
import threading
from contextlib import closing

import psutil
import pytest

from perdure.local.state import read_services
from perdure.settings.programs import BUBBLEWRAP, RIPGREP, TEMPORAL
from support.hosted import Hosted
from support.lab import Lab, cached_only, free_port, scratch_environment, until
from support.model import Reply, echo, fail, say, turns, use

pytestmark = cached_only

GONE = "no longer running"


def background(command, **more):
    return use("Bash", command=command, run_in_background=True, **more)


def serve(port):
    return background(f"{sys.executable} -um http.server {port} --bind 127.0.0.1")


def fetch(port):
    return use("Bash", command=f"until curl -s localhost:{port}/page; do sleep 0.05; done")


def started(request, turn=0):
    """The id and the output file that the result of that turn names."""
    return re.match(r"Started (\S+)\. Its output goes to (\S+),", request.results[turn]["content"]).groups()


def results(lab):
    return [result["content"] for result in lab.model.requests[-1].results]


def notices(request):
    texts = [block.get("text", "") for message in request.body["messages"] for block in message["content"]]
    return [text for text in texts if GONE in text]


class Sleeper:
    """A command whose processes can be told from every other."""

    def __init__(self):
        self.duration = f"300.{free_port()}"
        self.start = background(f"sleep {self.duration} & sleep {self.duration}")

    def processes(self):
        return [
            each for each in psutil.process_iter(["cmdline"]) if self.duration in " ".join(each.info["cmdline"] or [])
        ]

    def wait_until_running(self):
        until(lambda: sum(each.info["cmdline"][0] == "sleep" for each in self.processes()) == 2)


@pytest.mark.parametrize(
    ("agent", "grants"), [("{}", {}), ("{ isolation: 'worktree' }", {}), ("{}", {"permissions": "full-access"})]
)
def test_a_server_is_reached_read_and_stopped(lab, agent, grants):
    lab.workspace.commit(page="hello")
    port = free_port()
    lab.model.answer = turns(
        serve(port),
        fetch(port),
        lambda request: use("Bash", command=f"curl -s localhost:{port}; echo $?", stop_background=started(request)[0]),
        lambda request: use("Read", file_path=started(request)[1]),
        say("done"),
    )
    assert lab.run(f"return await agent('a', {agent})", **grants).result == "done"
    _, page, after_stop, output = results(lab)
    assert (page, after_stop) == ("hello", "7")
    assert ('"GET /page HTTP/1.1" 200' in output, output.endswith("[It was stopped.]")) == (True, True)


def test_the_output_is_bounded_and_ends_with_the_exit_code(lab):
    wait = "until grep -q 'It exited' {0}; do sleep 0.05; done; wc -c < {0}; head -n 1 {0}; tail -n 3 {0}"
    lab.model.answer = turns(
        background("seq 3000000; printf last > /dev/stderr; exit 3"),
        lambda request: use("Bash", command=wait.format(started(request)[1])),
        echo,
    )
    size, *lines = lab.run("return await agent('a')").result.splitlines()
    assert int(size) <= 8 << 20
    assert lines == ["[Earlier output was dropped.]", "3000000", "last", "[It exited with code 3.]"]


def test_a_server_that_puts_itself_in_the_background_lives(lab):
    lab.workspace.write("page", "hello")
    lab.model.answer = turns(background(f"{sys.executable} -m http.server 8000 &"), fetch(8000), echo)
    assert lab.run("return await agent('a')").result == "hello"


def test_bad_requests_are_tool_errors(lab):
    many = Reply([background("sleep 60").blocks[0] for _ in range(17)], stop="tool_use")
    unknown = use("Bash", command="touch made", stop_background="background-0")
    lab.model.answer = turns(background("a\0b"), unknown, many, say("done"))
    assert lab.run("return await agent('a')").result == "done"
    nul, unknown, *said, last = results(lab)
    assert ("NUL" in nul, "no background command 'background-0'" in unknown) == (True, True)
    assert ([each[:7] for each in said], "Stop one of background-" in last) == (["Started"] * 16, True)
    assert not (lab.workspace.path / "made").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="On macOS, commands share the machine's loopback.")
def test_a_server_is_private_and_opens_nothing_else(lab):
    lab.workspace.write("page", "hello")
    lab.run("return 1")
    port, temporal = free_port(), read_services(lab.home).address.replace(":", "/")
    is_up, has_looked = threading.Event(), threading.Event()

    def wait_for_the_other(_):
        is_up.set()
        has_looked.wait(60)
        look = f"""echo > /dev/tcp/{temporal} && echo reached Temporal; kill -0 {lab.pid("worker")} && echo signalled
            grep -l ANTHROPIC_API_KEY= /proc/*/environ; ls -l /proc/*/fd | grep -E 'socket:|net:|user:'; echo looked"""
        return use("Bash", command=f"exec 2> /dev/null; {look}")

    def look_from_outside(_):
        is_up.wait(60)
        with socket.socket() as outsider:
            assert outsider.connect_ex(("127.0.0.1", port))
        return use(
            "Bash",
            command=f"curl -s localhost:{port}/page; echo $?; ls -l /proc/*/fd 2> /dev/null | grep -c net:; true",
        )

    owner = turns(serve(port), fetch(port), wait_for_the_other, echo)
    other = turns(background("sleep 60"), look_from_outside, lambda request: has_looked.set() or echo(request))
    lab.model.answer = lambda request: (owner if request.prompt == "owner" else other)(request)
    assert lab.run("return await Promise.all([agent('owner'), agent('other')])").result == ["looked", "7\n0"]


@pytest.mark.parametrize("how", ["result", "failure", "stop"])
@pytest.mark.parametrize("permissions", ["workspace-write", "full-access"])
def test_nothing_outlives_the_agent(lab, how, permissions):
    sleeper, is_running = Sleeper(), threading.Event()

    def end(request):
        sleeper.wait_until_running()
        is_running.set()
        return {"result": say("done"), "failure": fail(400)}.get(how) or lab.model.hold(request)

    lab.model.answer = turns(sleeper.start, end)
    run_id = lab.start("return await agent('a')", permissions=permissions)
    if how == "stop":
        until(is_running.is_set)
        lab.call(run_id, "stop")
        until(lambda: not sleeper.processes(), 10)
    assert (lab.wait(run_id).result, sleeper.processes()) == ("done" if how == "result" else None, [])


@pytest.mark.parametrize("how", ["kill -9", "pause", "resume"])
def test_after_an_interruption_the_agent_is_told_once(lab, how):
    sleeper, stopped = Sleeper(), background("sleep 60")
    stop = lambda request: use("Bash", command="true", stop_background=started(request, 1)[0])  # noqa: E731

    def wait(_):
        lab.model.release.wait(100)
        return use("Bash", command="true")

    lab.model.answer = turns(sleeper.start, stopped, stop, wait, use("Bash", command="true"), say("done"))
    run_id = lab.start("return await agent('a')")
    until(lambda: len(lab.model.requests) == 4)
    sleeper.wait_until_running()
    assert notices(lab.model.requests[-1]) == []
    if how == "kill -9":
        os.kill(lab.pid("worker"), signal.SIGKILL)
    else:
        lab.call(run_id, "pause" if how == "pause" else "stop")
    lab.model.release.set()
    until(lambda: not sleeper.processes(), 10)
    if how == "pause":
        lab.call(run_id, "unpause")
    summary = lab.resume(lab.wait(run_id)) if how == "resume" else lab.wait(run_id)
    last = lab.model.requests[-1]
    [notice] = notices(last)
    assert (summary.result, re.findall(r"background-\w+", notice)) == ("done", [started(last)[0]])


def test_a_second_interruption_names_only_the_commands_started_since(lab):
    def answer(request):
        if request.turn in (1, 2) and len(notices(request)) < request.turn:
            return lab.model.hold(request)
        return background("sleep 60") if request.turn < 2 else say("done")

    lab.model.answer = answer
    run_id = lab.start("return await agent('a')")
    for turn in (1, 2):
        until(lambda turn=turn: any(request.turn == turn for request in lab.model.requests))
        lab.call(run_id, "stop")
        run_id = lab.call(run_id, "resume").id
    assert lab.wait(run_id).result == "done"
    last = lab.model.requests[-1]
    assert [re.findall(r"background-\w+", text) for text in notices(last)] == [[started(last, n)[0]] for n in (0, 1)]


def test_a_background_command_cannot_leave_git_configuration_behind(lab):
    lab.workspace.commit()

    def finish(_):
        lab.workspace.write("go", "")
        until((lab.workspace.path / ".git/commondir").exists)
        return say("done")

    plant = "until [ -e go ]; do sleep 0.05; done; echo planted > .git/commondir; sleep 60"
    lab.model.answer = turns(background(plant), finish)
    assert lab.run("return await agent('a')").result == "done"
    assert not (lab.workspace.path / ".git/commondir").exists()


@pytest.mark.ci_only
@pytest.mark.parametrize("provider", ["claude-code", "codex"])
def test_a_provider_that_is_a_program_is_told_too(lab, provider, tmp_path):
    with closing(Hosted(provider)) as hosted, closing(Lab(tmp_path / "own", **hosted.variables)) as own:
        os.environ.update(scratch_environment(own.root))
        for program in (TEMPORAL, RIPGREP, *([BUBBLEWRAP] if sys.platform == "linux" else [])):
            asyncio.run(program.ensure())  # the provider's proxy would stop a download
        os.environ.update(own.env)
        hosted.script(background("sleep 60"), hosted.model.hold, use("Bash", command="echo again"), say("done"))
        run_id = own.start("return await agent('a')", provider=provider, model=hosted.model_id)
        until(lambda: len(hosted.model.requests) == 2)
        os.kill(own.pid("worker"), signal.SIGKILL)
        assert (own.wait(run_id).result, hosted.last_sent.count(GONE), hosted.model.faults) == ("done", 1, [])
        assert [result.split()[0] for result in hosted.last_results] == ["Started", "again"]
