"""The engine's own use of git: repositories, private trees, branches and bundles."""
