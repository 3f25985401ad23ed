"""Builds the files of a `--repo` run on this disk, from its repository and from the work that the store has kept."""

import asyncio
from functools import partial
from pathlib import Path

from perdure.common.threads import in_thread
from perdure.model.plan import Plan
from perdure.settings.home import WorkerPaths
from perdure.store import checkouts
from perdure.store.database import Store
from perdure.workspace import temp_archive
from perdure.workspace.filter_sandbox import FilterSandbox
from perdure.workspace.git.bundles import restore_state
from perdure.workspace.git.clones import Clone
from perdure.workspace.git.packs import set_refs, unpack_kept
from perdure.workspace.git.repository import Repository
from perdure.workspace.git.trees import remove_folder
from perdure.workspace.sandbox.policy import temp_folder


async def rebuild(plan: Plan, paths: WorkerPaths, store: Store, *, is_temp_current: bool) -> None:
    """Replaces whatever this disk has of the run. Hold the clone's lock. Raises Refused.

    Each worktree is then made from its ref when a call first needs it.
    """
    clone, loop = Clone(Path(plan.options.workspace)), asyncio.get_running_loop()
    refs, temp = await store.read(checkouts.refs_of, plan.chain), await store.read(checkouts.temp_of, plan.chain)

    def restore(repository: Repository) -> tuple[str, str] | None:
        asyncio.run_coroutine_threadsafe(unpack_kept(store, plan.chain, repository), loop).result()
        set_refs(repository, refs)
        return restore_state(repository)

    has_temp = is_temp_current and temp_folder(plan, paths).exists()  # with the large files too
    folders = paths.trees, paths.caches, *([] if has_temp else [paths.temp])
    for stale in (clone.path, *(folder / plan.chain for folder in folders)):
        await in_thread(remove_folder, stale)
    assert plan.options.repo is not None
    base = plan.checkout.base_commit if plan.checkout else plan.options.ref
    await in_thread(partial(clone.make, plan.options.repo, base, FilterSandbox(plan, paths).in_checkout, restore))
    if temp and not has_temp:
        await in_thread(temp_archive.unpack, temp, temp_folder(plan, paths))
