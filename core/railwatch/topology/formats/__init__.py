"""A reader for each topology format."""
