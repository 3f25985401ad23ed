-- A released migration never changes. Add the next number, in SQL that both SQLite and PostgreSQL accept.

CREATE TABLE schema_version (version INTEGER NOT NULL);
INSERT INTO schema_version VALUES (0);

-- request, plan and summary are digests of blobs, so that listing runs never reads them.
CREATE TABLE runs (
    key TEXT PRIMARY KEY,
    run_id TEXT NOT NULL,
    chain TEXT NOT NULL,
    resumed_from TEXT,
    name TEXT NOT NULL,
    status TEXT NOT NULL,
    started_at DOUBLE PRECISION NOT NULL,
    ended_at DOUBLE PRECISION,
    request TEXT NOT NULL,
    plan TEXT NOT NULL,
    summary TEXT
);
CREATE INDEX runs_by_id ON runs (run_id);
CREATE INDEX runs_by_chain ON runs (chain);
CREATE INDEX runs_by_status ON runs (status);
CREATE INDEX runs_by_start ON runs (started_at);

-- Money is in billionths of a dollar, so that sums are exact.
CREATE TABLE ledgers (
    run_key TEXT PRIMARY KEY,
    controls_version INTEGER NOT NULL DEFAULT 0,
    paused BOOLEAN NOT NULL DEFAULT FALSE,
    stopping BOOLEAN NOT NULL DEFAULT FALSE,
    max_cost DOUBLE PRECISION,
    spent_tokens BIGINT NOT NULL DEFAULT 0,
    spent_cost BIGINT NOT NULL DEFAULT 0,
    held_tokens BIGINT NOT NULL DEFAULT 0,
    held_cost BIGINT NOT NULL DEFAULT 0,
    earlier_cost BIGINT NOT NULL
);

CREATE TABLE events (
    run_key TEXT NOT NULL,
    seq INTEGER NOT NULL,
    call INTEGER,
    body TEXT NOT NULL,
    PRIMARY KEY (run_key, seq)
);

-- Events and transcripts in one order, as far as someone has asked for it.
CREATE TABLE history (run_key TEXT NOT NULL, seq INTEGER NOT NULL, body TEXT NOT NULL, PRIMARY KEY (run_key, seq));
CREATE TABLE history_marks (run_key TEXT PRIMARY KEY, body TEXT NOT NULL);

CREATE TABLE tallies (run_key TEXT PRIMARY KEY, format INTEGER NOT NULL, body TEXT NOT NULL);

CREATE TABLE calls (
    run_key TEXT NOT NULL,
    number INTEGER NOT NULL,
    identity TEXT,
    owner TEXT,
    epoch INTEGER NOT NULL DEFAULT 0,
    restarts INTEGER NOT NULL DEFAULT 0,
    lease_until DOUBLE PRECISION NOT NULL DEFAULT 0,
    revoked BOOLEAN NOT NULL DEFAULT FALSE,
    held_tokens BIGINT NOT NULL DEFAULT 0,
    held_cost BIGINT NOT NULL DEFAULT 0,
    waiting_for TEXT,
    waiting_until DOUBLE PRECISION,
    usage TEXT,
    outcome TEXT,
    PRIMARY KEY (run_key, number)
);
CREATE INDEX calls_by_owner ON calls (owner) WHERE owner IS NOT NULL;
CREATE INDEX open_calls ON calls (run_key) WHERE outcome IS NULL;

CREATE TABLE entries (
    run_key TEXT NOT NULL,
    call INTEGER NOT NULL,
    seq INTEGER NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (run_key, call, seq)
);

CREATE TABLE blobs (digest TEXT PRIMARY KEY, data BYTEA NOT NULL);

CREATE TABLE tickets (run_id TEXT PRIMARY KEY, request_digest TEXT NOT NULL, shell TEXT NOT NULL);

CREATE TABLE folders (path TEXT PRIMARY KEY);
