"""What a model request contains, and how it is kept within the context window."""
