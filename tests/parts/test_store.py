import asyncio
from contextlib import closing
from dataclasses import replace

import pytest

from perdure.common.errors import Refused, Unreachable
from perdure.common.values import encode
from perdure.model.calls import CallId, Controls, Outcome
from perdure.model.commands import EventBatch
from perdure.model.entries import Note, ToolStarted
from perdure.model.events import RunWaiting
from perdure.store import blobs, calls, events, inbox, ledger, runs, summary_folds, tickets
from perdure.store.calls import HeldElsewhere, LeaseLost, Revoked
from perdure.store.connection import Connection
from perdure.store.database import QueryFailed, Store
from perdure.store.record import CallRecord
from perdure.store.schema import MIGRATIONS
from perdure.store.spending import Amount, Quote
from support.simulation import failure, plan_for, play, succeed

CALL = CallId("key", 1)
QUOTE = Quote(100, 5, 1, None, 1)


@pytest.fixture(params=["sqlite", "postgres"])
def url(request, tmp_path):
    return (
        f"sqlite:///{tmp_path}/store.db"
        if request.param == "sqlite"
        else request.getfixturevalue("postgres").new_database()
    )


@pytest.fixture
def store(url):
    with closing(Store(url)) as opened:
        asyncio.run(opened.write(runs.create, plan_for(""), {}, None))
        yield opened


def test_many_may_open_a_new_store_at_once(url):
    async def together():
        stores = [Store(url) for _ in range(6)]
        found = await asyncio.gather(*(store.read(Connection.rows, "SELECT * FROM schema_version") for store in stores))
        for store in stores:
            store.close()
        return found

    assert asyncio.run(together()) == [[(len(MIGRATIONS),)]] * 6


