"""The web chat provider."""
