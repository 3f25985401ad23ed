"""The commands, grouped in files by what they are for."""
