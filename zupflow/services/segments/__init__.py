"""Matching contacts against segments, and importing and exporting contacts."""
