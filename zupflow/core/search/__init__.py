"""Text analysis and ranking for keyword search."""
