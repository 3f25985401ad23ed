-- Who needs each blob: a run's key, or a Temporal namespace, a slash and a workflow id. A blob goes with its last owner.
CREATE TABLE blob_owners (owner TEXT NOT NULL, digest TEXT NOT NULL, PRIMARY KEY (owner, digest));
CREATE INDEX blob_owners_by_digest ON blob_owners (digest);
INSERT INTO blob_owners
    SELECT key, request FROM runs UNION SELECT key, plan FROM runs
    UNION SELECT key, summary FROM runs WHERE summary IS NOT NULL;

-- Nothing says whose the other blobs are. They get the empty owner, and any run so far may have written them.
INSERT INTO blob_owners
    SELECT '', digest FROM blobs WHERE NOT EXISTS (SELECT 1 FROM blob_owners WHERE blob_owners.digest = blobs.digest);
CREATE TABLE early_runs (key TEXT PRIMARY KEY);
INSERT INTO early_runs SELECT key FROM runs;

-- What is left of a deleted run, so that every home can remove its files, and a crash leaves no space unreclaimed.
CREATE TABLE deletions (
    key TEXT PRIMARY KEY,
    script_copy TEXT,
    discards_work BOOLEAN NOT NULL,
    deleted_at DOUBLE PRECISION NOT NULL,
    is_reclaimed BOOLEAN NOT NULL DEFAULT FALSE
);

-- The digest of the kept refs, as they were when they were last fetched.
CREATE TABLE fetches (chain TEXT PRIMARY KEY, refs TEXT NOT NULL);
