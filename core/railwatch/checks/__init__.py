"""Collective probes, and what a run's measurements add up to. Pure."""
