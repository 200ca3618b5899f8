"""Organizations, workspaces, members, access and usage controls: SQL stores."""
