"""Reads runs from the store and from Temporal."""
