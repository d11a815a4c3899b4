"""Records of /dev/kmsg, and lines of saved kernel logs."""

import re
from typing import NamedTuple

_HEADER = re.compile(r"[0-9]{1,9},([0-9]{1,19}),([0-9]{1,19}),[^;]*;")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")


class Record(NamedTuple):
    sequence: int
    since_boot_s: float
    text: str


def parse_record(raw: str) -> Record | None:
    """`prio,seq,usec,flags[,more];text`. The indented lines that may follow are dropped."""
    header = _HEADER.match(raw)
    if not header:
        return None
    # The kernel escapes the line breaks within one message.
    text = raw[header.end() :].partition("\n")[0].replace(r"\x0a", " ")
    return Record(int(header[1]), int(header[2]) / 1e6, text)


def message_of(line: str) -> str:
    """The driver's message in a line of a file, whatever dmesg, syslog or the journal put before it."""
    # `dmesg --color` paints parts of a line, and a line copied from a web page has no-break spaces.
    line = _COLOUR.sub("", line).replace("\xa0", " ")
    start = line.find("NVRM: ")
    return line[start:].replace(r"\x0a", " ").rstrip() if start >= 0 else ""
