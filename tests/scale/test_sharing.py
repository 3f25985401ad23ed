"""Runs on one worker."""

import pytest

from support.lab import cached_only, until
from support.model import say


@pytest.mark.ci_only
@cached_only
def test_a_small_run_is_not_stuck_behind_a_large_one(lab):
    """The large one has more activities than the 100 that the SDK allows by default."""
    lab.model.answer = lambda request: say("ok") if request.prompt == "small" else lab.model.hold(request)
    large = lab.start("await parallel(Array(200).fill(() => agent('large')))", concurrency=128)
    until(lambda: len(lab.model.requests) == 128)
    assert lab.run("return await agent('small')").result == "ok"
    assert lab.call(large, "stop").calls.cancelled == 200


@cached_only
def test_max_active_runs_holds_a_run_until_an_older_one_ends(lab):
    lab.home.config_file.write_text("max_active_runs = 1")
    lab.model.answer = lambda request: say("ok") if request.prompt == "second" else lab.model.hold(request)
    first, second = lab.start("await agent('first')"), lab.start("return await agent('second')")
    until(lambda: "max_active_runs" in (lab.status(second).reason or "") and lab.model.requests)
    assert lab.model.prompts == ["first"]
    lab.temporal(lambda client: client.get_workflow_handle(first).terminate())
    assert lab.wait(second).result == "ok"
