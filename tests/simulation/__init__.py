"""A deterministic simulation of several nodes under faults. See docs/reference/guarantees.md."""
