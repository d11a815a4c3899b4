class RailwatchError(Exception):
    """Bad input, or something that could not be done. The message is one line, for a user."""
