"""Code that channel providers share, and in-memory providers."""
