"""Checks a request and turns it into a plan, reading the project's scripts, agent files and instructions."""
