"""Runs calls on a worker, each under a lease in the store."""
