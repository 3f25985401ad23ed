"""Deletes runs, when a person asks or when the store's retention ends. Clients and workers both use it."""
