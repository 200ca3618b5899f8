"""The SQL stores of broadcasts and their recipients."""
