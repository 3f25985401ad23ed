"""The provider `codex`, which drives the Codex program."""
