"""The installation actor and tool discovery."""
