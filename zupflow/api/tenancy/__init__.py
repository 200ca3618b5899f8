"""Routes for organizations, workspaces, members, keys, controls, exports and erasure."""
