"""Large values, stored once under their digest."""

import hashlib

from sqlalchemy import Connection, bindparam, select

from perdure.store.database import insert_new
from perdure.store.tables import blobs

_PUT = insert_new(blobs)
_GET = select(blobs.c.data).where(blobs.c.digest == bindparam("digest"))


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def put(connection: Connection, data: bytes) -> str:
    connection.execute(_PUT, {"digest": (digest := digest_of(data)), "data": data})
    return digest


def get(connection: Connection, digest: str) -> bytes:
    data: bytes | None = connection.scalar(_GET, {"digest": digest})
    if data is None:
        raise LookupError(f"The store has no blob {digest}. Every worker and client needs the same PERDURE_STORE.")
    return data
