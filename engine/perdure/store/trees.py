"""The worktrees that a chain of runs has made and not released."""

from collections.abc import Collection
from typing import Literal, NamedTuple

from perdure.store.connection import Connection

Form = Literal["folder", "ref", "store"]
"""Where a worktree's work is: in its folder, archived at a ref in its repository, or in the store if it has any."""


class KnownTree(NamedTuple):
    name: str
    home: str
    base: str
    form: Form

    def is_lost(self, archived: Collection[str]) -> bool:
        """Whether its work is gone, given that its folder is, and given the worktrees that have a ref."""
        return self.form == "folder" or (self.form == "ref" and self.name not in archived)


def add(connection: Connection, chain: str, tree: KnownTree) -> None:
    forget(connection, chain, [tree.name])
    connection.run("INSERT INTO trees VALUES (?, ?, ?, ?, ?)", chain, *tree)


def named(connection: Connection, chain: str, name: str) -> KnownTree | None:
    rows = connection.rows("SELECT name, home, base, form FROM trees WHERE chain = ? AND name = ?", chain, name)
    return KnownTree(*rows[0]) if rows else None


def of_chain(connection: Connection, chain: str) -> list[KnownTree]:
    return [
        KnownTree(*row) for row in connection.rows("SELECT name, home, base, form FROM trees WHERE chain = ?", chain)
    ]


def set_form(connection: Connection, chain: str, names: Collection[str], form: Form) -> None:
    connection.run_for_each("UPDATE trees SET form = ? WHERE chain = ? AND name = ?", [(form, chain, n) for n in names])


def forget(connection: Connection, chain: str, names: Collection[str]) -> None:
    connection.run_for_each("DELETE FROM trees WHERE chain = ? AND name = ?", [(chain, name) for name in names])
