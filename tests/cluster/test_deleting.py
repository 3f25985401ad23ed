"""`perdure delete`, and the store's retention."""

import asyncio
import os
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from perdure.common.errors import Refused
from perdure.common.values import encode
from perdure.model.entries import Opening
from perdure.model.summary import Summary
from perdure.settings.home import Home
from perdure.store import blobs, deletions, runs
from perdure.store.connection import Connection
from perdure.store.database import Store
from perdure.store.schema import MIGRATIONS, own_tables
from perdure.upkeep.deleter import finish
from support.lab import cached_only, until
from support.model import say
from support.simulation import plan_for

SECRET = "tell-nobody"
# Every other table must have a column named run_key or chain, by which its rows are deleted.
NOT_OF_A_RUN = {"schema_version", "folders", "repositories", "homes", "tickets", "schedule_tickets"}
DELETED_APART = {"blobs", "blob_owners", "early_runs", "deletions"}


@pytest.fixture(params=["sqlite", "postgres"])
def url(request, tmp_path):
    is_file = request.param == "sqlite"
    return f"sqlite:///{tmp_path}/store.db" if is_file else request.getfixturevalue("postgres").new_database()


def rows_of(lab, query, *parameters):
    with closing(sqlite3.connect(lab.home.store_file, timeout=30)) as store, store:
        return store.execute(query, parameters).fetchall()


def files_with(lab, text):
    files = (path for path in lab.home.path.rglob("*") if path.is_file() and not path.name.startswith("temporal.db"))
    return [path.name for path in files if text.encode() in path.read_bytes()]


def test_no_table_escapes_deletion(url):
    with closing(Store(url)) as store:
        found = asyncio.run(store.read(lambda db: {*db.tables_with("run_key"), *db.tables_with("chain")}))
    assert set(own_tables()) - found - NOT_OF_A_RUN == DELETED_APART


@pytest.mark.parametrize("schema", [5, len(MIGRATIONS)], ids=["before the upgrade", "by a worker that outlived it"])
def test_blobs_of_an_earlier_release_go_once_no_run_can_need_them(url, schema, monkeypatch, tmp_path):
    def as_earlier(db):
        def put(data):
            db.run("INSERT INTO blobs VALUES (?, ?) ON CONFLICT DO NOTHING", blobs.digest_of(data), data)
            return blobs.digest_of(data)

        for key, ended_at in (("gone", 2.0), ("open", None)):
            plan = put(encode(replace(plan_for(""), key=key, chain=key, run_id=key)).encode())
            columns = "key, run_id, chain, name, status, started_at, ended_at, request, plan"
            insert = f"INSERT INTO runs ({columns}) VALUES (?, ?, ?, 'test', 'completed', 1, ?, ?, ?)"
            db.run(insert, key, key, key, ended_at, put(b"same request"), plan)
            opening = Opening("id", "prompt", "model", put(f"preamble of {key}".encode()), 1)
            db.run("INSERT INTO entries VALUES (?, 1, 0, ?)", key, encode(opening))
        for payload in (b"an outcome", b"stored again", b'"run_key":"gone"', b'"run_key":"waiting"'):
            put(payload)

    async def left(store):
        found = await store.read(Connection.rows, "SELECT data FROM blobs")
        return {bytes(data).decode() for (data,) in found if not bytes(data).startswith(b"{")}

    async def scenario(store, home):
        before = await left(store)
        await store.write(blobs.put, b"stored again", blobs.workflow("default", "new"))
        await store.write(deletions.delete, await store.read(runs.in_chain, "gone"), (), discards_work=False)
        [warning] = await finish(store, home)
        assert "because open is open" in warning and await left(store) == before
        await store.write(runs.close, "open", Summary("open", status="completed"))
        assert await finish(store, home) == []
        assert await left(store) == {"same request", "preamble of open", "stored again", '"run_key":"waiting"'}
        assert await store.read(Connection.rows, "SELECT run_key FROM entries") == [("open",)]
        assert await store.read(deletions.unreclaimed) == []

    with monkeypatch.context() as earlier:
        earlier.setattr("perdure.store.schema.MIGRATIONS", MIGRATIONS[:schema])
        with closing(Store(url)) as store:
            asyncio.run(store.write(as_earlier))
    with closing(Store(url)) as store:
        asyncio.run(scenario(store, Home.open(tmp_path / "home")))


