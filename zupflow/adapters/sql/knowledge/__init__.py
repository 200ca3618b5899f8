"""The stores of knowledge bases."""
