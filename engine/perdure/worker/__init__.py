"""The worker: perdure's workflow and activities on a Temporal task queue."""
