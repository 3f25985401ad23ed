"""Runs the commands that a project has set to run before and after its agents' tools."""
