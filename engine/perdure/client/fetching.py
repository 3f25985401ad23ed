"""Brings the work of a `--repo` run from the store into any clone of its repository."""

import shlex
from contextlib import suppress
from pathlib import Path

from perdure.common.errors import Refused, Unreachable
from perdure.common.threads import in_thread
from perdure.model.fetched import Fetched
from perdure.model.plan import Plan, branch_name
from perdure.store import checkouts
from perdure.store.database import Store
from perdure.workspace.git.packs import set_refs, unpack_kept
from perdure.workspace.git.repository import GitError, Repository

_OTHER_WORK = ("heads/", "tags/", "perdure/trees/", "perdure/uncommitted", "perdure/strays/", "perdure/displaced/")


async def fetch(store: Store, plan: Plan, folder: Path) -> Fetched:
    if not plan.keeps_work:
        raise Refused(_where_instead(plan))
    if (repository := Repository.around(folder)) is None:
        raise Refused(f"{folder} is not in a git repository. Run this in a clone of {plan.options.repo}.")
    try:
        if (base := plan.checkout and plan.checkout.base_commit) and not await in_thread(repository.commit_of, base):
            raise Refused(f"This clone lacks the run's base commit. Get it first: git fetch origin {base}")
        refs, gaps = await store.read(checkouts.refs_of, plan.chain), await store.read(checkouts.gaps_of, plan.chain)
        await unpack_kept(store, plan.chain, repository)  # after the refs were read, so that it has all that they need
        fetched = await in_thread(_point_at, refs, plan, repository, gaps)
        with suppress(Unreachable):  # whoever may only read the store can still fetch
            await store.write(checkouts.note_fetched, plan.chain, refs)
        return fetched
    except GitError as error:
        raise Refused(f"The run's work could not be added to {repository.root}: {error}") from None


def _point_at(refs: dict[str, str], plan: Plan, repository: Repository, gaps: list[str]) -> Fetched:
    own, aside = plan.options.branch or "", f"refs/perdure/fetched/{branch_name(plan.run_id).partition('/')[2]}/"
    if tip := refs.get(f"refs/perdure/heads/{own}"):  # the branch itself lags while it is checked out
        refs = refs | {f"refs/heads/{own}": tip}
    fetched = Fetched({}, {}, gaps)
    for ref, target in sorted(refs.items()):
        name, place = ref.removeprefix("refs/heads/"), aside + ref.removeprefix("refs/").removeprefix("perdure/")
        if name.startswith((own, "perdure/")):
            try:  # git refuses to lose a commit, or to move a branch that is checked out
                repository.git(
                    "-c",
                    "protocol.file.allow=always",
                    "fetch",
                    "--quiet",
                    "--no-write-fetch-head",
                    ".",
                    f"{target}:{ref}",
                )
                fetched.branches[name] = target
                continue
            except GitError:
                fetched.warnings.append(f"{name} is checked out or has other commits, so the run's is at {place}")
        if ref.removeprefix("refs/").startswith(_OTHER_WORK):
            fetched.refs[place] = target
    if state := refs.get(checkouts.STATE_REF):  # commits on the checkout's detached HEAD have no other ref
        base = plan.checkout and plan.checkout.base_commit
        named = [f"^{each}\n" for each in (base, *fetched.branches.values(), *fetched.refs.values()) if each]
        if head := repository.git("rev-list", "--topo-order", "-1", f"{state}^", "--stdin", stdin="".join(named)):
            fetched.refs[f"{aside}HEAD"] = head
    set_refs(repository, fetched.refs)
    return fetched


def _where_instead(plan: Plan) -> str:
    if plan.options.repo:
        return f"{plan.run_id} began before the store kept work. Its summary names a git bundle on its worker."
    command = shlex.join(["git", "fetch", plan.options.workspace, plan.options.branch or ""])
    return f"{plan.run_id} did not use --repo, so its branch is in its workspace. From another clone: {command}"
