"""Use cases for stored files."""
