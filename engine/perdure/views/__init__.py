"""Presents runs to people. Nothing here decides what a run does, so all of it is free to change."""
