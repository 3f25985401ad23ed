#!/bin/sh
# Brings Temporal's databases to this image's version. It runs at every `up`, and leaves a current schema alone.
set -eu

migrate() {
    export SQL_DATABASE="$1"
    temporal-sql-tool setup-schema --version 0.0
    temporal-sql-tool update-schema --schema-dir "/etc/temporal/schema/postgresql/v12/$2/versioned"
}

migrate temporal temporal
migrate temporal_visibility visibility
