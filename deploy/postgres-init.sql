-- Runs once, when the volume is empty. Temporal and perdure cannot open each other's databases.
\getenv temporal_password TEMPORAL_DB_PASSWORD
\getenv perdure_password PERDURE_DB_PASSWORD

CREATE ROLE temporal LOGIN PASSWORD :'temporal_password';
CREATE DATABASE temporal OWNER temporal;
CREATE DATABASE temporal_visibility OWNER temporal;

CREATE ROLE perdure LOGIN PASSWORD :'perdure_password';
CREATE DATABASE perdure OWNER perdure;

REVOKE ALL ON DATABASE temporal, temporal_visibility, perdure FROM PUBLIC;

-- The superuser can now log in only from inside this container.
ALTER ROLE postgres PASSWORD NULL;
