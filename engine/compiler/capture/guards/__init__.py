"""Keeps traces from going stale: what a function reads, and what it must not do."""
