"""perdure.ask, from the command line and at a terminal."""

import os
import pty

import pytest

from support.lab import cached_only, script, until

COUNT = (
    "return await perdure.ask('How many?', { detail: 'Pick \\x1b[31mone', schema: { type: 'integer', minimum: 1 } })"
)


@pytest.mark.ci_only
@cached_only
def test_a_question_survives_down_and_up_and_refuses_a_bad_answer(lab, empty_inbox):
    asked = lab.cli("run", "--script", script(COUNT), "--id", "asking")
    assert (asked.returncode, "perdure answer asking" in asked.stderr, "\x1b" in asked.stderr) == (5, True, False)
    lab.cli("down")
    assert [(each["run_id"], each["questions"][0]["question"]) for each in lab.json("inbox")] == [
        ("asking", "How many?")
    ]
    lab.cli("up")
    refused = lab.cli("answer", "asking", "0")
    assert (refused.returncode, "does not fit" in refused.stderr, lab.status("asking").status) == (2, True, "waiting")
    assert lab.cli("answer", "asking", "3").returncode == 0
    summary = lab.wait("asking")
    assert (summary.result, lab.json("inbox")) == (3, [])
    assert lab.resume(summary).result == 3


def test_a_timeout_gives_the_default_or_throws(lab):
    body = """return await Promise.all([perdure.ask('a', { timeoutMs: 200, default: 'd' }),
        perdure.ask('b', { timeoutMs: 400 }).catch(error => error.code)])"""
    assert lab.json("run", "--script", script(body))["result"] == ["d", "ask_timeout"]


def test_of_several_questions_one_must_be_named(lab):
    run_id = lab.start("return await Promise.all([perdure.ask('a'), perdure.ask('b')])")
    until(lambda: len(lab.status(run_id).questions) == 2)
    assert "--question" in lab.cli("answer", run_id, "x").stderr
    lab.call(run_id, "answer", value="B", question=2)
    lab.call(run_id, "answer", value="A")
    assert lab.wait(run_id).result == ["A", "B"]


def test_a_terminal_is_asked_in_place(lab):
    ours, theirs = pty.openpty()
    process = lab.spawn("run", "--script", script(COUNT), stdin=theirs, stderr=theirs)
    os.close(theirs)
    for prompt, typed in ((b"How many?", b"many\n"), (b"does not fit", b"2\n")):
        shown = b""
        while prompt not in shown:
            shown += os.read(ours, 4096)
        os.write(ours, typed)
    assert (process.communicate()[0], process.returncode) == ("2\n", 0)
    os.close(ours)
