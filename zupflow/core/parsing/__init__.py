"""Parsers that turn files into sections of text. Run them in the `Sandbox`."""
