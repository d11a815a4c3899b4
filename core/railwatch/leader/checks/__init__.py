"""Runs each kind of health check."""
