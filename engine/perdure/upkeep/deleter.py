"""Deletes runs from Temporal, the store and a home, in that order, so that an interrupted deletion can be repeated.

A chain goes as a whole. A resume reads the results, transcripts and spending of the runs before it.
"""

import shlex
import time
from pathlib import Path

from temporalio.client import Client

from perdure.common.errors import Refused, Unreachable
from perdure.common.threads import in_thread
from perdure.model.deleted import Deleted
from perdure.planning.script_copies import has_edited_copy
from perdure.settings.home import Home
from perdure.settings.temporal import describe_workflow, namespace_id
from perdure.store import blobs, checkouts, deletions, runs, trees
from perdure.store.database import Store
from perdure.store.runs import RunRow
from perdure.upkeep import histories
from perdure.workspace.git.trees import remove_folder


class Deleter:
    """Its methods raise RPCError if Temporal fails. `is_local` says that `client` is for the home's local server."""

    def __init__(self, store: Store, home: Home, client: Client, *, is_local: bool) -> None:
        self._store, self._home, self._client, self._is_local = store, home, client, is_local

    async def delete(self, rows: list[RunRow], *, force: bool) -> Deleted:
        """Deletes a chain's runs, newest first, or raises Refused and deletes nothing. Call `finish` afterwards."""
        done, name = Deleted([row.run_id for row in rows]), shlex.quote(rows[0].run_id)
        here = [row for row in rows if await self._lives_here(row)]
        for row in rows:
            if row.ended_at is None or (row in here and await histories.stays_open(self._client, row.run_id)):
                raise Refused(
                    f"{row.run_id} is still open. End it first: perdure stop {shlex.quote(row.run_id)}",
                    code="still_open",
                )
            if await self._store.read(deletions.has_live_calls, row.key):
                raise Refused(
                    f"A worker is still ending the calls of {row.run_id}. Try again in a moment.", code="still_open"
                )
        executions = [each for row in here for each in await histories.executions_of(self._client, row)]
        workflows = {each.workflow_id for each in executions}
        if not force and (loss := await self._loss(rows, here, workflows - set(done.runs))):
            whole = " --chain" * (len(rows) > 1)
            raise Refused(f"{loss}\nTo delete it all the same: perdure delete {name}{whole} --force")
        activities = {each for row in here for each in await self._store.read(deletions.activity_workflows, row.key)}
        workflows |= activities
        may_delete = await histories.delete(
            self._client, [*(histories.Execution(each, run_id="") for each in activities), *executions]
        )
        done.warnings += [
            f"The history of {row.run_id} stays in {row.location or 'its Temporal'} until that one's retention ends, "
            f"because {'this client may not delete it' if row in here else 'this client uses another'}."
            for row in rows
            if row not in here or not may_delete
        ]
        owners = {blobs.workflow(self._client.namespace, each) for each in workflows}
        owners |= {blobs.workflow(row.location.namespace, row.run_id) for row in rows if row.location}
        await self._store.write(deletions.delete, rows, owners, discards_work=force)
        return done

    async def expire(self, retention_seconds: float) -> Deleted:
        """Deletes the chains of this Temporal namespace that ended longer ago than that, unless work would be lost."""
        done = Deleted()
        for chain in await self._store.read(deletions.expired, time.time() - retention_seconds):
            rows = await self._store.read(runs.in_chain, chain)
            if rows and (rows[0].location is None or await self._lives_here(rows[0])):
                try:
                    deleted = await self.delete(rows, force=False)
                except Refused as refused:
                    deleted = Deleted([], [f"{rows[0].run_id} is kept past store_retention. {refused}"])
                done.runs += deleted.runs
                done.warnings += deleted.warnings
        return done

    async def is_still_in_temporal(self, row: RunRow) -> bool:
        return await histories.lingers(self._client, row)

    async def _lives_here(self, row: RunRow) -> bool:
        if (location := row.location) is None:  # its release recorded none, and Temporal may have let it expire
            described = await describe_workflow(self._client, row.run_id)
            return described.key == row.key if described else self._is_local
        if location.local_home == self._home.full_name and self._is_local:
            return True
        if location.namespace_id and (own := await namespace_id(self._client)):
            return location.namespace_id == own
        address = self._client.service_client.config.target_host
        return (location.address, location.namespace) == (address, self._client.namespace)

    async def _loss(self, rows: list[RunRow], here: list[RunRow], webhooks: set[str]) -> str | None:
        """Says what would be lost, or left behind, that its owner may not expect."""
        store, chain, name = self._store, rows[0].chain, shlex.quote(rows[0].run_id)
        if away := next((row for row in rows if row not in here), None):
            if away.location is None:
                return f"{away.run_id} is not in this Temporal, and the release that ran it did not record where it is."
            return f"{away.run_id} lives in {away.location}, where its history would stay."
        for row in rows:
            if has_edited_copy(plan := await store.read(runs.plan_of, row.key)):
                return f"{plan.script_path} has been edited since {row.run_id} ran it. Move it somewhere else first."
        if await store.read(checkouts.has_unfetched_work, chain):
            return f"The store has work of {name} that nobody has fetched. Get it first: perdure fetch {name}"
        if gaps := await store.read(checkouts.gaps_of, chain):
            return f"Some work of {name} is only on its worker's disk. {gaps[0]}"
        if plan.options.repo and not plan.keeps_work:
            return f"The work of {name} is only in the git bundle that its summary names."
        on_disk = [path for path in _work_folders(self._home, chain) if path.is_dir() and any(path.iterdir())]
        unarchived = [tree.home for tree in await store.read(trees.of_chain, chain) if tree.form == "folder"]
        if place := next(iter([*on_disk, *unarchived]), None):
            return f"{name} has work in {place} that is not archived. Archive it there first: perdure gc"
        for each in webhooks:
            if await histories.stays_open(self._client, each):
                return f"A webhook of {name} has yet to be delivered."
        return None


async def finish(store: Store, home: Home) -> list[str]:
    """Removes what deleted runs have left in this home and in the store's files. Returns warnings."""
    warnings = await in_thread(_remove_files, home, await store.read(deletions.recorded))
    if (early := await store.read(deletions.early_blobs)) and early.open_run:
        warnings.append(
            f"Payloads that an earlier release stored are kept, because {early.open_run} is open and may need them. "
            "Once it has ended: perdure gc"
        )
    elif early:
        await store.write(deletions.release_early_blobs, early)
    if keys := await store.read(deletions.unreclaimed):
        try:
            await store.reclaim()
        except Unreachable as error:
            return [*warnings, f"{error} Deleted text may still be in its files. To try again: perdure gc"]
        await store.write(deletions.mark_reclaimed, keys)
    return warnings


def _work_folders(home: Home, chain: str) -> tuple[Path, Path]:
    return home.paths(()).trees / chain, home.checkouts / chain


def _remove_files(home: Home, deleted: list[deletions.Deletion]) -> list[str]:
    paths, chains = home.paths(()), {each.key: each for each in deleted}  # a chain is named by its first run's key
    copies = {each.script_copy for each in deleted}
    doomed = [path for path in home.scripts.glob("*") if path.name in copies]
    for folder in (paths.temp, paths.conversations, paths.caches, paths.trees, home.checkouts):
        for path in folder.glob("*"):
            if deletion := chains.get(path.name.partition(".")[0]):
                # Whoever deleted the run on another disk has not seen what is in these.
                holds_work = path in _work_folders(home, deletion.key) and any(path.iterdir())
                doomed += [path] if deletion.discards_work or not holds_work else []
    for path in doomed:
        remove_folder(path)
    return [f"{path} could not be removed." for path in doomed if path.exists()]
