"""The MCP server, through which a coding agent starts runs. Like the command line, it is a layer over `client`."""
