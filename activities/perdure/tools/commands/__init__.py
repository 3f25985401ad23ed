"""Checks the commands of Bash against a project's rules."""
