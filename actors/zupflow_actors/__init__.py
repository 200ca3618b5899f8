"""Actors and job handlers. Durable state is in the database, so any of them may crash."""
