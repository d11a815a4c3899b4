"""A service's log: one line for each record, on stderr."""

import logging
import os
import textwrap

from railwatch.util.text import clean

_OWN_PACKAGES = ("railwatch", "railwatch_agent", "railwatch_monitor")
_MAX_LINE_CHARACTERS = 2000


class _Formatter(logging.Formatter):
    """Cleans every record, so that text from a device or a user cannot forge a line or steer a terminal."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        return clean(super().formatMessage(record), _MAX_LINE_CHARACTERS)

    def format(self, record: logging.LogRecord) -> str:
        # Only a traceback follows the first line. It is indented, since it quotes the exception's message.
        line, *traceback = super().format(record).split("\n")
        indented = [textwrap.indent(clean(each, _MAX_LINE_CHARACTERS), "  ") for each in traceback]
        return "\n".join([line, *indented])


def start() -> None:
    """Log warnings and errors, until `set_level` says otherwise."""
    # The journal adds a timestamp of its own.
    timestamp = "" if "JOURNAL_STREAM" in os.environ else "%(asctime)s "
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(f"{timestamp}%(levelname)s %(message)s"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])


def set_level(name: str) -> None:
    """Libraries never log below warning: their debug lines can hold packets and passwords."""
    level = logging.getLevelNamesMapping()[name.upper()]
    logging.getLogger().setLevel(max(level, logging.WARNING))
    for package in _OWN_PACKAGES:
        logging.getLogger(package).setLevel(level)
