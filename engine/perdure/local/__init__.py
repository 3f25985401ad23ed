"""The home, its configuration, and the local services with the programs that they need."""
