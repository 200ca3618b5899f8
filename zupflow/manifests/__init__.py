"""Parsing and applying manifests."""
