"""Use cases for knowledge bases: indexing and search."""
