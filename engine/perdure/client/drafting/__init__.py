"""Has an agent write a script."""
