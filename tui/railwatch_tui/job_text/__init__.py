"""Answers about jobs as lines, which the commands print and the live view colours."""
