"""Agent runs: use cases."""
