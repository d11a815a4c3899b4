class RailwatchError(Exception):
    """Bad input, or something that could not be done. The message is one line, for a user."""


class Busy(RailwatchError):
    """A node is known to be in use, or set aside, and so may not be loaded. Nothing is wrong with it."""


class ErrorAbout(RailwatchError):
    """It names a node, a file or the like. A caller that names it too can take the cause alone."""

    def __init__(self, subject: object, cause: str, message: str = "") -> None:
        # All three, so that it can be pickled.
        super().__init__(subject, cause, message)
        self.subject, self.cause, self._message = subject, cause, message

    def __str__(self) -> str:
        return self._message or f"{self.subject}: {self.cause}"


def cause_of(error: RailwatchError, subject: object) -> str:
    """The message, less its naming of this subject."""
    return error.cause if isinstance(error, ErrorAbout) and error.subject == subject else str(error)
