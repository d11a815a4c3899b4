"""Faults: rule tables over one lifecycle. Pure."""
