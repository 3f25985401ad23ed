"""Frees the disk space that ended runs still use, without losing any work."""

import os
from contextlib import suppress
from dataclasses import dataclass, field

from perdure.client.backend import Backend
from perdure.client.reading.reader import Reader
from perdure.common.threads import in_thread
from perdure.model.summary import KeptTree
from perdure.store import checkouts, runs


@dataclass
class Collected:
    removed: list[str] = field(default_factory=list)
    kept: list[KeptTree] = field(default_factory=list)
    bundles: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    deleted: list[str] = field(default_factory=list)
    """The ids of the runs that were past `store_retention`."""


async def collect_garbage(backend: Backend) -> Collected:
    """Archives ended runs' worktrees as refs and their checkouts as bundles, and deletes their temporary files.

    It then deletes the runs that are past `store_retention`.
    """
    from filelock import Timeout  # slow to import

    from perdure.client.deleting import apply_retention
    from perdure.workspace.git.clones import Clone

    paths, collected = backend.home.paths(backend.store.files), Collected()
    for row in await backend.store.read(runs.unended):
        await Reader(backend, row).check()  # it may have been terminated in Temporal
    cloned = {path.name.partition(".")[0] for path in backend.home.checkouts.glob("*") if path.suffix != ".bundle"}
    for chain in sorted(cloned):
        with suppress(Timeout):  # a run is being prepared in it
            async with await Clone(backend.home.checkouts / chain).lock().acquire(blocking=False):
                await _collect(backend, chain, collected, is_cloned=True)
    for chain in sorted(
        {
            path.name
            for folder in (paths.trees, paths.temp, paths.conversations, paths.caches)
            for path in folder.glob("*")
        }
        - cloned
    ):
        await _collect(backend, chain, collected, is_cloned=False)
    expired = await apply_retention(backend)
    collected.deleted, collected.warnings = expired.runs, collected.warnings + expired.warnings
    collected.bundles = [path for path in collected.bundles if os.path.exists(path)]
    return collected


async def _collect(backend: Backend, chain: str, collected: Collected, *, is_cloned: bool) -> None:
    from perdure.workspace.git.clones import Clone
    from perdure.workspace.git.trees import remove_folder
    from perdure.workspace.run_workspace import RunWorkspace, in_home
    from perdure.workspace.worktrees import Worktrees

    store, paths, clone = backend.store, backend.home.paths(backend.store.files), Clone(backend.home.checkouts / chain)
    rows = await store.read(runs.in_chain, chain)
    if any(row.ended_at is None for row in rows):
        return
    if is_cloned and (gaps := await store.read(checkouts.gaps_of, chain)):
        collected.warnings.append(f"{gaps[0]} The checkout is kept: {clone.path}")
        return
    folders = [
        folder
        for folder in (
            paths.trees / chain,
            paths.temp / chain,
            paths.conversations / chain,
            paths.caches / chain,
            clone.path,
        )
        if folder.exists()
    ]
    if rows:
        if is_cloned or (paths.trees / chain).exists():
            plan = in_home(await store.read(runs.plan_of, rows[0].key), backend.home)
            done = await Worktrees(RunWorkspace(plan, paths), store).archive()
            collected.kept += done.kept
            collected.warnings += done.warnings
            collected.bundles += filter(None, [done.bundle])
        for folder in (paths.temp, paths.conversations, paths.caches):
            await in_thread(remove_folder, folder / chain)
    elif not ((paths.trees / chain).exists() or (paths.temp / chain).exists()):  # its run never began
        collected.warnings += filter(None, [await in_thread(clone.archive)])
    collected.removed += [str(folder) for folder in folders if not folder.exists()]
