"""What is wrong with the fabric at one moment. The faults and the report are both written from it."""

from collections.abc import Mapping, Set
from typing import NamedTuple

from railwatch.links.blame import Trouble
from railwatch.links.episodes import Episode
from railwatch.links.expected import LinkKey
from railwatch.links.impact import UplinkCapacity
from railwatch.links.rises import Interval
from railwatch.topology.fabric import Cable, Fabric


class Symptom(NamedTuple):
    # A sentence with no period.
    text: str
    # The share of the link's expected rate that is lost.
    loss: float = 0.0
    episodes: tuple[Episode, ...] = ()


class FabricState(NamedTuple):
    # What is expected.
    fabric: Fabric
    links: Mapping[LinkKey, Cable]
    rates: Mapping[LinkKey, str]
    capacity: UplinkCapacity
    # What the last sweep showed.
    seen: Mapping[LinkKey, Cable]
    answered: Set[int]
    interval: Interval | None
    dead: Set[int]
    unreachable: Set[int]
    symptoms: Mapping[Trouble, Symptom]
    switch_of: Mapping[Trouble, int]
    # By switch, the share of its uplink capacity that is lost, for any cause.
    lost: Mapping[int, float]
