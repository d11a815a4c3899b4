"""The railwatch command: the TUI, and the commands beside it."""
