"""The tools that agents use, one to a file."""
