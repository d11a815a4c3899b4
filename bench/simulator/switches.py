"""The fabric's cables, and the error counters of the switch ports at their ends.

Damage is counted by the port that receives it, in proportion to the traffic. That switch marks the packet,
and later ports count only the mark. Healthy ports have old totals, and a stray error now and then.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from bench.simulator import hardware as hw
from bench.simulator.fabric import CABLE_GBIT_PER_S, Fabric, Path
from bench.simulator.faults import FabricFault, Kind, draw_cost
from railwatch.topology.fabric import Cable, End
from railwatch.wire.links import LinkErrors

# How many packets a bad cable damages, at its full rate.
ERRORS_PER_S = (20, 2000)
# The symbol errors of a healthy port: 400 Gb/s at a bit error rate of 1e-15.
STRAY_ERRORS_PER_S = 4e-4
_PORTS_WITH_OLD_TOTALS = 0.05
_MOST_OLD_TOTAL = 20_000
# These counters have 16 bits, and stop there.
_SATURATED = 65_535
_DAMAGE = ("symbol_error", "port_rcv_errors")
_MARKED = "port_rcv_remote_physical_errors"
_RATES = {400: "4xNDR", 200: "4xHDR", 100: "4xEDR"}
_LEAF, _SPINE, _CORE = (tier << 40 for tier in (1, 2, 3))


class Cables:
    """A leaf's uplinks are on the ports after those of its nodes."""

    def __init__(self, fabric: Fabric, names: Sequence[str], hardware: Sequence[hw.Hardware]) -> None:
        # By a node's number and rail, and by a leaf and the number of its uplink.
        self.of_ports: dict[tuple[int, int], Cable] = {}
        self.uplinks: dict[tuple[int, int], Cable] = {}
        self._above_spines: list[Cable] = []
        self._ports_used = Counter[int]()
        leaves = {}
        for number, (name, own) in enumerate(zip(names, hardware, strict=True)):
            for rail in range(own.ports):
                leaf = fabric.leaf(number // fabric.per_rack, rail)
                leaves[leaf] = fabric.leaf_name(leaf)
                near = End((number + 1) << 16 | rail << 4, 1, hw.port_id(rail), False, name)
                far = self._next_port(_LEAF | leaf, leaves[leaf])
                self.of_ports[number, rail] = Cable(near, far, _RATES[int(own.port_gbit_per_s(rail))])
        spines = {}
        for leaf, name in leaves.items():
            for uplink in range(fabric.uplinks):
                index = uplink % fabric.spines
                guid = _SPINE | fabric.group(leaf) << 8 | index
                spines[guid] = (fabric.spine_names(leaf)[index], index)
                far = self._next_port(guid, spines[guid][0])
                self.uplinks[leaf, uplink] = Cable(self._next_port(_LEAF | leaf, name), far, _RATES[400])
        for guid, (name, index) in spines.items() if fabric.has_pods else ():
            for _ in range(fabric.spine_uplinks):
                far = self._next_port(_CORE | index, f"core{index}")
                self._above_spines.append(Cable(self._next_port(guid, name), far, _RATES[400]))

    def __iter__(self) -> Iterator[Cable]:
        yield from self.of_ports.values()
        yield from self.uplinks.values()
        yield from self._above_spines

    def _next_port(self, guid: int, name: str) -> End:
        self._ports_used[guid] += 1
        return End(guid, self._ports_used[guid], name, True)


class SwitchPorts:
    """It has a random stream of its own, so a fleet is the same with counters and without."""

    def __init__(self, fabric: Fabric, cables: Cables, faults: Sequence[FabricFault], seed: int) -> None:
        self._fabric = fabric
        self._cables = cables
        self._rng = rng = random.Random(f"switch ports {seed}")
        self._ends = [end for cable in cables for end in (cable.near, cable.far) if end.is_switch]
        self._totals: dict[End, Counter[str]] = defaultdict(Counter)
        self._read_s = 0.0
        for end in rng.sample(self._ends, round(_PORTS_WITH_OLD_TOTALS * len(self._ends))):
            for name in (*_DAMAGE, "link_downed"):
                self._totals[end][name] = int(
                    draw_cost(rng, 1, 100 if name not in _DAMAGE else _MOST_OLD_TOTAL)
                )
        # By link: the port that counts its damage, and how many errors for each Gb that the link carries.
        self._damaging: dict[int, tuple[End, float]] = {}
        for fault in faults:
            if fault.kind is Kind.UPLINK:
                self._add_bad_uplink(fault)

    def _add_bad_uplink(self, fault: FabricFault) -> None:
        """It damages what goes up, what comes down, or both."""
        fabric = self._fabric
        leaf = fabric.leaf(fault.rack, fault.rail)
        cable = self._cables.uplinks[leaf, fault.uplink]
        per_gbit = draw_cost(self._rng, *ERRORS_PER_S) / CABLE_GBIT_PER_S
        if fabric.is_pooled:
            per_gbit *= (1 - fault.cost) / (fabric.uplinks - fault.cost)
        ways = list(zip(fabric.leaf_links(leaf, [fault.uplink]), (cable.far, cable.near), strict=True))
        for link, receiver in self._rng.choice((ways[:1], ways[1:], ways)):
            self._damaging[link] = (receiver, per_gbit)

    def carry(self, path: Path, gbit: float) -> None:
        """Counts what one queue pair sends between two leaves."""
        for link in self._damaging.keys() & path:
            receiver, per_gbit = self._damaging[link]
            errors = int(gbit * per_gbit + self._rng.random())
            self._totals[receiver].update(dict.fromkeys(_DAMAGE, errors))
            if link == path[0]:
                self._mark(path, errors)

    def damage_from(self, node: int, rail: int, paths: Sequence[Path], errors: int) -> None:
        """Counts what a node's own cable does to the packets that it sends."""
        self._totals[self._cables.of_ports[node, rail].far].update(dict.fromkeys(_DAMAGE, errors))
        for path in paths:
            self._mark(path, errors // len(paths))

    def _mark(self, path: Path, errors: int) -> None:
        self._totals[self._cables.uplinks[self._fabric.uplink_of(path[1])].near][_MARKED] += errors

    def read(self, now_s: float) -> LinkErrors:
        strays = STRAY_ERRORS_PER_S * (now_s - self._read_s) * len(self._ends)
        self._read_s = now_s
        for end in self._rng.choices(self._ends, k=int(strays + self._rng.random())):
            self._totals[end]["symbol_error"] += 1
        return LinkErrors(
            {
                (end.guid, end.port): {name: min(total, _SATURATED) for name, total in own.items() if total}
                for end, own in self._totals.items()
            }
        )
