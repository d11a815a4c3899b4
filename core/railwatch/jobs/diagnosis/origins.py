"""Who printed a line, and when, from the prefixes that launchers and libraries put before it."""

import re
from typing import NamedTuple

from railwatch.util.names import is_name

# Each gives the fields that its groups name. They stack, and the last one counts.
_PREFIXES = [
    re.compile(pattern)
    for pattern in (
        # srun --label.
        r"^ *(?P<task>\d{1,7}): ",
        # pdsh, as DeepSpeed uses it. A digit tells a host from a program's name.
        r"^(?P<host>[a-z][\w.-]{0,40}\d[\w.-]{0,40}|\d+\.\d+\.\d+\.\d+): ",
        # mpirun --tag-output.
        r"\[\d+,(?P<task>\d{1,7})\]<std(?:out|err)>: ?",
        # torchrun --tee, with its default role or with the host as the role.
        r"\[(?:default|trainer)(?P<local>\d{1,4})\]: ?",
        r"\[(?P<host>[a-z][\w.-]{0,80}):(?P<local>\d{1,2})\]: ?",
        r"\[rank(?P<rank>\d{1,7})\]: ?",
        # NCCL and RCCL.
        r"(?<![\w.-])(?P<host>[\w.-]{1,100}):(?P<pid>\d{1,8}):\d+ \[(?P<device>\d{1,3})\] ",
        r"HCCL\((?P<pid>\d{1,8}),",
        # Ray and vLLM.
        r"\(\w+(?: rank=(?P<rank>\d{1,7}))? pid=(?P<pid>\d{1,8})(?:, ip=[\d.]+)?\) ",
    )
]
# As `kubectl logs --timestamps`, `ts` and log collectors put it before every line.
_STAMP = re.compile(r"^\ufeff?(?:\[?\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d[\d.,:+Z-]*\]?:? )?")
_TIME = re.compile(
    r"(?:\b[IWEF](?P<glog_month>\d\d?)(?P<glog_day>\d\d) |\d{4}-(?P<month>\d\d)-(?P<day>\d\d)[ T_-])"
    r"(?P<hour>\d\d):(?P<minute>\d\d):(?P<second>\d\d)"
)


class Origin(NamedTuple):
    """What is known of a process."""

    rank: int | None = None
    # Its rank on its node.
    local: int | None = None
    # The launcher's number for it, or for the torchrun that started it.
    task: int | None = None
    host: str | None = None
    pid: int | None = None
    # As the job numbers the node's accelerators.
    device: int | None = None


class WallTime(NamedTuple):
    """Logs give neither the year nor the time zone."""

    month: int
    day: int
    hour: int
    minute: int
    second: int


def origin_of(before: str) -> tuple[Origin, bool]:
    """From the text before a signature. Also gives whether that text is nothing but prefixes."""
    before = _STAMP.sub("", before, count=1)
    fields: dict[str, int] = {}
    host = None
    covered = 0
    for prefix in _PREFIXES:
        for match in prefix.finditer(before):
            covered += len(match[0])
            found = {name: value for name, value in match.groupdict().items() if value}
            host = host_name(found.pop("host", "")) or host
            fields |= {name: int(value) for name, value in found.items()}
    return Origin(host=host, **fields), covered >= len(before)


def host_name(text: str) -> str | None:
    """Programs differ in whether they print the domain."""
    name = text if text.replace(".", "").isdecimal() else text.partition(".")[0]
    return name if is_name(name) and name != "localhost" else None


def time_of(line: str) -> WallTime | None:
    match = _TIME.search(line)
    if not match:
        return None
    return WallTime(*(int(value) for value in match.groups() if value is not None))
