"""The index that serves `?q=` on runs. It only narrows the range of IDs that a search reads."""
