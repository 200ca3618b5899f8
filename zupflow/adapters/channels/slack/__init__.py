"""Slack: its Events API, Web API and app manifests."""
