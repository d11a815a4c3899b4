"""What one reading of the fabric gave."""

from collections.abc import Mapping
from typing import NamedTuple

from railwatch.topology.fabric import Fabric

# A switch's GUID, and the number of one of its ports.
SwitchPort = tuple[int, int]


class DataTotals(NamedTuple):
    sent_bytes: int
    received_bytes: int


class Sweep(NamedTuple):
    """Counters are totals since someone last cleared them, so only their rise between sweeps means much."""

    fabric: Fabric
    # The error and congestion counters that are not zero, under the names that sysfs gives them.
    errors: Mapping[SwitchPort, Mapping[str, int]]
    data: Mapping[SwitchPort, DataTotals]
    # The switches, by GUID, whose counters are not known. They are not zero.
    unread: frozenset[int] = frozenset()
    # Whether part of the fabric did not answer. A link that it lacks may then be up.
    is_partial: bool = False
    # For the operator: what went wrong with the tools.
    notices: tuple[str, ...] = ()
    # In a partial sweep, the ports whose link is up but whose other end did not answer. Empty if it is not
    # known where every gap is. Otherwise, any other port of a swept switch that has no cable is down.
    unanswered: frozenset[SwitchPort] = frozenset()

    def unread_of(self, expected: Fabric) -> frozenset[int]:
        """The switches whose counters say nothing to a reader who goes by that fabric.

        One that the sweep missed has no counters, and its old totals would later look like a rise. On one
        where a host's cable has moved, a port's errors would be held against another host.
        """
        unread = set(self.unread) | (expected.switch_names.keys() - self.fabric.switch_names.keys())
        was_at = {(near.guid, near.port): far for near, far, _ in expected.cables if not near.is_switch}
        for near, far, _ in self.fabric.cables:
            if (old := was_at.get((near.guid, near.port))) and (old.guid, old.port) != (far.guid, far.port):
                unread |= {old.guid, far.guid}
        return frozenset(unread)
