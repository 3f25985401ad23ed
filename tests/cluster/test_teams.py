"""Labels, usage, task queues, and people who share a Temporal or a store."""

import asyncio
import signal
import sqlite3
import subprocess
from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta

import pytest
from temporalio.api.operatorservice.v1 import AddSearchAttributesRequest
from temporalio.api.workflowservice.v1 import RegisterNamespaceRequest
from temporalio.client import Client as Temporal
from temporalio.client import WorkflowFailureError
from temporalio.service import RPCError

from perdure.client import Client, Refused
from perdure.local.owner import FOR_OWNER, other_workers
from perdure.settings.search_attributes import is_searchable
from perdure.settings.temporal import pollers
from perdure.store import homes
from perdure.store.database import Store
from perdure.upkeep import histories
from support.lab import Lab, cached_only, script, until

ODD = "x' OR 1=1 -- %_\"é"
ASKS = script("await agent('first'); return await perdure.ask('Go on?')")


@cached_only
def test_labels_reach_summaries_lists_searches_and_totals_in_which_each_call_counts_once(lab):
    body = "await agent('a'); await agent('b', { model: 'haiku' });"
    done = lab.json("run", "--script", script(body), "--label", "suite=teams", "--label", f"team={ODD}")
    assert done["labels"] == {"suite": "teams", "team": ODD}
    again = lab.call(
        done["run_id"],
        "resume",
        script=script(f"{body} await agent('c'); await perdure.ask('?')"),
        labels={"team": "red"},
    )
    is_open = lab.wait(again.id)
    assert (is_open.status, is_open.calls.reused, is_open.labels) == ("waiting", 2, {"suite": "teams", "team": "red"})
    lab.run("await agent('d')")

    assert [each["run_id"] for each in lab.json("list", "--label", f"team={ODD}")] == [done["run_id"]]
    assert lab.client(lambda client: client.list(labels={"team": "x%"})) == []

    async def search(client):
        return [each.id async for each in client.list_workflows("PerdureLabels = 'team=red'")]

    assert until(lambda: lab.temporal(search)) == [again.id]

    def totals(by):
        found = lab.client(lambda client: client.usage(by=by, labels={"suite": "teams"}))
        return {each.key: (each.runs, each.usage.requests) for each in found.groups}

    assert totals("label:team") == {ODD: (1, 2), "red": (1, 1)}
    assert (totals("script"), totals("label:other")) == ({"test": (2, 3)}, {None: (2, 3)})
    assert totals("day").keys() == {f"{each.started_at:%Y-%m-%d}" for each in lab.runs() if each.labels}
    with closing(sqlite3.connect(lab.home.store_file, isolation_level=None)) as store:
        store.execute("UPDATE runs SET spent = NULL")  # as an earlier release left it
    assert {"haiku" in key: value for key, value in totals("model").items()} == {True: (1, 1), False: (2, 2)}
    total = lab.json("usage", "--label", "suite=teams", "--since", "1h")["usage"]["cost_usd"]
    assert 0 < total == pytest.approx(done["usage"]["cost_usd"] + is_open.usage.cost_usd)
    assert ODD in lab.cli("usage", "--by", "label:team").stdout
    assert lab.client(lambda client: client.usage(since=datetime.now(UTC))).runs == 0


@cached_only
def test_bad_labels_and_queues_are_refused(lab):
    for options, cause in (
        ({"labels": {"a b": "c"}}, "cannot be a label's key"),
        ({"labels": {"a": "line\n"}}, "printable"),
        ({"labels": {"a": 1}}, "wrong kind"),
        ({"labels": {f"k{n}": "v" for n in range(17)}}, "room for 16"),
        ({"labels": {f"k{n}": "é" * 100 for n in range(4)}}, "bytes"),
        ({"task_queue": "perdure@0123"}, "Name a task queue"),
        ({"task_queue": "red"}, "local Temporal has only"),
    ):
        with pytest.raises(Refused, match=cause):
            lab.start("return 1", **options)


