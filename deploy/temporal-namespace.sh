#!/bin/sh
# Ends once the default namespace answers a query. The server opens its port some time before it can.
set -eu

for _ in $(seq 60); do
    temporal workflow count --namespace default && exit 0
    temporal operator namespace create --namespace default --retention 720h || true
    sleep 2
done
echo "Temporal at $TEMPORAL_ADDRESS has no default namespace. See: docker compose logs temporal" >&2
exit 1
