"""Reads users' files: text, JSON, YAML and text protos."""
