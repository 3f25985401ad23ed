"""Today's code takes over the home of each earlier release, and keeps that release's interface.

The recorded replies end in "then", and today's end in "now", so a result shows which of them it was made from.
"""

import json
import os
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import pytest

from perdure.client import Refused
from support.interface import PARTS, losses
from support.lab import Lab, until
from support.model import say
from support.releases import PLACEHOLDER, RELEASES, differences, printed, readings_of, unpack

FOLDERS = sorted(path for path in RELEASES.iterdir() if path.is_dir() and not path.name.startswith(("_", ".")))


@dataclass
class Release:
    folder: Path
    lab: Lab
    notes: dict

    def recorded(self, name):
        return json.loads((self.folder / name).read_text().replace(PLACEHOLDER, str(self.lab.root)))

    def requests(self, prefix):
        """Gives the prompt and the turn of each request that today's model has had, of those that begin so."""
        return sorted((each.prompt, each.turn) for each in self.lab.model.requests if each.prompt.startswith(prefix))

    def result(self, run_id):
        summary = self.lab.wait(run_id)
        assert summary.status == "completed", summary
        return summary.result

    def assert_goes_on(self, prompt):
        """The request that was lost is sent again, with the same prompts, tools, reply and tool result."""
        [request] = [each for each in self.lab.model.requests if each.prompt == prompt]
        lost = self.notes["in_flight"][prompt]
        for part in ("model", "system", "tools", "messages"):
            assert unmarked(request.body[part]) == unmarked(lost[part])
        assert [result["content"].strip() for result in request.results] == ["appended"]

    def assert_both_units_landed(self, branch, tip_before):
        git = self.lab.workspace.git
        assert git("diff", "--name-only", "main", branch).split() == ["a.txt", "b.txt"]
        assert [git("show", f"{branch}:{unit}.txt") for unit in "ab"] == [f"{branch} a", f"{branch} b"]
        assert git("rev-parse", f"{branch}^") == tip_before


def unmarked(value):
    """Where a request asks for caching is free to change."""
    if isinstance(value, dict):
        return {name: unmarked(item) for name, item in value.items() if name != "cache_control"}
    return [unmarked(item) for item in value] if isinstance(value, list) else value


@pytest.fixture(scope="module", params=FOLDERS, ids=lambda folder: folder.name)
def _release(request, tmp_path_factory):
    root, notes = unpack(request.param, tmp_path_factory.mktemp("release"))
    with closing(Lab(root)) as lab:
        lab.model.answer = lambda asked: lab.model.hold(asked) if asked.prompt == "held" else say(f"{asked.prompt} now")
        assert "pids" in (up := lab.json("up")), up
        yield Release(request.param, lab, notes)


@pytest.fixture
def release(_scratch_environment, _release):
    """The tests share a release's services. Each has runs of its own, so they pass in any order."""
    os.environ.update(_release.lab.env)
    yield _release
    assert _release.lab.model.faults == []


def test_every_reader_says_of_an_ended_run_what_the_release_said(release):
    then = release.recorded("readings.json")
    assert {run["status"][0]["status"] for run in then.values()} == {"completed", "degraded", "failed", "stopped"}
    assert [*differences(then, {run_id: readings_of(release.lab, run_id) for run_id in then})] == []
    [listed] = printed(release.lab, "list", "--limit", "999")
    assert [run["run_id"] for run in listed if run["run_id"] in then] == [*then]


def test_agents_in_mid_turn_go_on_from_their_last_tool_result(release):
    lab = release.lab
    assert release.result("mid-turn") == ["mid-turn first then", "mid-turn plain now", "mid-turn isolated now"]
    assert release.requests("mid-turn") == [("mid-turn isolated", 1), ("mid-turn plain", 1)]
    release.assert_goes_on("mid-turn plain")
    release.assert_goes_on("mid-turn isolated")

    summary = lab.status("mid-turn")
    [branch] = summary.branches
    assert lab.workspace.read("mid-turn-plain.log") == "once\n"
    assert lab.workspace.git("show", f"{branch.name}:mid-turn-isolated.log") == "once"
    assert (summary.usage.requests, summary.usage.lost_requests) == (7, 2)


