"""The local services: a supervisor that keeps a Temporal server and a worker running."""
