-- Like tickets, but good for every run that the schedule starts.
CREATE TABLE schedule_tickets (
    name TEXT NOT NULL,
    request_digest TEXT NOT NULL,
    shell TEXT NOT NULL,
    PRIMARY KEY (name, request_digest)
);

CREATE TABLE repositories (url TEXT PRIMARY KEY);

-- Why a person should look at a run, until that is dismissed.
CREATE TABLE inbox (run_key TEXT NOT NULL, cause TEXT NOT NULL, note TEXT NOT NULL, PRIMARY KEY (run_key, cause));
