"""Finds the devices whose error counters rose too fast under load.

A healthy link has a few errors, so each counter may rise at a rate, and by a few more that chance can put in
the shortest test. Counters of congestion, and of damage that another link is known to have done, do not
count. The agent's own rules judge PCIe replays, whose limit depends on the link, and corrected ECC errors.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from railwatch.checks.trials import FoundDefect, PathErrors
from railwatch.checks.verdict import Defect
from railwatch.traffic.tally import Tally
from railwatch.v1 import probe_pb2 as pb


class Limit(NamedTuple):
    per_s: float = 0.0
    # Our choice, where no source is given: one error can be chance.
    by_chance: int = 1

    def allowed(self, duration_s: float) -> int:
        return int(self.per_s * duration_s) + self.by_chance


# The ports' rates are those of the agent's rules, in devices/ports.py. The 10 by chance are what
# infiniband-diags suggests, in etc/error_thresholds.
_RECEIVE_ERRORS = Limit(10, by_chance=10)
_OWN = {
    "symbol_error": Limit(120 / 3600, by_chance=10),
    "port_rcv_errors": _RECEIVE_ERRORS,
    "link_error_recovery": Limit(5 / 60),
    "local_link_integrity_errors": Limit(),
    "excessive_buffer_overrun_errors": Limit(),
    "ecc_uncorrected": Limit(by_chance=0),
    # DCGM's limit, in common/DcgmGPUHardwareLimits.h. Our choice: a burst of one second's worth is chance.
    "nvlink_crc_errors": Limit(100, by_chance=100),
    "nvlink_recoveries": Limit(),
    # As in the agent's rule, in devices/ascend/rules.py.
    "hccs_crc_errors": _RECEIVE_ERRORS,
}
_LINK_DOWNED = "link_downed"
_OF_THE_PATH = {
    # A cut-through Ethernet switch passes a damaged frame on, and the last port counts it. InfiniBand marks
    # such a packet, and counts it apart.
    "rx_errors": _RECEIVE_ERRORS,
    # A switch that restarts takes its links down.
    _LINK_DOWNED: Limit(by_chance=0),
}


def rising_errors(tally: Tally, measurements: Sequence[pb.Measurement]) -> list[FoundDefect]:
    """The errors that only the device or its own cable can cause."""
    rises: dict[tuple[str, str], Mapping[str, int]] = dict(tally.ports())
    rises |= {(each.node, each.device): each.counters for each in measurements if each.counters}
    return [
        FoundDefect(node, device, Defect.ERROR_COUNTERS, text)
        for (node, device), text in _beyond(_OWN, rises, tally)
    ]


def path_errors(tally: Tally) -> list[PathErrors]:
    """The errors that a port counted, and that a switch or the partner's cable can cause too."""
    rises = tally.ports()
    return [
        PathErrors(*port, text, link_dropped=bool(rises[port].get(_LINK_DOWNED)))
        for port, text in _beyond(_OF_THE_PATH, rises, tally)
    ]


def _beyond(
    limits: Mapping[str, Limit], rises: Mapping[tuple[str, str], Mapping[str, int]], tally: Tally
) -> Iterator[tuple[tuple[str, str], str]]:
    for place, counters in rises.items():
        texts = []
        for name in sorted(limits.keys() & counters.keys()):
            rise = counters[name]
            if rise and rise > (allowed := limits[name].allowed(tally.planned_s)):
                texts.append(f"{name} rose by {rise:,} (the limit is {allowed:,})")
        if texts:
            yield place, f"Errors under load: {', '.join(texts)}"
