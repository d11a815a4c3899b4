"""The search for the slow part."""
