"""Frees the disk that ended runs still hold, and loses no work."""

import time
from dataclasses import dataclass, field

from perdure.client.backend import Backend
from perdure.client.reader import Reader
from perdure.common.threads import in_thread
from perdure.run.summary import KeptTree
from perdure.store import runs

_LONGEST_CLONE_SECONDS = 86_400


@dataclass
class Collected:
    removed: list[str] = field(default_factory=list)
    kept: list[KeptTree] = field(default_factory=list)
    bundles: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


async def collect_garbage(backend: Backend) -> Collected:
    """Trees are put away as refs, and agents' temporary files are deleted. An open run's are left alone."""
    from perdure.workspace.grove import Grove  # slow to import
    from perdure.workspace.places import Places
    from perdure.workspace.trees import remove_folder

    store, site, collected = backend.store, backend.home.site(backend.store.files), Collected()
    for row in await store.read(runs.unended):
        await Reader(backend, row).check()  # it may have been terminated in Temporal
    places = (site.trees, site.temp, backend.home.checkouts)
    for leftover in backend.home.checkouts.glob("*.part"):  # of a clone that a crash cut short
        if leftover.stat().st_mtime < time.time() - _LONGEST_CLONE_SECONDS:
            await in_thread(remove_folder, leftover)
            collected.removed.append(str(leftover))
    for chain in sorted({path.name for folder in places for path in folder.glob("*")}):
        rows = await store.read(runs.in_chain, chain)
        if not rows or any(row.ended_at is None for row in rows):
            continue
        folders = [folder / chain for folder in places if (folder / chain).exists()]
        if folders != [site.temp / chain]:
            done = await in_thread(Grove(Places(await store.read(runs.plan_of, rows[0].key), site)).put_away)
            collected.kept += done.kept
            collected.warnings += done.warnings
            collected.bundles += filter(None, [done.bundle])
        await in_thread(remove_folder, site.temp / chain)
        collected.removed += [str(folder) for folder in folders if not folder.exists()]
    return collected
