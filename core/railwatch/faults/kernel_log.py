"""Records of /dev/kmsg, and lines of saved kernel logs."""

import re
from typing import NamedTuple

# Longer than any line of the kernel's.
_MAX_CHARACTERS = 2048
_HEADER = re.compile(r"[0-9]{1,9},([0-9]{1,19}),([0-9]{1,19}),[^;]*;")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
# How each message that has a rule begins. Tools put too many things before it to name them all.
_START = re.compile(
    r"NVRM: |nvidia-nvswitch[0-9]|SXid \(|detected NVSwitch |mlx5_core [0-9a-f]{4}|EDAC |systemd-networkd\["
    r"|(?<![\w-])[\w-]{1,32} [0-9a-f]{4,8}:[0-9a-f:.]{7}: (?:AER: +)?PCIe Bus Error"
    r"|[^\s;]{1,15}\[[0-9]+\]: segfault at"
)
# A program's line that quotes a kernel line, as sudo's record of an `echo` does.
_QUOTING = re.compile(r"(?<!kernel)\[[0-9]+\]: |COMMAND=|:[0-9]{2}\S* [\w.-]+ (?!kernel:)[\w.-]+: $")
_TIME_OF_DAY = re.compile(r"(?:([0-9]{1,2})[ T](?:[0-9]{4} )?)?([0-9]{2}):([0-9]{2}):([0-9]{2})")
_SINCE_BOOT = re.compile(r"\[ *([0-9]{1,10}\.[0-9]+)\]")


class Record(NamedTuple):
    sequence: int
    since_boot_s: float
    text: str


class Saved(NamedTuple):
    # Empty if no rule could match.
    message: str
    # Only the time between two lines of one file means anything.
    stamp_s: float | None = None


def parse_record(raw: str) -> Record | None:
    """`prio,seq,usec,flags[,more];text`. The indented lines that may follow are dropped."""
    header = _HEADER.match(raw)
    if not header:
        return None
    # The kernel escapes the line breaks within one message.
    text = raw[header.end() :].partition("\n")[0].replace(r"\x0a", " ")
    return Record(int(header[1]), int(header[2]) / 1e6, text)


def parse_saved(line: str) -> Saved:
    """A line of a file, whatever dmesg, syslog or the journal put before the message."""
    # `dmesg --color` paints parts of a line, and a line copied from a web page has no-break spaces.
    line = _COLOUR.sub("", line[:_MAX_CHARACTERS]).replace("\xa0", " ")
    start = _START.search(line)
    if not start or _QUOTING.search(prefix := line[: start.start()]):
        return Saved("")
    return Saved(line[start.start() :].replace(r"\x0a", " ").rstrip(), _stamp_s(prefix))


def _stamp_s(prefix: str) -> float | None:
    if header := _HEADER.match(prefix):
        return int(header[2]) / 1e6
    if clock := _TIME_OF_DAY.search(prefix):
        day, hour, minute, second = (int(part or 0) for part in clock.groups())
        return ((day * 24 + hour) * 60 + minute) * 60 + second
    return float(since_boot[1]) if (since_boot := _SINCE_BOOT.search(prefix)) else None
