"""Reads the files that profilers write."""
