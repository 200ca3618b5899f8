"""The outbound HTTP client. `client.SafeHttpClient` is the entry point."""
