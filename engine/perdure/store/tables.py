"""The schema. A change here needs a migration in migrations/versions, and a new REVISION."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Table,
    Text,
    text,
)

REVISION = "0001"
metadata = MetaData()

runs = Table(
    "runs",
    metadata,
    Column("key", String, primary_key=True),
    Column("run_id", String, nullable=False, index=True),
    Column("chain", String, nullable=False, index=True),
    Column("resumed_from", String),
    Column("name", Text, nullable=False),
    Column("status", String, nullable=False, index=True),
    Column("started_at", Double, nullable=False, index=True),
    Column("ended_at", Double),
    # Digests of blobs, so that listing runs never reads them.
    Column("request", String, nullable=False),
    Column("plan", String, nullable=False),
    Column("summary", String),
)

# Money is in billionths of a dollar, so that sums are exact.
ledgers = Table(
    "ledgers",
    metadata,
    Column("run_key", String, primary_key=True),
    Column("controls_version", Integer, nullable=False),
    Column("paused", Boolean, nullable=False),
    Column("stopping", Boolean, nullable=False),
    Column("max_cost", Double),
    Column("spent_tokens", BigInteger, nullable=False),
    Column("spent_cost", BigInteger, nullable=False),
    Column("held_tokens", BigInteger, nullable=False),
    Column("held_cost", BigInteger, nullable=False),
    Column("earlier_cost", BigInteger, nullable=False),
)

events = Table(
    "events",
    metadata,
    Column("run_key", String, primary_key=True),
    Column("seq", Integer, primary_key=True, autoincrement=False),
    Column("body", Text, nullable=False),
)

calls = Table(
    "calls",
    metadata,
    Column("run_key", String, primary_key=True),
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("identity", String),
    Column("owner", String),
    Column("epoch", Integer, nullable=False),
    Column("lease_until", Double, nullable=False),
    Column("revoked", Boolean, nullable=False),
    Column("held_tokens", BigInteger, nullable=False),
    Column("held_cost", BigInteger, nullable=False),
    Column("waiting_for", Text),
    Column("waiting_until", Double),
    Column("usage", Text),
    Column("outcome", Text),
    Index("ix_calls_owner", "owner"),
    Index("ix_calls_open", "run_key", sqlite_where=text("outcome IS NULL"), postgresql_where=text("outcome IS NULL")),
)

entries = Table(
    "entries",
    metadata,
    Column("run_key", String, primary_key=True),
    Column("call", Integer, primary_key=True, autoincrement=False),
    Column("seq", Integer, primary_key=True, autoincrement=False),
    Column("body", Text, nullable=False),
)

tallies = Table(
    "tallies",
    metadata,
    Column("run_key", String, primary_key=True),
    Column("format", Integer, nullable=False),
    Column("body", Text, nullable=False),
)

blobs = Table(
    "blobs",
    metadata,
    Column("digest", String, primary_key=True),
    Column("data", LargeBinary, nullable=False),
)

tickets = Table(
    "tickets",
    metadata,
    Column("run_id", String, primary_key=True),
    Column("request_digest", String, nullable=False),
    Column("shell", Text, nullable=False),
)

folders = Table("folders", metadata, Column("path", Text, primary_key=True))
