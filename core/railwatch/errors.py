class RailwatchError(Exception):
    """Bad input, or something that could not be done. The message is one line, for a user."""


class Busy(RailwatchError):
    """A node is known to be in use, or set aside, and so may not be loaded. Nothing is wrong with it."""
