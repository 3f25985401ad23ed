"""The option `thread` of agent(). The scripted model refuses thinking whose prefix has changed."""

import os
import signal
from contextlib import closing

import pytest

from support.hosted import Hosted
from support.lab import Lab, cached_only, until
from support.model import deliver, fail, say, use

TALK = "const said = []; for (const [prompt, options] of args) said.push(await agent(prompt, options)); return said"
T = {"thread": "t"}


def texts(request):
    return [block["text"] for message in request.body["messages"] for block in message["content"] if "text" in block]


def kinds(request):
    return {block["type"] for message in request.body["messages"] for block in message["content"]}


def answer(request):
    if "rejected" in (last := texts(request)[-1]):  # also when it is asked to shorten that conversation
        return fail(400)
    if last == "look" and request.body["messages"][-1]["content"][-1]["type"] == "text":
        return use("Bash", command="echo seen")
    return deliver({"n": 1}) if "StructuredOutput" in request.tools else say(last.upper())


def talk(lab, *calls):
    lab.model.answer = answer
    return lab.run(TALK, args=calls)


def test_a_call_holds_its_threads_conversation_without_any_call_that_failed(lab):
    summary = talk(lab, ["look", T], ["other", {"thread": "u"}], ["rejected", T], ["next", T], ["alone", {}])
    assert summary.result == ["LOOK", "OTHER", None, "NEXT", "ALONE"]
    other, following, alone = (each for each in lab.model.requests if texts(each)[-1] in ("other", "next", "alone"))
    assert (texts(other), texts(following), texts(alone)) == (["other"], ["look", "LOOK", "next"], ["alone"])
    assert (following.results[0]["content"].strip(), "thinking" in kinds(following)) == ("seen", True)


@cached_only
def test_a_thread_outlasts_a_change_of_model_or_schema(lab):
    schema = {"schema": {"type": "object"}}
    options = [T, T | {"model": "haiku"}, T | schema, T | schema, T]
    assert talk(lab, *zip("abcde", options, strict=True)).result == ["A", "B", {"n": 1}, {"n": 1}, "E"]
    assert texts(lab.model.requests[-1]) == ["a", "A", "b", "B", "c", "d", "e"]
    assert ["thinking" in kinds(request) for request in lab.model.requests] == [False, False, False, True, False]


def test_a_resume_reuses_a_thread_up_to_its_first_change(lab):
    first = talk(lab, ["a", {}], ["b", {}])
    second = lab.resume(first, args=[["a", T], ["b", T], ["c", T]])
    assert [texts(request) for request in lab.model.requests] == [["a", "A", "b"], ["a", "A", "b", "B", "c"]]
    third = lab.resume(second, args=[["a", T], ["b", T], ["c", T], ["d", T]])
    assert [texts(request) for request in lab.model.requests] == [["a", "A", "b", "B", "c", "C", "d"]]
    lab.resume(third, args=[["a", T], ["edited", T], ["c", T]])
    assert [texts(request)[2:] for request in lab.model.requests] == [["edited"], ["edited", "EDITED", "c"]]


@pytest.mark.ci_only
@cached_only
def test_a_call_keeps_its_thread_after_a_kill_a_restart_and_a_stop(lab):
    lab.model.answer = lambda request: lab.model.hold(request) if request.turn else answer(request)
    run_id = lab.start(TALK, args=[["a", T], ["b", T], ["c", T]])
    steps = (lambda: os.kill(lab.pid("worker"), signal.SIGKILL), lambda: lab.call(run_id, "restart", call=2))
    for count, step in enumerate((*steps, lambda: lab.call(run_id, "stop")), 2):
        until(lambda count=count: len(lab.model.requests) == count)
        step()
    assert [texts(request) for request in lab.model.requests[1:]] == [["a", "A", "b"]] * 3
    lab.model.answer = answer
    assert lab.resume(lab.wait(run_id)).result == ["A", "B", "C"]
    assert texts(lab.model.requests[-1]) == ["a", "A", "b", "B", "c"]


@cached_only
def test_a_thread_takes_one_call_at_a_time(lab):
    body = "return await Promise.all(['a', 'b'].map(p => agent(p, { thread: 1 }).catch(error => error.code)))"
    assert lab.run(body).result == ["ok", "thread_busy"]


@pytest.mark.ci_only
@pytest.mark.parametrize("name", ["claude-code", "codex"])
def test_a_program_is_told_the_thread_and_the_whole_next_prompt(tmp_path, own_lab, name):
    own_lab.run("")  # the programs are fetched first, since the trap would stop a download
    with closing(Hosted(name)) as hosted, closing(Lab(tmp_path / "hosted", **hosted.variables)) as lab:
        os.environ.update(lab.env)
        hosted.script(use("Bash", command="echo se''en"), say("my first answer"), say("my second answer"))
        calls = [["the task", T], [long := "fix this " * 5000 + "now", T]]
        summary = lab.run(TALK, args=calls, provider=name, model=hosted.model_id)
        assert summary.result == ["my first answer", "my second answer"]
        assert all(text in hosted.last_sent for text in ("the task", "seen", "my first answer", long))
        assert (hosted.model.faults, hosted.trap.caught) == ([], [])
