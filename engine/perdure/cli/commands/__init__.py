"""The commands, in files by purpose. A command's docstring is its help, and `perdure.cli.SECTIONS` registers it."""
