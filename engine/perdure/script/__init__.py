"""Scripts: finding, parsing and checking them, and the VM that interprets them. No Temporal here."""
