"""Runs scripts in this process, with no server, model or command."""
