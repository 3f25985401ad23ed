import json
from zoneinfo import ZoneInfo

import pytest
from temporalio.client import Schedule, ScheduleActionStartWorkflow, ScheduleSpec

from perdure.client import Refused
from support.lab import cached_only, script, until
from support.model import fail


def add(lab, name, body, *flags, env=None):
    done = lab.cli("schedule", "add", name, "--script", script(body), *flags, "--json", env=env)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def ended(lab):
    return [each for each in lab.runs() if each.ended_at]


def described(lab, name):
    return lab.client(lambda client: client.schedule(name).describe())


@pytest.mark.ci_only
@cached_only
def test_a_schedule_fires_with_its_owners_grants_and_does_not_overlap(lab, empty_inbox):
    lab.model.answer = lab.model.hold
    lab.workspace.commit(a="a")
    body = """
        await agent('a')
        const worktree = perdure.worktree()
        await perdure.exec('echo $SEEN > a', { worktree })
        return [(await perdure.merge(worktree)).merged, await perdure.ask('Go?', { default: 'unattended' })]"""
    lab.cli("up")
    add(lab, "often", body, "--every", "1s", "--allow-exec", "--env", "SEEN", env={"SEEN": "granted"})
    until(lambda: lab.model.prompts and described(lab, "often").skipped >= 2)
    [listed] = lab.json("schedule", "list")
    assert (listed["when"], len(listed["recent_runs"]), lab.model.prompts) == ("every 1s", 1, ["a"])

    assert lab.json("schedule", "pause", "often")["paused"]
    lab.model.release.set()
    summary = lab.wait(listed["recent_runs"][0])
    assert (summary.result, summary.schedule) == ([True, "unattended"], "often")
    assert lab.workspace.git("show", f"{summary.branches[0].name}:a") == "granted"

    # One more run may have been on its way at the pause.
    until(lambda: not lab.client(lambda client: client.list(status=("running", "paused"))))
    lab.cli("down")
    assert "There are schedules" in lab.cli("doctor").stdout
    lab.json("schedule", "unpause", "often", env={"SEEN": "again"})
    until(lambda: len(ended(lab)) >= 2)
    lab.client(lambda client: client.schedule("often").pause())
    assert {lab.wait(run_id).schedule for run_id in described(lab, "often").recent_runs} == {"often"}
    lab.json("schedule", "remove", "often")
    assert lab.json("schedule", "list") == []


@pytest.mark.ci_only
@cached_only
def test_the_inbox_has_the_runs_that_failed_or_found_something(lab, empty_inbox, receiver):
    lab.model.answer = lambda request: fail(400)
    cases = {
        "empty": ("return []", {}),
        "clean": ("return { findings: [], checked: 3 }", {"fail_on": "/findings"}),
        "result": ("return 'news'", {}),
        "finding": ("return { findings: [1] }", {"fail_on": "/findings"}),
        "mistyped": ("return { findings: [1] }", {"fail_on": "/finding"}),
        "failed": ("missing()", {}),
        "degraded": ("await agent('a')", {}),
        "asking": ("await perdure.ask('Who is there?')", {}),
        "gone": ("", {"notify": receiver.url}),
    }

    async def fire_each(client):
        for name, (body, options) in cases.items():
            file = lab.workspace.write(f"{name}.js", script(body))
            await client.add_schedule(name, cron="0 0 29 2 *", file=file, workspace=lab.workspace.path, **options)
            if name == "gone":
                file.unlink()
            await client.schedule(name).trigger()

    lab.client(fire_each)
    until(lambda: len(ended(lab)) == len(cases))
    inbox = {each["schedule"]: each for each in lab.json("inbox")}
    assert inbox.keys() == cases.keys() - {"empty", "clean"}
    assert (inbox["asking"]["error"]["code"], inbox["gone"]["error"]["code"]) == ("unanswered", "refused")
    assert "gone.js" in until(lambda: receiver.taken("ended"))[0].body["reason"]
    assert "perdure schedule trigger gone" in lab.cli("resume", inbox["gone"]["run_id"]).stderr
    words = lab.cli("inbox").stdout
    assert all(said in words for said in ("The schedule result found something.", '"news"', "missing is not defined"))

    lab.workspace.write("failed.js", script("return 1"))
    assert lab.json("resume", inbox["failed"]["run_id"])["result"] == 1
    left = lab.json("inbox", "--dismiss", inbox["result"]["run_id"])
    assert {each["schedule"] for each in left} == inbox.keys() - {"failed", "result"}
    assert lab.json("inbox", "--clear") == []


@pytest.mark.ci_only
@cached_only
def test_a_schedule_is_checked_when_it_is_added(lab, empty_inbox):
    def added(name="nine", **options):
        given = {"script": script("return 1"), "workspace": lab.workspace.path, **options}
        return lab.client(lambda client: client.add_schedule(name, **given))

    assert lab.json("schedule", "list") == []
    first = added(cron="0 9 * * *", time_zone="Asia/Kolkata", allow_exec=True)
    assert {(f"{each.astimezone(ZoneInfo('Asia/Kolkata')):%H:%M}") for each in first.next_times} == {"09:00"}
    for options, said in [
        ({}, "Say when"),
        ({"cron": "@daily", "every": "1h"}, "Say when"),
        ({"every": "0s"}, "from 1s"),
        ({"every": "often"}, "not understood"),
        ({"every": "1h"}, "already"),
        ({"cron": "at nine", "replace": True}, "Temporal refuses"),
        ({"cron": "@daily", "time_zone": "Mars/Olympus", "name": "other"}, "Mars/Olympus"),
        ({"every": "1h", "name": "with space"}, "cannot be a schedule's name"),
        ({"every": "1h", "script": "return", "name": "other"}, "must begin with"),
    ]:
        with pytest.raises(Refused, match=said):
            added(**options)
    assert "Did you mean 'nine'" in lab.cli("schedule", "remove", "nin").stderr

    lab.json("schedule", "trigger", "nine")  # the refused replacements have cost it no grant
    assert until(lambda: ended(lab))[0].status == "completed"
    lab.json("schedule", "pause", "nine")
    replaced = added(every="2h", replace=True)
    assert (replaced.when, replaced.paused) == ("every 2h", True)
    lab.json("schedule", "unpause", "nine")
    with pytest.warns(UserWarning, match="never comes"):
        added(cron="0 0 30 2 *", replace=True)
    assert [each["name"] for each in lab.json("schedule", "list")] == ["nine"]


@cached_only
def test_a_plain_clients_schedule_is_unattended_and_held_to_the_ceiling(lab, empty_inbox):
    lab.cli("up")

    async def create(client):
        for name, more in (("asking", {}), ("greedy", {"network": True})):
            given = {"script": script("await perdure.ask('?')"), "workspace": str(lab.workspace.path), **more}
            action = ScheduleActionStartWorkflow("PerdureRun", given, id=name, task_queue="perdure")
            await client.create_schedule(name, Schedule(action, ScheduleSpec()), trigger_immediately=True)

    lab.temporal(create)
    until(lambda: len(ended(lab)) == 2)
    errors = {each["schedule"]: each["error"] for each in lab.json("inbox")}
    assert (errors["asking"]["code"], "does not grant --network" in errors["greedy"]["message"]) == ("unanswered", True)
    until(lambda: len(lab.client(lambda client: client.schedules())) == 2)
