#!/bin/sh
# Ends once the default namespace answers a query by perdure's attributes.
# The server opens its port some time before it can.
set -eu

for _ in $(seq 60); do
    temporal workflow count --namespace default --query 'PerdureName = "none" AND PerdureLabels = "none"' && exit 0
    temporal operator namespace create --namespace default --retention 720h || true
    temporal operator search-attribute create --namespace default --name PerdureName --type Keyword \
        --name PerdureStatus --type Keyword --name PerdurePhase --type KeywordList || true
    temporal operator search-attribute create --namespace default --name PerdureLabels --type KeywordList || true
    sleep 2
done
echo "Temporal at $TEMPORAL_ADDRESS has no default namespace, or no search attributes. See: docker compose logs temporal" >&2
exit 1
