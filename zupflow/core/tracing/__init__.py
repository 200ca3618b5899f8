"""Distributed tracing: trace context, the OpenTelemetry settings, and spans built from events."""
