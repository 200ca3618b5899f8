"""The conversation and connection actors, and the other chat jobs."""
