"""Large values, stored once under their digest."""

import hashlib

from perdure.store.connection import Connection


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def put(connection: Connection, data: bytes) -> str:
    if not connection.rows("SELECT 1 FROM blobs WHERE digest = ?", digest := digest_of(data)):
        connection.run("INSERT INTO blobs VALUES (?, ?)", digest, data)
    return digest


def get(connection: Connection, digest: str) -> bytes:
    data: bytes | None = connection.value("SELECT data FROM blobs WHERE digest = ?", digest)
    if data is None:
        raise LookupError(f"The store has no blob {digest}. Every worker and client needs the same PERDURE_STORE.")
    return data
