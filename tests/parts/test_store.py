import asyncio
import sqlite3
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from perdure.common.errors import Refused, Unreachable
from perdure.run.calls import CallId, Controls, Outcome
from perdure.run.messages import EventBatch
from perdure.run.spending import Amount, Quote
from perdure.store import calls, events, ledger, runs, tables
from perdure.store.calls import HeldElsewhere, LeaseLost, Revoked
from perdure.store.database import Store
from perdure.store.record import CallRecord
from support.simulation import plan_for

CALL = CallId("key", 1)
QUOTE = Quote(100, 5, 1, None, 1)


@pytest.fixture
def store(tmp_path):
    with closing(Store(f"sqlite:///{tmp_path}/store.db")) as opened:
        asyncio.run(opened.write(runs.create, plan_for(""), {}, None))
        yield opened


def test_the_migrations_give_the_schema_that_the_code_expects(store):
    def inspect(connection):
        context = MigrationContext.configure(connection)
        return context.get_current_revision(), compare_metadata(context, tables.metadata)

    assert asyncio.run(store.read(inspect)) == (tables.REVISION, [])


def test_a_store_from_a_newer_release_is_left_alone(store):
    with closing(sqlite3.connect(store.files[0], isolation_level=None)) as direct:
        direct.execute("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(Refused, match="Upgrade perdure"):
        asyncio.run(Store(f"sqlite:///{store.files[0]}").read(runs.recent, 1))


def test_a_damaged_store_is_named(tmp_path):
    (tmp_path / "store.db").write_text("not a database" * 100)
    with pytest.raises(Unreachable, match=r"store\.db failed"):
        asyncio.run(Store(f"sqlite:///{tmp_path}/store.db").read(runs.recent, 1))


def test_events_may_come_twice_and_out_of_order(store):
    def record(*numbers):
        asyncio.run(store.write(events.record, EventBatch("key", tuple({"seq": seq} for seq in numbers), Controls())))
        return [event["seq"] for event in asyncio.run(store.read(events.after, "key"))]

    assert (record(1, 3), record(1, 2)) == ([1], [1, 2, 3])


def test_one_failing_write_spoils_no_other_in_its_commit(store):
    async def together():
        batches = [EventBatch("key", ({"seq": seq} if seq else {},), Controls()) for seq in (1, 2, 0, 3)]
        results = await asyncio.gather(
            *(store.write(events.record, batch) for batch in batches), return_exceptions=True
        )
        return [type(result) for result in results if result], len(await store.read(events.after, "key"))

    assert asyncio.run(together()) == ([KeyError], 3)


def test_a_takeover_fences_the_old_holder_and_charges_its_lost_request(store):
    async def scenario():
        first = CallRecord(store, await store.write(calls.acquire, CALL, None, "first", overdue=None))
        first.add("kept")
        held = await first.reserve(QUOTE)
        seen = await store.write(calls.acquire, CALL, None, "second", overdue=None)
        assert isinstance(seen, HeldElsewhere)
        await store.write(calls.renew, "first")
        seen = await store.write(calls.acquire, CALL, None, "second", overdue=seen.lease_until)
        assert isinstance(seen, HeldElsewhere)

        taken = await store.write(calls.acquire, CALL, None, "second", overdue=seen.lease_until)
        first.add("too late")
        for write in (first.flush, lambda: first.reserve(QUOTE), lambda: first.release(Outcome("succeeded"))):
            with pytest.raises(LeaseLost):
                await write()
        account = await store.read(ledger.account, "key")
        assert (account.spent, account.held, taken.usage.lost_requests) == (held, Amount(), 1)
        assert [entry["type"] for entry in await store.read(calls.transcript_of, CALL)] == ["kept"]

    asyncio.run(scenario())


def test_a_revoked_call_may_neither_spend_nor_start_a_tool(store):
    async def scenario():
        record = CallRecord(store, await store.write(calls.acquire, CALL, None, "worker", overdue=None))
        await store.write(calls.revoke, [CALL])
        for write in (lambda: record.begin("tool_started"), lambda: record.reserve(QUOTE)):
            with pytest.raises(Revoked):
                await write()

    asyncio.run(scenario())
