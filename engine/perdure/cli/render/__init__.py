"""Turns runs into terminal output."""
