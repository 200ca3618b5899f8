"""Benchmarks. Each compares two figures from the same run, and none is a test."""
