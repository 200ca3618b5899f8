"""Replays, datasets and evaluations."""
