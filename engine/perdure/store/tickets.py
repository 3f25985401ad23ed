"""What the home's owner has asked for. The local worker grants a run no more than a ticket or its ceiling does."""

import json

from sqlalchemy import Connection, delete, insert, select

from perdure.common.values import Json, digest
from perdure.store.database import insert_new
from perdure.store.tables import folders, tickets


def issue(connection: Connection, run_id: str, request: Json, shell: dict[str, str]) -> None:
    spend(connection, run_id)
    connection.execute(
        insert(tickets), {"run_id": run_id, "request_digest": digest(request), "shell": json.dumps(shell)}
    )


def shell_for(connection: Connection, run_id: str, request: Json) -> dict[str, str] | None:
    """The starting shell's variables, if the owner asked for exactly this run."""
    query = select(tickets.c.shell).where(tickets.c.run_id == run_id, tickets.c.request_digest == digest(request))
    shell = connection.scalar(query)
    return None if shell is None else json.loads(shell)


def spend(connection: Connection, run_id: str) -> None:
    connection.execute(delete(tickets).where(tickets.c.run_id == run_id))


def serve_folder(connection: Connection, path: str) -> None:
    connection.execute(insert_new(folders), {"path": path})


def served_folders(connection: Connection) -> list[str]:
    return list(connection.scalars(select(folders.c.path)))
