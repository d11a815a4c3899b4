"""Simulated hardware under real agents."""