def test_a_store_with_the_first_schema_is_migrated_whole(url, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr("perdure.store.schema.MIGRATIONS", MIGRATIONS[:1])
        with closing(Store(url)) as store:
            plan = blobs.digest_of(data := encode(plan_for("return 1")).encode())
            asyncio.run(store.write(Connection.run, "INSERT INTO blobs VALUES (?, ?)", plan, data))
            insert = "INSERT INTO runs VALUES ('key', 'test', 'key', NULL, 'test', 'running', 1, NULL, ?, ?, NULL)"
            asyncio.run(store.write(Connection.run, insert, plan, plan))
    with closing(Store(url)) as store:
        asyncio.run(store.write(inbox.add, "key", "schedule", "Look."))
        for shell in ({}, {"PATH": "/bin"}):
            asyncio.run(store.write(tickets.issue_for_schedule, "nightly", {"name": "a"}, shell))
        assert asyncio.run(store.read(runs.plan_of, "key")) == plan_for("return 1")
        assert asyncio.run(store.read(inbox.notes)) == {"key": ["Look."]}
        assert asyncio.run(store.read(tickets.shell_for_schedule, "nightly", {"name": "a"})) == {"PATH": "/bin"}


def test_a_dismissed_run_comes_back_only_for_another_cause(store):
    def notes_after(change, *details):
        asyncio.run(store.write(change, "key", *details))
        return asyncio.run(store.read(inbox.notes))

    assert notes_after(inbox.add, "notice 1", "It answered 500.") == {"key": ["It answered 500."]}
    assert notes_after(inbox.add, "notice 1", "It did not answer.") == {"key": ["It did not answer."]}
    assert notes_after(inbox.dismiss) == notes_after(inbox.add, "notice 1", "It did not answer.") == {}
    assert notes_after(inbox.add, "notice 2", "It answered 404.") == {"key": ["It answered 404."]}


def test_a_store_from_a_newer_release_is_left_alone(store, url):
    asyncio.run(store.write(Connection.run, "UPDATE schema_version SET version = 9999"))
    with pytest.raises(Refused, match="Upgrade perdure"):
        asyncio.run(Store(url).read(runs.recent, 1))


def test_a_damaged_store_is_named(tmp_path):
    (tmp_path / "store.db").write_text("not a database" * 100)
    with pytest.raises(Unreachable, match=r"store\.db failed"):
        asyncio.run(Store(f"sqlite:///{tmp_path}/store.db").read(runs.recent, 1))


def test_events_may_come_twice_and_out_of_order(store):
    def record(*numbers):
        asyncio.run(
            store.write(events.record, EventBatch("key", tuple(RunWaiting(seq=seq) for seq in numbers), Controls()))
        )
        return [event.seq for event in asyncio.run(store.read(events.after, "key"))]

    assert (record(1, 3), record(1, 2)) == ([1], [1, 2, 3])


def test_one_failing_write_spoils_no_other_in_its_commit(store):
    async def together():
        batches = [EventBatch("key", (RunWaiting(seq=seq) if seq else None,), Controls()) for seq in (1, 2, 0, 3)]
        results = await asyncio.gather(
            *(store.write(events.record, batch) for batch in batches), return_exceptions=True
        )
        return [type(result) for result in results if result], len(await store.read(events.after, "key"))

    assert asyncio.run(together()) == ([AttributeError], 3)


def test_a_takeover_fences_the_old_holder_and_charges_its_lost_request(store):
    async def scenario():
        first = CallRecord(store, await store.write(calls.acquire, CALL, None, "first", overdue=None))
        first.add(Note("kept"))
        held = await first.reserve(QUOTE)
        seen = await store.write(calls.acquire, CALL, None, "second", overdue=None)
        assert isinstance(seen, HeldElsewhere)
        await store.write(calls.renew, "first", [first.lease])
        seen = await store.write(calls.acquire, CALL, None, "second", overdue=seen.lease_until)
        assert isinstance(seen, HeldElsewhere)

        taken = await store.write(calls.acquire, CALL, None, "second", overdue=seen.lease_until)
        first.add(Note("too late"))
        for write in (first.flush, lambda: first.reserve(QUOTE), lambda: first.release(Outcome("succeeded"))):
            with pytest.raises(LeaseLost):
                await write()
        account = await store.read(ledger.account, "key")
        assert (account.spent, account.held, taken.usage.lost_requests) == (Amount(held.tokens, held.cost), Amount(), 1)
        assert [entry.text for entry in await store.read(calls.transcript_of, CALL)] == ["kept"]

    asyncio.run(scenario())


def test_a_revoked_call_may_neither_spend_nor_start_a_tool(store):
    async def scenario():
        record = CallRecord(store, await store.write(calls.acquire, CALL, None, "worker", overdue=None))
        await store.write(calls.revoke, [CALL])
        for write in (lambda: record.begin(ToolStarted("id", "Bash", writes=True)), lambda: record.reserve(QUOTE)):
            with pytest.raises(Revoked):
                await write()

    asyncio.run(scenario())


def test_a_stored_fold_and_the_events_after_it_give_the_whole_summary(store):
    world = play(
        "await pipeline([...Array(900).keys()], n => agent(`${n}`, { phase: `P${n % 3}` }))",
        seed=1,
        answer=lambda call: failure("refusal") if call.id.number % 9 == 0 else succeed("ok"),
    )
    for start in range(0, len(world.events), 700):
        asyncio.run(store.write(events.record, EventBatch("key", tuple(world.events[start : start + 700]), Controls())))
    assert asyncio.run(store.read(summary_folds.latest, "key")).seq == 2100
    assert asyncio.run(store.read(events.fold, "key")).summary() == replace(world.summary, run_id="")


def test_a_commit_whose_answer_was_lost_is_not_made_twice(postgres):
    outages = []
    with closing(Store(postgres.new_database(), on_outage=outages.append)) as store:
        asyncio.run(store.write(runs.create, plan_for(""), {}, None))

        def spend(connection):
            def run(sql, *parameters):
                changed = Connection.run(connection, sql, *parameters)
                if sql == "COMMIT":
                    connection.value("SELECT pg_terminate_backend(pg_backend_pid())")
                return changed

            connection.run = run
            ledger.move(connection, "key", hold=Amount(), spend=Amount(7, 7))
            return "spent"

        assert asyncio.run(asyncio.wait_for(store.write(spend), 30)) == "spent"
        assert (len(outages), asyncio.run(store.read(ledger.account, "key")).spent) == (1, Amount(7, 7))


@pytest.mark.parametrize(
    "sql",
    ["SELEKT 1", "SELECT * FROM missing", "UPDATE runs SET missing = 1", f"SELECT {', '.join('1' * 3000)}"],
    ids=lambda sql: sql[:21],
)
def test_a_mistake_in_a_query_is_no_outage(url, sql):
    outages = []
    with closing(Store(url, on_outage=outages.append)) as store:
        with pytest.raises(QueryFailed, match="rejected a query"):
            asyncio.run(asyncio.wait_for(store.write(Connection.run, sql), 10))
        assert (outages, asyncio.run(store.read(runs.recent, 1))) == ([], [])
