"""Channel providers."""
