-- A home is one disk with its workers. Its task queue is the name of its workers' queue, an at sign and the home's id.
CREATE TABLE homes (queue TEXT PRIMARY KEY, name TEXT NOT NULL, seen_at DOUBLE PRECISION NOT NULL);

-- The worktrees that have not been released, so that a lost one is never mistaken for a new one.
CREATE TABLE trees (
    chain TEXT NOT NULL,
    name TEXT NOT NULL,
    home TEXT NOT NULL,
    base TEXT NOT NULL,
    form TEXT NOT NULL,
    PRIMARY KEY (chain, name)
);

-- Which home has the checkout of --repo. The epoch rises whenever its files are built again from the tables below.
CREATE TABLE checkouts (chain TEXT PRIMARY KEY, queue TEXT NOT NULL, epoch INTEGER NOT NULL, notice TEXT, temp BYTEA);
CREATE TABLE kept_packs (chain TEXT NOT NULL, seq INTEGER NOT NULL, data BYTEA NOT NULL, PRIMARY KEY (chain, seq));
CREATE TABLE kept_refs (chain TEXT NOT NULL, name TEXT NOT NULL, target TEXT NOT NULL, PRIMARY KEY (chain, name));
-- The places whose latest work could not be kept.
CREATE TABLE kept_gaps (chain TEXT NOT NULL, place TEXT NOT NULL, cause TEXT NOT NULL, PRIMARY KEY (chain, place));
