"""The errors that users see as one line, with no traceback."""


class RailwatchError(Exception):
    """Bad input, or something that could not be done. The message is one line, for a user."""


class Busy(RailwatchError):
    """A node is in use or in maintenance, so no test may run on it. This is not a fault."""


class ErrorAbout(RailwatchError):
    """An error about a subject, such as a node or a file. A caller that names the subject can use `cause`."""

    def __init__(self, subject: object, cause: str, message: str = "") -> None:
        # Pickling rebuilds an exception from these arguments, so all three are passed on.
        super().__init__(subject, cause, message)
        self.subject = subject
        self.cause = cause
        self._message = message

    def __str__(self) -> str:
        return self._message or f"{self.subject}: {self.cause}"


def cause_of(error: RailwatchError, subject: object) -> str:
    """The error's message, without this subject's name in front."""
    return error.cause if isinstance(error, ErrorAbout) and error.subject == subject else str(error)
