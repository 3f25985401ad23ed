"""Where agents work: what they may touch, the sandbox that enforces it, and their worktrees."""
