"""Tools from the MCP servers that `--mcp-config` names."""
