"""An MCP client over Streamable HTTP, for revision 2026-07-28 and those of 2025."""
