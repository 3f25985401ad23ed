"""Large values, stored once under their digest, for as long as they have an owner."""

import hashlib
from collections.abc import Collection

from perdure.store.connection import Connection

UNKNOWN_OWNER = ""
"""The owner of the blobs that were stored before owners were recorded."""


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def workflow(namespace: str, workflow_id: str) -> str:
    """Returns the owner of a workflow's payloads. Some are stored before its run has a key."""
    return f"{namespace}/{workflow_id}"


def put(connection: Connection, data: bytes, owner: str) -> str:
    """Stores the data for an owner, which is a run's key or a `workflow`."""
    if not connection.rows("SELECT 1 FROM blobs WHERE digest = ?", digest := digest_of(data)):
        connection.run("INSERT INTO blobs VALUES (?, ?)", digest, data)
    connection.run("INSERT INTO blob_owners VALUES (?, ?) ON CONFLICT DO NOTHING", owner, digest)
    return digest


def get(connection: Connection, digest: str) -> bytes:
    data: bytes | None = connection.value("SELECT data FROM blobs WHERE digest = ?", digest)
    if data is None:
        raise LookupError(f"The store has no blob {digest}. Every worker and client needs the same PERDURE_STORE.")
    return data


def payload(connection: Connection, digest: str, namespace: str, most_bytes: int) -> bytes | None:
    """Returns a payload of one of the namespace's workflows, unless it is larger than `most_bytes`."""
    prefix = workflow(namespace, "")
    data: bytes | None = connection.value(
        "SELECT data FROM blobs WHERE digest = ? AND length(data) <= ? AND EXISTS (SELECT 1 FROM blob_owners "
        "WHERE blob_owners.digest = blobs.digest AND (owner = ? OR substr(owner, 1, ?) = ?))",
        *(digest, most_bytes, UNKNOWN_OWNER, len(prefix), prefix),
    )
    return data


def owned_by(connection: Connection, owner: str) -> list[str]:
    return [digest for (digest,) in connection.rows("SELECT digest FROM blob_owners WHERE owner = ?", owner)]


def release(connection: Connection, owner: str, digests: Collection[str]) -> None:
    """Takes blobs from an owner, and deletes those that have no other."""
    connection.run_for_each(
        "DELETE FROM blob_owners WHERE owner = ? AND digest = ?", [(owner, each) for each in digests]
    )
    connection.run_for_each(
        "DELETE FROM blobs WHERE digest = ? AND NOT EXISTS (SELECT 1 FROM blob_owners WHERE digest = ?)",
        [(each, each) for each in digests],
    )
