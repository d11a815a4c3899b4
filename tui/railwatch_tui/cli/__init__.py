"""The command line's options and help."""