def test_only_homes_of_one_pool_are_offered_each_others_runs(tmp_path):
    async def scenario(store):
        red = homes.pool_of("red", "perdure")
        for home, pool in (("a", red), ("b", red), ("c", homes.pool_of("blue", "perdure")), ("laptop", None)):
            await store.write(homes.announce, f"perdure@{home}", home, pool)
        return await store.read(homes.beside, "perdure@a", red)

    with closing(Store(f"sqlite:///{tmp_path}/store.db")) as store:
        assert [home.name for home in asyncio.run(scenario(store))] == ["b"]


class Person:
    """A shell with a home, a workspace and a model of its own."""

    def __init__(self, cleanup, root, **variables):
        self.lab, self.notices, self._cleanup = cleanup.enter_context(closing(Lab(root, **variables))), [], cleanup

    def does(self, action):
        async def act():
            with closing(await Client.connect(on_notice=self.notices.append)) as client:
                return await action(client)

        with pytest.MonkeyPatch.context() as shell:
            for name, value in self.lab.env.items():
                shell.setenv(name, value)
            return asyncio.run(act())

    def start(self, text, **options):
        return self.does(lambda client: client.start(script=text, workspace=self.lab.workspace.path, **options)).id

    def call(self, run_id, method, *arguments, **options):
        return self.does(lambda client: getattr(client.run(run_id), method)(*arguments, **options))

    def temporal(self, action):
        async def act():
            env = self.lab.env
            namespace = env.get("TEMPORAL_NAMESPACE", "default")
            return await action(await Temporal.connect(env["TEMPORAL_ADDRESS"], namespace=namespace))

        return asyncio.run(act())

    def queue_of(self, run_id):
        return self.temporal(lambda client: client.get_workflow_handle(run_id).describe()).task_queue

    def serve(self, queue):
        worker = self.lab.spawn("worker", "--task-queue", queue, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        self._cleanup.callback(lambda: (worker.kill(), worker.wait()))
        return lambda: until(lambda: other_workers(self.temporal(lambda client: pollers(client, queue)), self.lab.home))


@pytest.fixture
def people(_scratch_environment, tmp_path):
    with ExitStack() as cleanup:
        address = cleanup.enter_context(closing(Lab(tmp_path / "server"))).bare_server()
        yield lambda name, **variables: Person(cleanup, tmp_path / name, TEMPORAL_ADDRESS=address, **variables)


async def add_namespace(client):
    """It gets only the search attributes of earlier releases."""
    request = RegisterNamespaceRequest(
        namespace=client.namespace, workflow_execution_retention_period=timedelta(days=1)
    )
    await client.workflow_service.register_namespace(request)
    kinds = {"PerdureName": 2, "PerdureStatus": 2, "PerdurePhase": 7}
    while not await is_searchable(client):
        try:
            added = AddSearchAttributesRequest(namespace=client.namespace, search_attributes=kinds)
            await client.operator_service.add_search_attributes(added)
        except RPCError:
            await asyncio.sleep(0.2)


@pytest.mark.ci_only
def test_two_teams_share_a_store_and_neither_misreports_or_takes_the_others_runs(people, postgres):
    store = postgres.new_database()
    red, blue = teams = [
        people(name, PERDURE_STORE=store, TEMPORAL_NAMESPACE=name, PERDURE_TASK_QUEUE=f"{name}-queue")
        for name in ("red", "blue")
    ]
    for team in teams:
        team.temporal(add_namespace)
        team.lab.home.config_file.write_text("max_active_runs = 1\n")
    red.serve("red-queue")()  # blue has only the worker that its commands start, which depends on tickets
    for team, name in ((red, "red"), (blue, "blue")):
        team.start(ASKS, id="same", args=name, labels={"team": name})
        assert team.call("same", "wait").labels == {"team": name}
        options = {"script": script("return args"), "args": name, "workspace": team.lab.workspace.path}
        team.does(lambda client: client.add_schedule("nightly", every="3650d", labels={"team": name}, **options))  # noqa: B023
    assert (red.queue_of("same"), blue.queue_of("same")) == ("red-queue", f"perdure-own@{blue.lab.home.id}")
    assert (red.notices, red.lab.model.prompts, blue.lab.model.prompts) == ([], ["first"], ["first"])

    for team, name in ((red, "red"), (blue, "blue")):
        for found in (team.does(Client.list), team.does(Client.inbox), [team.call("last", "status")]):
            assert [(each.run_id, each.labels["team"], each.status) for each in found] == [("same", name, "waiting")]
        assert team.does(Client.usage).usage.requests == 1
    everyones = red.does(lambda client: client.usage(by="label:team", all_namespaces=True))
    assert {each.key for each in everyones.groups} == {"red", "blue"}
    red.start(ASKS, id="same", args="red")
    assert red.notices == []
    red.start(ASKS, id="same", args="other")
    assert "differs in its args" in red.notices.pop()

    # A client with no store.
    guest = people("guest", TEMPORAL_NAMESPACE="red", PERDURE_TASK_QUEUE="red-queue")
    for found in (guest.does(Client.list), guest.does(Client.inbox), [guest.call("last", "status")]):
        assert [(each.run_id, each.labels["team"], each.status) for each in found] == [("same", "red", "waiting")]
    assert (guest.does(Client.usage).runs, "cost is left out" in guest.notices.pop()) == (0, True)
    for method, *arguments in (("show", 1), ("history",), ("units",), ("report",), ("resume",), ("fetch",)):
        with pytest.raises(Refused, match="is in Temporal, but not in this store"):
            guest.call("same", method, *arguments)
    guest.start(ASKS, id="same", args="other")
    assert "differs in its args" in guest.notices.pop()

    assert red.call("last", "stop").labels == {"team": "red"}
    red.does(Client.gc)
    red.does(lambda client: client.schedule("nightly").remove())
    del red.lab.env["PERDURE_TASK_QUEUE"]
    again = red.call("same", "resume").id
    assert (red.call(again, "wait").calls.reused, red.queue_of(again)) == (1, "red-queue")
    for method in ("stop", "resume"):
        with pytest.raises(Refused, match="not in the Temporal that this shell uses"):
            blue.call(again, method)
    red.call(again, "answer", "red")
    assert red.call(again, "result") == "red"
    with pytest.raises(Refused, match="a resume stays there"):
        blue.call(again, "resume")

    blue.call("same", "answer", "blue")
    assert blue.call("last", "result") == "blue"
    blue.does(lambda client: client.schedule("nightly").trigger())
    [scheduled] = until(lambda: [each for each in blue.does(Client.list) if each.run_id != "same"])
    assert (blue.call(scheduled.run_id, "result"), scheduled.labels) == ("blue", {"team": "blue"})


@pytest.mark.ci_only
def test_an_implicit_worker_finishes_its_owners_work_on_the_shared_queue_and_nobody_elses(people):
    owner, stranger = people("owner"), people("stranger")
    given = {"script": script("return await agent('scheduled')"), "workspace": str(owner.lab.workspace.path)}
    first = owner.start(script("return 1"))
    assert (owner.queue_of(first), "Started a worker" in owner.notices[0]) == (f"perdure-own@{owner.lab.home.id}", True)
    assert owner.temporal(lambda client: pollers(client, "perdure")) == []

    # `up` serves everyone, so this run and this schedule are on the shared queue, as those of earlier releases are.
    assert owner.lab.json("up")["task_queue"] == "perdure"
    owner.call(asking := owner.start(ASKS), "wait")
    owner.does(lambda client: client.add_schedule("nightly", every="3650d", **given))
    plain = owner.temporal(lambda client: client.execute_workflow("PerdureRun", given, id="a", task_queue="perdure"))
    assert (owner.queue_of(asking), plain["status"]) == ("perdure", "completed")
    owner.lab.cli("down")

    owner.call(asking, "answer", "yes")
    assert owner.call(asking, "result") == "yes"
    owner.lab.cli("down")
    owner.start(script("return 2"))
    owner.does(lambda client: client.schedule("nightly").trigger())
    until(lambda: owner.lab.model.prompts.count("scheduled") == 2)
    with pytest.raises(WorkflowFailureError) as refusal:
        owner.temporal(lambda client: client.execute_workflow("PerdureRun", given, id="b", task_queue="perdure"))
    assert "serves only its owner" in refusal.value.cause.message

    stranger.serve("team")()
    assert owner.queue_of(owner.start(script("return 3"), task_queue="team")) == "team"
    assert owner.queue_of(owner.call(first, "resume").id) == f"perdure-own@{owner.lab.home.id}"


@pytest.mark.ci_only
def test_a_worker_for_everyone_gets_the_strangers_runs_that_an_implicit_one_beside_it_could_take(people):
    owner, team = people("owner"), people("team")
    owner.lab.cli("up")
    owner.call(asking := owner.start(ASKS), "wait")
    owner.lab.cli("down")
    owner.call(owner.start(script("return 1")), "wait")
    until(lambda: any(FOR_OWNER in each for each in owner.temporal(lambda client: pollers(client, "perdure"))))

    # It has the owner's home, but another account.
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with owner.lab.spawn("worker", env={"ANTHROPIC_BASE_URL": team.lab.model.url}, **quiet) as worker:
        try:
            until(lambda: other_workers(owner.temporal(lambda client: pollers(client, "perdure")), owner.lab.home))
            given = {"script": script("return await agent('theirs')"), "workspace": str(team.lab.workspace.path)}

            async def start_many(client):
                worker.send_signal(signal.SIGSTOP)  # too busy to take anything, while the owner's sends the runs back
                starts = (
                    client.start_workflow("PerdureRun", given, id=each, task_queue="perdure") for each in "abcdefgh"
                )
                results = asyncio.gather(*(each.result() for each in await asyncio.gather(*starts)))
                await asyncio.wait([results], timeout=4)
                worker.send_signal(signal.SIGCONT)
                return await results

            assert {summary["status"] for summary in team.temporal(start_many)} == {"completed"}
            assert (owner.lab.model.prompts, team.lab.model.prompts) == (["first"], 8 * ["theirs"])
            owner.lab.cli("down")
            owner.call(asking, "answer", "yes")
            assert owner.call(asking, "result") == "yes"
        finally:
            worker.kill()


@pytest.mark.ci_only
def test_retention_names_a_run_of_an_earlier_release_that_may_live_in_another_temporal(people):
    owner = people("owner")
    owner.call(run_id := owner.start(script("return 1")), "wait")
    owner.lab.cli("down")
    with closing(sqlite3.connect(owner.lab.home.store_file, isolation_level=None)) as store:
        store.execute("UPDATE runs SET location = NULL, run_id = 'elsewhere', ended_at = 1 WHERE run_id = ?", (run_id,))
    owner.lab.home.config_file.write_text('store_retention = "2h"')
    collected = owner.does(Client.gc)
    assert collected.deleted == []
    assert any("elsewhere is kept" in each and "did not record where" in each for each in collected.warnings)


@pytest.mark.ci_only
def test_a_deleted_run_that_temporal_still_has_is_not_taken_for_another_stores(people, monkeypatch):
    async def in_the_background(client, executions):
        return True

    async def listed(client):
        return [each.id async for each in client.list_workflows("ExecutionStatus = 'Completed'")]

    owner = people("owner")
    kept, gone = (owner.start(script("return 1"), id=name) for name in ("kept", "gone"))
    until(lambda: sorted(owner.temporal(listed)) == [gone, kept])
    monkeypatch.setattr(histories, "delete", in_the_background)
    assert "shows gone until then" in owner.call(gone, "delete").warnings[0]
    owner.notices.clear()
    assert ([each.run_id for each in owner.does(Client.list)], owner.call("last", "status").run_id) == ([kept], kept)
    assert (owner.does(Client.usage).runs, owner.notices) == (1, [])
    for method in ("status", "history"):
        with pytest.raises(Refused, match="There is no run"):
            owner.call(gone, method)