@pytest.mark.parametrize("_shared_lab", ["uncached"], indirect=True)
def test_a_deleted_run_leaves_nothing_and_an_open_run_that_shares_its_blobs_replays(lab):
    lab.model.answer = lambda request: say(request.prompt * 40_000)
    waiting = lab.start("const a = await agent('shared'); await perdure.ask('Go on?'); return a + await agent('b')")
    lab.wait(waiting)
    body = f"""await agent('shared'); await perdure.exec('echo {SECRET} > "$TMPDIR/note"')
        return await agent(args.word) // {SECRET * 2000}"""
    doomed = lab.run(body, args={"word": SECRET}, allow_exec=True)
    [(key,)] = rows_of(lab, "SELECT key FROM runs WHERE run_id = ?", doomed.run_id)
    assert doomed.status == "completed" and os.path.basename(doomed.script_path) in files_with(lab, SECRET)
    with pytest.raises(Refused, match="still open"):
        lab.call(waiting, "delete", force=True)
    rows_of(lab, "PRAGMA wal_checkpoint(TRUNCATE)")
    size = lab.home.store_file.stat().st_size

    assert lab.json("delete", doomed.run_id) == {"runs": [doomed.run_id], "warnings": []}
    assert files_with(lab, SECRET) == []
    assert sum(path.stat().st_size for path in lab.home.path.glob("store.db*")) < size - 1_000_000
    assert [table for table in own_tables() if key in str(rows_of(lab, f"SELECT * FROM {table}"))] == ["deletions"]
    with pytest.raises(Refused, match="There is no run"):  # which asks Temporal too
        lab.status(doomed.run_id)
    lab.call(waiting, "answer", value="yes")
    assert lab.wait(waiting).result == "shared" * 40_000 + "b" * 40_000


@cached_only
def test_a_chain_goes_only_as_a_whole_with_every_execution_and_webhook(lab, receiver):
    async def executions(client):
        return {each.id async for each in client.list_workflows() if first.run_id in each.id or key in each.id}

    lab.home.config_file.write_text("history_events = 50")
    first = lab.run("for (let i = 0; i < 15; i++) await agent(`n${i}`)", notify=receiver.url)
    [(key,)] = rows_of(lab, "SELECT key FROM runs WHERE run_id = ?", first.run_id)
    until(lambda: len(lab.temporal(executions)) == 2)
    second = lab.resume(first)
    for one, other in ((first, second), (second, first)):
        with pytest.raises(Refused, match=f"{other.run_id}.*--chain"):
            lab.call(one.run_id, "delete", force=True)
    assert lab.call(first.run_id, "delete", chain=True).runs == [second.run_id, first.run_id]
    assert lab.runs() == []
    until(lambda: not lab.temporal(executions))


@pytest.mark.ci_only
@cached_only
def test_retention_is_off_by_default_and_spares_work_that_nobody_has_fetched(lab):
    lab.workspace.commit(a="old")
    place = {"allow_exec": True, "workspace": None, "repo": lab.workspace.path}
    edit = "const worktree = perdure.worktree(); await perdure.exec('echo new > a', { worktree }); await perdure.merge(worktree)"
    worked, idle, young = lab.run(edit, branch="work", **place), lab.run("return 1", **place), lab.run("return 2")
    rows_of(lab, "UPDATE runs SET ended_at = ended_at - 9000 WHERE run_id IN (?, ?)", worked.run_id, idle.run_id)
    assert lab.client(lambda client: client.gc()).deleted == []
    lab.home.config_file.write_text('store_retention = "2h"')
    collected = lab.client(lambda client: client.gc())
    assert collected.deleted == [idle.run_id], collected.warnings
    assert f"perdure fetch {worked.run_id}" in collected.warnings[0]
    with pytest.raises(Refused, match="nobody has fetched"):
        lab.call(worked.run_id, "delete")

    lab.call(worked.run_id, "fetch", clone=lab.workspace.path)
    lab.cli("up", "--restart")  # a worker applies it as it starts
    until(lambda: not list(lab.home.checkouts.glob("*")))
    assert [run.run_id for run in lab.runs()] == [young.run_id]
    assert lab.workspace.git("show", "work:a") == "new"


@cached_only
def test_an_edited_script_copy_is_deleted_only_by_force(lab):
    run = lab.run("return 1")
    Path(run.script_path).write_text("an afternoon's work")
    with pytest.raises(Refused, match="has been edited"):
        lab.call(run.run_id, "delete")
    lab.call(run.run_id, "delete", force=True)
    assert not Path(run.script_path).exists()


@pytest.mark.ci_only
@cached_only
def test_a_commit_on_no_branch_is_work_too_and_outlives_its_run_once_fetched(lab):
    lab.workspace.commit(a="old")
    body = "await perdure.exec('git -c user.name=a -c user.email=a@example.invalid commit --allow-empty -m detached')"
    run = lab.run(body, allow_exec=True, permissions="full-access", workspace=None, repo=lab.workspace.path)
    with pytest.raises(Refused, match="nobody has fetched"):
        lab.call(run.run_id, "delete")
    [ref] = lab.call(run.run_id, "fetch", clone=lab.workspace.path).refs
    lab.call(run.run_id, "delete")
    assert lab.workspace.git("log", "-1", "--format=%s", ref) == "detached"
