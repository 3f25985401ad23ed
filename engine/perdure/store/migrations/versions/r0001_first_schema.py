"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "runs",
        sa.Column("key", sa.String, primary_key=True),
        sa.Column("run_id", sa.String, nullable=False, index=True),
        sa.Column("chain", sa.String, nullable=False, index=True),
        sa.Column("resumed_from", sa.String),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("status", sa.String, nullable=False, index=True),
        sa.Column("started_at", sa.Double, nullable=False, index=True),
        sa.Column("ended_at", sa.Double),
        sa.Column("request", sa.String, nullable=False),
        sa.Column("plan", sa.String, nullable=False),
        sa.Column("summary", sa.String),
    )
    op.create_table(
        "ledgers",
        sa.Column("run_key", sa.String, primary_key=True),
        sa.Column("controls_version", sa.Integer, nullable=False),
        sa.Column("paused", sa.Boolean, nullable=False),
        sa.Column("stopping", sa.Boolean, nullable=False),
        sa.Column("max_cost", sa.Double),
        sa.Column("spent_tokens", sa.BigInteger, nullable=False),
        sa.Column("spent_cost", sa.BigInteger, nullable=False),
        sa.Column("held_tokens", sa.BigInteger, nullable=False),
        sa.Column("held_cost", sa.BigInteger, nullable=False),
        sa.Column("earlier_cost", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "events",
        sa.Column("run_key", sa.String, primary_key=True),
        sa.Column("seq", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("body", sa.Text, nullable=False),
    )
    op.create_table(
        "calls",
        sa.Column("run_key", sa.String, primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("identity", sa.String),
        sa.Column("owner", sa.String, index=True),
        sa.Column("epoch", sa.Integer, nullable=False),
        sa.Column("lease_until", sa.Double, nullable=False),
        sa.Column("revoked", sa.Boolean, nullable=False),
        sa.Column("held_tokens", sa.BigInteger, nullable=False),
        sa.Column("held_cost", sa.BigInteger, nullable=False),
        sa.Column("waiting_for", sa.Text),
        sa.Column("waiting_until", sa.Double),
        sa.Column("usage", sa.Text),
        sa.Column("outcome", sa.Text),
    )
    is_open = sa.text("outcome IS NULL")
    op.create_index("ix_calls_open", "calls", ["run_key"], sqlite_where=is_open, postgresql_where=is_open)
    op.create_table(
        "entries",
        sa.Column("run_key", sa.String, primary_key=True),
        sa.Column("call", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("seq", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("body", sa.Text, nullable=False),
    )
    op.create_table(
        "tallies",
        sa.Column("run_key", sa.String, primary_key=True),
        sa.Column("format", sa.Integer, nullable=False),
        sa.Column("body", sa.Text, nullable=False),
    )
    op.create_table(
        "blobs",
        sa.Column("digest", sa.String, primary_key=True),
        sa.Column("data", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "tickets",
        sa.Column("run_id", sa.String, primary_key=True),
        sa.Column("request_digest", sa.String, nullable=False),
        sa.Column("shell", sa.Text, nullable=False),
    )
    op.create_table("folders", sa.Column("path", sa.Text, primary_key=True))
