"""The AG-UI endpoints, for an API key and for a web chat visitor."""
