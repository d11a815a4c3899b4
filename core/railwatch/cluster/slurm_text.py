"""What Slurm's commands print, in the formats that every version has."""

import contextlib
import re
from typing import NamedTuple

from railwatch.errors import RailwatchError
from railwatch.fleet.annex import Job
from railwatch.text import clean
from railwatch.topology import hostlist

# Free text goes last.
NODES_FORMAT, JOBS_FORMAT = "%N|%T|%E", "%A|%u|%P|%N|%j"
TAG = "railwatch: "
RESERVATION_PREFIX = "railwatch-"


class SlurmNode(NamedTuple):
    # With its flags, such as drained*.
    state: str
    reason: str

    @property
    def is_ours(self) -> bool:
        return self.state.startswith(("drain", "down")) and self.reason.startswith(TAG)

    @property
    def can_resume(self) -> bool:
        """It has no job, its slurmd answers, and no reboot is pending."""
        return self.state.rstrip("$") in ("drained", "down")

    @property
    def is_out(self) -> bool:
        return self.state.startswith("drain")

    @property
    def outage(self) -> str:
        """Its state and reason, if it takes no new job until someone or something returns it."""
        if not self.state.startswith(("drain", "down", "fail", "reboot", "inval")):
            return ""
        state = self.state.rstrip("*$@^#%~!")
        return f"{state} in Slurm: {self.reason}" if self.reason else f"{state} in Slurm"

    @property
    def is_empty_and_out(self) -> bool:
        return self.state.rstrip("*$") == "drained"

    @property
    def is_changing(self) -> bool:
        """It is rebooting, or powering up or down."""
        return self.state.startswith(("reboot", "power")) or self.state.endswith(tuple("@^#%~!"))


def nodes(text: str) -> dict[str, SlurmNode]:
    rows = (line.split("|", 2) for line in text.split("\n"))
    return {
        row[0]: SlurmNode(clean(row[1], 40), "" if row[2].strip() == "none" else clean(row[2].strip()))
        for row in rows
        if len(row) == 3
    }


def jobs(text: str) -> dict[Job, str]:
    """Each with its hostlist. A job's name can hold a line break, so the first row of an id stands."""
    found: dict[str, tuple[Job, str]] = {}
    for row in (line.split("|", 4) for line in text.split("\n")):
        if len(row) == 5 and re.fullmatch(r"[0-9]{1,12}", row[0]):
            with contextlib.suppress(RailwatchError):
                hostlist.nodes(row[3])
                found.setdefault(row[0], (Job(row[0], *(clean(row[n], 100) for n in (4, 1, 2))), row[3]))
    return dict(found.values())


def reservations(text: str) -> dict[str, list[str]]:
    """By run, the nodes of each of ours."""
    rows = re.findall(rf"^ReservationName={RESERVATION_PREFIX}(\S+) .*? Nodes=(\S+)", text, re.MULTILINE)
    return {run: [] if nodes == "(null)" else hostlist.nodes(nodes) for run, nodes in rows}
