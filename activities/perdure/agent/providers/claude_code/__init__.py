"""The provider `claude-code`, which drives the Claude Code program."""