def test_a_paused_run_stays_paused_until_it_is_unpaused(release):
    assert (release.lab.wait("paused").status, release.requests("paused")) == ("paused", [])
    release.lab.call("paused", "unpause")
    assert release.result("paused") == ["paused first then", "paused second now"]
    assert release.requests("paused") == [("paused second", 0)]


def test_a_question_keeps_its_schema_and_takes_its_answer(release):
    lab = release.lab
    [question] = next(summary for summary in lab.inbox() if summary.run_id == "waiting").questions
    assert (question["question"], question["detail"]) == ("How many?", "Count them.")
    with pytest.raises(Refused, match="schema"):
        lab.call("waiting", "answer", value=0)
    lab.call("waiting", "answer", value=3)
    assert release.result("waiting") == ["waiting first then", 3, "waiting for 3 now"]
    assert release.requests("waiting") == [("waiting for 3", 0)]


def test_the_work_in_an_open_tree_lands_on_the_branch(release):
    tip = release.lab.workspace.git("rev-parse", "trees")
    release.lab.call("trees", "answer", value=True)
    assert release.result("trees") == {"said": ["trees a then", "trees b then"], "merged": [True, True]}
    release.assert_both_units_landed("trees", tip)
    assert (release.lab.status("trees").trees, release.requests("trees")) == ((), [])


def test_a_run_that_has_rolled_over_is_rebuilt_from_its_journal(release):
    release.lab.call("rolled-over", "answer", value="last")
    assert release.result("rolled-over") == [*(f"{n} then" for n in range(16)), "rolled last now"]
    assert release.requests("rolled") == [("rolled last", 0)]
    events = release.lab.events("rolled-over")
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    assert [event["call"] for event in events if event["type"] == "call_ended"] == list(range(1, 19))


def test_a_schedule_is_kept_with_its_open_run_and_its_grants(release):
    lab, [then] = release.lab, release.notes["schedules"]

    def listed():
        return next(each for each in printed(lab, "schedule", "list")[0] if each["name"] == then["name"])

    assert [*differences(then, listed())] == []
    [first] = then["recent_runs"]
    assert release.result(first) == ["1", "scheduled now"]  # The script counts how often its command has run.

    until(lambda: lab.temporal(lambda client: client.get_workflow_handle(first).describe()).close_time)
    printed(lab, "schedule", "trigger", then["name"])
    [second] = until(lambda: set(listed()["recent_runs"]) - {first})
    until(lambda: second in (run.run_id for run in lab.client(lambda client: client.list(limit=999))))
    assert release.result(second) == ["2", "scheduled now"]
    assert [lab.status(run_id).schedule for run_id in (first, second)] == [then["name"]] * 2
    assert listed()["recent_runs"] == [second, first]
    assert release.requests("scheduled") == [("scheduled", 0)] * 2


def test_a_stopped_run_is_resumed_from_its_unfinished_call(release):
    run_id = release.lab.call("stopped", "resume").id
    assert release.result(run_id) == ["stopped first then", "stopped second now"]
    summary = release.lab.status(run_id)
    assert (summary.calls.reused, summary.live_reasons) == (1, {"unfinished": 1})
    assert release.requests("stopped") == [("stopped second", 1)]
    release.assert_goes_on("stopped second")
    assert release.lab.workspace.read("stopped-second.log") == "once\n"


def test_a_resume_brings_an_unmerged_tree_back_from_its_ref(release):
    lab = release.lab
    tip, [kept] = lab.workspace.git("rev-parse", "unmerged"), lab.status("unmerged").trees
    assert lab.workspace.git("show", f"{kept.ref}:b.txt") == "unmerged b"
    run_id = lab.call("unmerged", "resume", args={"all": True}).id
    assert release.result(run_id) == {"said": ["unmerged a then", "unmerged b then"], "merged": [True, True]}
    summary = lab.status(run_id)
    assert (summary.calls.reused, summary.live_reasons, release.requests("unmerged")) == (3, {"new": 1}, [])
    release.assert_both_units_landed("unmerged", tip)
    assert lab.workspace.git("for-each-ref", kept.ref) == ""


@pytest.mark.parametrize("part", PARTS)
def test_nothing_in_the_interface_is_lost(release, part):
    then = release.recorded("interface.json")
    if part not in then:
        pytest.skip("This part was first described after the release.")
    assert then[part]
    assert [*losses(then[part], PARTS[part](release.lab), part)] == []
