"""`remand mcp`: a guard between an MCP client and its server."""
