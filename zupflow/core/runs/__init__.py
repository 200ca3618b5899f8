"""Agent runs: records and pure rules."""
