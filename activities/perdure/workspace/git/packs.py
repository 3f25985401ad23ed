"""Moves git objects between a repository and the store, as packs."""

import hashlib
import os
import tempfile
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from perdure.common.text import size_in_words
from perdure.common.threads import in_thread
from perdure.store import checkouts
from perdure.store.database import Store
from perdure.workspace.git.bundles import check_own_objects
from perdure.workspace.git.repository import GitError, Repository

_MAX_PACK_BYTES = 256 << 20
_HEADER_BYTES = 12  # "PACK", the version, and the number of objects


def pack_of(repository: Repository, new: Collection[str], old: Collection[str]) -> bytes | None:
    """Returns a pack of the objects that `new` reaches and `old` does not, or None if there are none."""
    check_own_objects(repository)
    revisions = "".join(f"{each}\n" for each in (*new, *(f"^{each}" for each in old)))
    objects = repository.git("rev-list", "--objects", "--ignore-missing", "--stdin", stdin=revisions) if new else ""
    if not objects:
        return None
    with tempfile.TemporaryDirectory(".part", f"{repository.root.name}.", repository.root.parent) as folder:
        # With offsets, a delta finds its base even if joined packs hold an object twice.
        options = "--quiet", "--delta-base-offset", "--max-pack-size=0"
        name = repository.git("pack-objects", *options, f"{folder}/new", stdin=f"{objects}\n")
        if (pack := Path(folder, f"new-{name}.pack")).stat().st_size > _MAX_PACK_BYTES:
            raise GitError(f"It adds more than the limit of {size_in_words(_MAX_PACK_BYTES)} at once.")
        return pack.read_bytes()


async def unpack_kept(store: Store, chain: str, repository: Repository) -> None:
    """Adds all the objects that the store has of a chain's work to a repository."""
    algorithm, count = await in_thread(repository.git, "rev-parse", "--show-object-format"), 0
    while packs := await store.read(checkouts.packs_after, chain, count):
        await in_thread(repository.git, "index-pack", "--stdin", stdin=os.fsdecode(_joined(packs, algorithm)))
        count += len(packs)


def _joined(packs: Sequence[bytes], algorithm: str) -> bytes:
    """Returns one pack with the objects of several. A run makes thousands, and each would cost a process and a file."""
    count = sum(int.from_bytes(pack[8:_HEADER_BYTES]) for pack in packs)
    bodies = (pack[_HEADER_BYTES : -hashlib.new(algorithm).digest_size] for pack in packs)
    joined = b"".join([packs[0][:8], count.to_bytes(4), *bodies])
    return joined + hashlib.new(algorithm, joined).digest()


def set_refs(repository: Repository, refs: Mapping[str, str]) -> None:
    if refs:
        repository.git(
            "update-ref", "--stdin", stdin="".join(f"update {ref} {target}\n" for ref, target in refs.items())
        )
