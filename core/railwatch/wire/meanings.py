"""Facts that older peers send only as words. No other code may read a message's text.

The words here are those that released versions send, so they stay when today's messages are reworded.
"""

import re
from typing import TYPE_CHECKING

from railwatch.util.text import clean

if TYPE_CHECKING:
    from railwatch.v1 import check_pb2, fleet_pb2, probe_pb2

SLURM = "Slurm"
KUBERNETES = "Kubernetes"
_LONGEST_SCHEDULER_NAME = 24
_AFTER_FIRST_WORD = re.compile(r"\W")


def port_state(note: str) -> str:
    """A port's note begins with its state in sysfs, such as "active". Any other word means it is unknown."""
    return _AFTER_FIRST_WORD.split(note, maxsplit=1)[0]


def has_wrong_data(measurement: "probe_pb2.Measurement") -> bool:
    if measurement.collective.wrong_values or measurement.figures.wrong_values or measurement.wrong_data:
        return True
    return measurement.error.endswith(" arrived wrong")


def scheduler(standing: "fleet_pb2.Standing") -> str:
    """The name of the monitor's scheduler, or nothing if it uses none. Older monitors have only Slurm."""
    if not standing.has_slurm:
        return ""
    return clean(standing.scheduler, _LONGEST_SCHEDULER_NAME) or SLURM


def cannot_use_scheduler(standing: "fleet_pb2.Standing") -> bool:
    if standing.HasField("cannot_use_slurm"):
        return standing.cannot_use_slurm
    return any(notice.startswith("it cannot use Slurm") for notice in standing.notices)


def check_result(check: "check_pb2.LiveCheck") -> str:
    """Of a check that has ended: passed, failed or incomplete."""
    return check.result or _AFTER_FIRST_WORD.split(check.outcome, maxsplit=1)[0].lower()
