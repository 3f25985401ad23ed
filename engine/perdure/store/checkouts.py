"""The work in the checkout of a `--repo` run, as git packs and refs, and which home has that checkout."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from perdure.common.text import well_formed
from perdure.common.values import digest
from perdure.store.calls import LeaseLost
from perdure.store.connection import Connection

STATE_REF = "refs/perdure/state"
"""A commit that describes the checkout, which has one even if nothing was changed. Its parent is the checkout's HEAD."""
_PACKS_AT_ONCE = 50


class Holder(NamedTuple):
    queue: str
    epoch: int
    notice: str | None
    """What the user should know of the last time that the files were lost."""


@dataclass(frozen=True)
class Change:
    """What has happened in a checkout since its work was last kept."""

    pack: bytes | None
    refs: Mapping[str, str | None]
    """None deletes a ref."""
    gaps: Mapping[str, str | None]
    """For each place that was looked at, why its work could not be kept, or None if it was."""
    temp: bytes | None


def holder_of(connection: Connection, chain: str) -> Holder | None:
    rows = connection.rows("SELECT queue, epoch, notice FROM checkouts WHERE chain = ?", chain)
    return Holder(*rows[0]) if rows else None


def take(connection: Connection, chain: str, queue: str, seen: Holder | None, notice: str | None) -> Holder | None:
    """Gives the checkout to a home, which has yet to build it. Returns None if the holder is no longer `seen`."""
    if holder_of(connection, chain) != seen:
        return None
    taken = Holder(queue, seen.epoch + 1 if seen else 1, notice)
    connection.run("INSERT INTO checkouts (chain, queue, epoch) VALUES (?, '', 0) ON CONFLICT DO NOTHING", chain)
    connection.run("UPDATE checkouts SET queue = ?, epoch = ?, notice = ? WHERE chain = ?", *taken, chain)
    connection.run("UPDATE trees SET form = 'store' WHERE chain = ?", chain)
    connection.run("DELETE FROM kept_gaps WHERE chain = ?", chain)
    return taken


def keep(connection: Connection, chain: str, epoch: int, change: Change) -> None:
    """Raises LeaseLost if the files of this epoch have been replaced."""
    if (holder := holder_of(connection, chain)) is None or holder.epoch != epoch:
        raise LeaseLost
    if change.pack:
        last = connection.value("SELECT MAX(seq) FROM kept_packs WHERE chain = ?", chain)
        connection.run("INSERT INTO kept_packs VALUES (?, ?, ?)", chain, (last or 0) + 1, change.pack)
    for table, key, values in (("kept_refs", "name", change.refs), ("kept_gaps", "place", change.gaps)):
        connection.run_for_each(
            f"DELETE FROM {table} WHERE chain = ? AND {key} = ?", [(chain, each) for each in values]
        )
        rows = [(chain, name, well_formed(value)) for name, value in values.items() if value]
        connection.run_for_each(f"INSERT INTO {table} VALUES (?, ?, ?)", rows)
    if change.temp is not None:
        connection.run("UPDATE checkouts SET temp = ? WHERE chain = ?", change.temp, chain)


def refs_of(connection: Connection, chain: str) -> dict[str, str]:
    return dict(connection.rows("SELECT name, target FROM kept_refs WHERE chain = ?", chain))


def gaps_of(connection: Connection, chain: str) -> list[str]:
    return [cause for (cause,) in connection.rows("SELECT cause FROM kept_gaps WHERE chain = ? ORDER BY place", chain)]


def note_fetched(connection: Connection, chain: str, refs: Mapping[str, str]) -> None:
    connection.run("DELETE FROM fetches WHERE chain = ?", chain)
    connection.run("INSERT INTO fetches VALUES (?, ?)", chain, digest(sorted(refs.items())))


def has_unfetched_work(connection: Connection, chain: str) -> bool:
    """Whether the chain has made commits, and its refs are not as they were when they were last fetched."""
    query = "SELECT substr(data, 9, 4) FROM kept_packs WHERE chain = ?"  # a pack's header counts its objects
    counts, refs = [int.from_bytes(count) for (count,) in connection.rows(query, chain)], refs_of(connection, chain)
    if not counts or (max(counts) == 1 and refs.keys() <= {STATE_REF}):
        return False
    fetched: str | None = connection.value("SELECT refs FROM fetches WHERE chain = ?", chain)
    return fetched != digest(sorted(refs.items()))


def packs_after(connection: Connection, chain: str, seq: int) -> list[bytes]:
    """Returns the next few packs. They are numbered from 1, without gaps."""
    query = "SELECT data FROM kept_packs WHERE chain = ? AND seq > ? AND seq <= ? ORDER BY seq"
    return [bytes(data) for (data,) in connection.rows(query, chain, seq, seq + _PACKS_AT_ONCE)]


def temp_of(connection: Connection, chain: str) -> bytes | None:
    data = connection.value("SELECT temp FROM checkouts WHERE chain = ?", chain)
    return bytes(data) if data else None
