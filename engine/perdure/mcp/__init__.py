"""The MCP server, by which a coding agent hands over runs. Like the command line, it is a layer on `client`."""
