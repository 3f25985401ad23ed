"""Tickets record what the home's owner asked for. The local worker grants only what a ticket or its limits allow."""

import json
from collections.abc import Callable

from perdure.common.values import Json, digest
from perdure.store.connection import Connection

Issue = Callable[[Connection, str, Json, dict[str, str]], None]


def holder(namespace: str, name: str) -> str:
    """Returns what stands for a run's id or a schedule's name here, since two namespaces can both have it."""
    return name if namespace == "default" else f"{namespace}/{name}"


def issue(connection: Connection, run_id: str, request: Json, shell: dict[str, str]) -> None:
    spend(connection, run_id)
    connection.run("INSERT INTO tickets VALUES (?, ?, ?)", run_id, digest(request), json.dumps(shell))


def shell_for(connection: Connection, run_id: str, request: Json) -> dict[str, str] | None:
    """Returns the starting shell's variables if the owner asked for exactly this run, and None otherwise."""
    shell = connection.value(
        "SELECT shell FROM tickets WHERE run_id = ? AND request_digest = ?", run_id, digest(request)
    )
    return None if shell is None else json.loads(shell)


def spend(connection: Connection, run_id: str) -> None:
    connection.run("DELETE FROM tickets WHERE run_id = ?", run_id)


def serve_folder(connection: Connection, path: str) -> None:
    connection.run("INSERT INTO folders VALUES (?) ON CONFLICT DO NOTHING", path)


def served_folders(connection: Connection) -> list[str]:
    return [path for (path,) in connection.rows("SELECT path FROM folders")]


def serve_repository(connection: Connection, url: str) -> None:
    connection.run("INSERT INTO repositories VALUES (?) ON CONFLICT DO NOTHING", url)


def served_repositories(connection: Connection) -> list[str]:
    return [url for (url,) in connection.rows("SELECT url FROM repositories")]


def issue_for_schedule(connection: Connection, name: str, request: Json, shell: dict[str, str]) -> None:
    """Adds a ticket for a schedule. Its other tickets stay until Temporal has said which request it will send."""
    connection.run(
        "INSERT INTO schedule_tickets VALUES (?, ?, ?) ON CONFLICT (name, request_digest) DO UPDATE SET shell = ?",
        *(name, digest(request), json.dumps(shell), json.dumps(shell)),
    )


def shell_for_schedule(connection: Connection, name: str, request: Json) -> dict[str, str] | None:
    query = "SELECT shell FROM schedule_tickets WHERE name = ? AND request_digest = ?"
    shell = connection.value(query, name, digest(request))
    return None if shell is None else json.loads(shell)


def withdraw_from_schedule(connection: Connection, name: str, *, but: Json = None) -> None:
    connection.run("DELETE FROM schedule_tickets WHERE name = ? AND request_digest <> ?", name, digest(but))


def schedule_names(connection: Connection, namespace: str = "default") -> list[str]:
    """Returns the names that may be of this namespace's schedules. Earlier releases recorded no namespace."""
    holders = (name.rpartition("/") for (name,) in connection.rows("SELECT name FROM schedule_tickets"))
    return sorted({name for scope, _, name in holders if scope in ("", namespace)})
