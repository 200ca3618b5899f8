"""Organizations, workspaces, members, access and usage controls: use cases."""
