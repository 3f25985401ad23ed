"""The engine's own use of git: repositories, worktrees, branches and bundles."""
