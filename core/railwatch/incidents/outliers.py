"""Accelerators that stay hotter or slower than their peers in one job."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from railwatch.faults import fleet_rules
from railwatch.faults.ledger import Ledger
from railwatch.faults.rules import Finding, Rule, Subject
from railwatch.fleet.node import Node
from railwatch.readings import BUSY_PERCENT
from railwatch.v1.node_pb2 import DeviceBrief

EVERY_S = 30.0
_MIN_PEERS = 4
_Place = tuple[str, str]


class _Measure(NamedTuple):
    rule: Rule
    reading: str
    unit: str
    # From its value and its peers'.
    stands_out: Callable[[float, float], bool]


# Our choices, meant to be well beyond the spread of healthy devices. Neither is fitted to real hardware.
_MEASURES = (
    _Measure(fleet_rules.HOT, "temperature_c", "°C", lambda own, median: own >= median + 15),
    _Measure(fleet_rules.SLOW, "clock_mhz", "MHz", lambda own, median: own <= 0.9 * median),
)


class Outliers:
    """Raises a fault for a device that stands out most of the time, over its rule's window."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        # By job, place and code: the samples in which it stood out, less twice those in which it did not.
        self._scores: dict[tuple[str, _Place, str], int] = {}

    def evaluate(self, nodes: Mapping[str, Node], now_unix_s: float) -> None:
        """Call once in EVERY_S."""
        jobs: dict[str, dict[_Place, DeviceBrief]] = defaultdict(dict)
        # On a node with several jobs, it is not known which devices are whose.
        for node in nodes.values():
            if not (node.live and len(node.jobs) == 1):
                continue
            busy = (each for each in node.status.devices if each.utilisation_percent >= BUSY_PERCENT)
            # Without Slurm, a name may be only that of a program, which many jobs run.
            job = node.jobs[0] if node.annotations.jobs else f"{node.jobs[0]} on {node.name}"
            jobs[job] |= {(node.name, each.id): each for each in busy if each.HasField("clock_mhz")}
        before = self._scores
        self._scores = {key: n - 2 for key, n in self._scores.items() if n > 2}
        for job, devices in jobs.items():
            for measure in _MEASURES:
                for (name, label), evidence in _standing_out(devices, measure):
                    key = job, (name, label), measure.rule.code
                    self._scores[key] = before.get(key, 0) + 1
                    if self._scores[key] * EVERY_S >= measure.rule.window_s:
                        del self._scores[key]
                        finding = Finding(measure.rule, f"{evidence} in job {job}")
                        simulated = nodes[name].status.simulated
                        self._ledger.report(name, Subject(label, label), finding, now_unix_s, "", simulated)


def _standing_out(devices: Mapping[_Place, DeviceBrief], measure: _Measure) -> Iterator[tuple[_Place, str]]:
    """A slot at the back of a chassis is hotter on every node, so it must stand out from its slot too."""
    name = measure.reading
    values = {place: getattr(each, name) for place, each in devices.items() if each.HasField(name)}  # type: ignore[arg-type]
    by_slot = defaultdict(list)
    for (_, label), value in values.items():
        by_slot[label].append(value)
    if len(values) < _MIN_PEERS:
        return
    median = statistics.median(values.values())
    slots = {label: statistics.median(own) for label, own in by_slot.items() if len(own) > 2}
    for place, value in values.items():
        if measure.stands_out(value, median) and measure.stands_out(value, slots.get(place[1], median)):
            yield place, f"{value:,.0f} {measure.unit}, against a median of {median:,.0f} {measure.unit}"
