"""The output of nccl-tests, in each layout that it has had."""

import re
from typing import NamedTuple

from railwatch.errors import RailwatchError

_NUMBER = r"\d+\.?\d*(?:e[-+]?\d+)?"
# Its time, two bandwidths and its wrong values, and with `-I 1` four more columns.
_PLACEMENT = rf"\s+({_NUMBER})\s+({_NUMBER})\s+({_NUMBER})\s+({_NUMBER}|N/A)"
_START = r"^[ \t]*(\d+)\s+\d+\s+[a-z]\w*(?:\s+[a-z]+)?(?:\s+-?\d+)?"
_END = r"(?:[ \t]+\d{4}-\S+[ \t]+\S+)?[ \t]*$"
_ROWS = [
    re.compile(_START + (_PLACEMENT + more) * 2 + _END) for more in ("", rf"(?:\s+(?:{_NUMBER}%?|N/A)){{4}}")
]
# Longer lines are not matched, since the patterns could be slow on them.
_LONGEST_ROW = 400
_SOCKETS = re.compile(r"NCCL INFO (?:Using network Socket|.* via NET/Socket)")


class Placement(NamedTuple):
    time_us: float
    algbw_gbyte_per_s: float
    busbw_gbyte_per_s: float


class SizeRow(NamedTuple):
    message_bytes: int
    out_of_place: Placement
    in_place: Placement


class Output(NamedTuple):
    rows: list[SizeRow]
    wrong_values: int
    # Of all sizes and both placements, so it depends on the sweep.
    average_busbw_gbyte_per_s: float
    on_sockets: bool


def parse(text: str) -> Output:
    rows = []
    wrong = 0
    for line in text.splitlines():
        if len(line) >= _LONGEST_ROW:
            continue
        found = next(filter(None, (row.match(line) for row in _ROWS)), None)
        if found:
            size, *fields = found.groups()
            rows.append(SizeRow(int(size), *(Placement(*map(float, fields[at : at + 3])) for at in (0, 4))))
            # The older column is the largest error, which the footer judges.
            wrong += sum(int(fields[at]) for at in (3, 7) if fields[at].isdigit())
    average = re.search(rf"^[ \t]*# Avg bus bandwidth\s*: ({_NUMBER})", text, re.MULTILINE)
    bounds = re.search(r"^[ \t]*# Out of bounds values\s*: (\d+)", text, re.MULTILINE)
    if not rows or not average:
        raise RailwatchError("nccl-tests did not finish")
    return Output(
        rows, max(wrong, int(bounds[1]) if bounds else 0), float(average[1]), bool(_SOCKETS.search(text))
    )
