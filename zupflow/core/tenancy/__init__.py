"""Organizations, workspaces, members, access and usage controls: records and pure rules."""
