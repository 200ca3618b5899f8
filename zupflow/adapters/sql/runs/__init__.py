"""Agent runs: SQL stores."""
