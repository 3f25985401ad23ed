import base64
import os
import signal

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from perdure.common.values import encode
from perdure.model.summary import ListedFailure, RunError, Summary
from perdure.views.abridge import abridged
from support.lab import cached_only, until

SECRET = "whsec_" + base64.b64encode(b"a dummy key for tests").decode()


def test_a_pause_a_question_and_the_end_are_each_posted_once_and_signed(lab, receiver):
    lab.cli("up")
    os.environ["PERDURE_NOTIFY_SECRET"] = SECRET
    run_id = lab.start("return [await agent('a'), await perdure.ask('Go?')]", notify=receiver.url, max_cost=0)
    [paused] = until(lambda: receiver.taken("paused"))
    assert (paused.body["run_id"], paused.body["status"]) == (run_id, lab.status(run_id).status) == (run_id, "paused")
    lab.call(run_id, "unpause", max_cost=9)
    [asked] = until(lambda: receiver.taken("asked"))
    lab.call(run_id, "answer", value="go", question=asked.body["question"]["id"])
    [ended] = until(lambda: receiver.taken("ended"))
    assert (ended.body["status"], ended.body["result"], lab.status(run_id).status) == (
        "completed",
        ["ok", "go"],
        "completed",
    )

    assert len({post.body["delivery_id"] for post in receiver.posts}) == len(receiver.posts) == 3
    for post in receiver.posts:
        assert Webhook(SECRET).verify(post.raw, post.headers)["delivery_id"] == post.headers["webhook-id"]
    with pytest.raises(WebhookVerificationError):
        Webhook(SECRET).verify(ended.raw + b" ", ended.headers)
    assert SECRET.encode() not in b"".join(path.read_bytes() for path in lab.home.path.glob("*.db*"))


@pytest.mark.parametrize("ending", ["failed", "stopped"])
def test_every_kind_of_end_is_posted(lab, receiver, ending):
    lab.model.answer = lab.model.hold
    run_id = lab.start("missing()" if ending == "failed" else "await agent('a')", notify=receiver.url)
    if ending == "stopped":
        lab.call(run_id, "stop")
    [post] = until(lambda: receiver.taken("ended"))
    assert (post.body["status"], "webhook-signature" in post.headers) == (ending, False)


def test_a_large_result_is_left_out(lab, receiver):
    lab.run("return 'é'.repeat(1e6)", notify=receiver.url)
    [post] = until(lambda: receiver.taken("ended"))
    assert (post.body["result"], post.body["result_omitted"], len(post.raw) < 256 << 10) == (None, True, True)


@pytest.mark.ci_only
@cached_only
def test_a_dead_endpoint_changes_no_outcome_and_gets_its_notice_after_a_crash(lab, empty_inbox, receiver):
    receiver.status = 307
    summary = lab.run("return await agent('a')", notify=receiver.url)
    closed = lab.temporal(lambda client: client.get_workflow_handle(summary.run_id).result())
    assert (summary.status, closed["status"]) == ("completed", "completed")
    [listed] = until(lab.inbox)
    assert "has not reached 127.0.0.1: it answered 307" in listed.reason

    for service in ("worker", "server"):
        os.kill(lab.pid(service), signal.SIGKILL)
    receiver.status = 204
    until(lambda: receiver.taken("ended"))
    assert len({post.raw for post in receiver.posts}) == 1
    until(lambda: not lab.inbox())


@pytest.mark.ci_only
@cached_only
def test_no_question_goes_untold_across_rollovers(lab, receiver):
    lab.home.config_file.write_text("history_events = 50\n")
    body = "return await pipeline([...Array(25).keys()], n => agent(`${n}`), (_, n) => perdure.ask(`q${n}`))"
    run_id = lab.start(body, notify=receiver.url, concurrency=2)
    until(lambda: len(receiver.taken("asked")) >= 25)
    assert sorted(post.body["question"]["question"] for post in receiver.posts) == sorted(f"q{n}" for n in range(25))
    described = lab.temporal(lambda client: client.get_workflow_handle(run_id).describe())
    assert described.run_id != described.raw_info.first_run_id
    lab.call(run_id, "stop")
    until(lambda: receiver.taken("ended"))  # or it would be tried for a day, and turn up in another test's inbox


@pytest.mark.parametrize("size", [4000, 24_000, 256 << 10])
def test_an_abridged_summary_fits_whatever_is_in_it(size):
    huge, question = "\U0001f600" * 300_000, {"id": 1, "question": "é" * 2000, "schema": {"enum": ["x" * 60_000]}}
    failures = (ListedFailure(1, "\U0001f600" * 200, "code", huge[:1000]),) * 50
    summary = Summary(
        "id",
        huge,
        "failed",
        huge,
        huge,
        error=RunError("e", huge),
        checkpoint=huge,
        failures=failures,
        questions=(question,) * 50,
    )
    plain = abridged(summary, size, question=question)
    assert len(encode(plain)) <= size
    assert (plain["run_id"], plain["status"], plain["abridged"], plain["result_omitted"]) == (
        "id",
        "failed",
        True,
        True,
    )
