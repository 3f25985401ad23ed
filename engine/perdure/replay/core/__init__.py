"""A run's state machine. It does no I/O: it takes inputs, and returns commands and events."""
