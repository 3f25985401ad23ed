"""A run as a state machine: inputs go in, commands and events come out. No I/O, clock or randomness here."""
