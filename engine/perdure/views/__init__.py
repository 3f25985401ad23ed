"""Runs as people read them. Nothing here decides what a run does, so all of it is free to change."""
