"""Many nodes' faults that have one cause."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Set
from typing import NamedTuple

from railwatch.cluster import rules
from railwatch.faults import ports
from railwatch.faults.model import Fault
from railwatch.faults.rules import Rule
from railwatch.fleet.lost import NODE_LOST
from railwatch.topology.graph import Topology

PORT_CODES = frozenset((*ports.DOWN_CODES, "port-flapping", "port-bounced"))
_WHOLE = "the cluster"
_LEAST_NODES, _TOGETHER_S = 3, 30.0
# A code, and a switch or a block.
Key = tuple[str, str]


class Cause(NamedTuple):
    rule: Rule
    subject: str
    symptoms: list[Fault]

    @property
    def key(self) -> Key:
        return self.rule.code, self.subject


def shared(
    faults: Iterable[Fault], topology: Topology, reporting: Set[str], before: Mapping[str, Key]
) -> list[Cause]:
    """`before` has each fault's cause until now, by id. It stays there, or a recovery would page anew."""
    lost, down = list[Fault](), list[Fault]()
    for fault in faults:
        lost += [fault] * (fault.code == NODE_LOST.code)
        down += [fault] * (fault.code in PORT_CODES)
    found = {fault.id: before[fault.id] for fault in (*lost, *down) if fault.id in before}
    for key, symptoms in (*_silences(lost, topology, reporting), *_switches(down, topology, reporting)):
        for fault in symptoms:
            if fault.id not in found or key[0] == rules.FLEET_SILENT.code:
                found[fault.id] = key
    by_key = defaultdict(list)
    for fault in (fault for fault in (*lost, *down) if fault.id in found):
        by_key[found[fault.id]].append(fault)
    return [
        Cause(_rule(code, symptoms), subject, symptoms)
        for (code, subject), symptoms in by_key.items()
        if len({fault.node for fault in symptoms}) > 1 or (code, subject) in before.values()
    ]


def _rule(code: str, symptoms: list[Fault]) -> Rule:
    if code == rules.SWITCH_PORTS.code:
        is_down = any(fault.code in ports.DOWN_CODES for fault in symptoms)
        return rules.SWITCH_PORTS if is_down else rules.SWITCH_BOUNCED
    return rules.BLOCK_SILENT if code == rules.BLOCK_SILENT.code else rules.FLEET_SILENT


def _silences(
    lost: list[Fault], topology: Topology, reporting: Set[str]
) -> Iterator[tuple[Key, list[Fault]]]:
    by_node, widest = {fault.node: fault for fault in lost}, 0
    # Leaves first, since a leaf that holds several blocks is the one cause of their silence.
    groups = sorted((*topology.blocks, *topology.leaves), key=lambda group: -len(group.nodes))
    for group in groups if len(lost) > 1 else ():
        own = [by_node[node] for node in group.nodes if node in by_node]
        if len(own) > 1 and 4 * len(own) >= 3 * sum(node in reporting for node in group.nodes):
            widest = max(widest, len(own))
            yield (rules.BLOCK_SILENT.code, group.name), own
    if len(lost) >= _LEAST_NODES and 2 * len(lost) > len(reporting) and len(lost) > widest + bool(widest):
        yield (rules.FLEET_SILENT.code, _WHOLE), lost


def _switches(
    down: list[Fault], topology: Topology, reporting: Set[str]
) -> Iterator[tuple[Key, list[Fault]]]:
    """By the fabric's cables. Without them, the same port of a rack's nodes is taken to share a switch."""
    if len(down) < _LEAST_NODES:
        return
    racks = {node: group.name for group in (*topology.blocks, *topology.leaves) for node in group.nodes}
    sizes = Counter(racks.get(node, _WHOLE) for node in reporting)
    cabled = Counter(cable.far.name for cable in topology.fabric.cables if not cable.near.is_switch)
    by_switch, by_rail = defaultdict(list), defaultdict(list)
    for fault in down:
        by_switch[_switch_of(fault)].append(fault)
        by_rail[racks.get(fault.node, _WHOLE), fault.device].append(fault)
    suspects = [(switch, own, cabled[switch]) for switch, own in by_switch.items() if switch]
    for (rack, _), own in by_rail.items():
        switches = set(map(_switch_of, own))
        suspects.append(((switches.pop() if len(switches) == 1 else "") or rack, own, sizes[rack]))
        suspects += [(rack, _together(own), 0)] * (rack == _WHOLE)
    for subject, own, size in suspects:
        nodes, ends = {fault.node for fault in own}, {(fault.node, fault.device) for fault in own}
        if len(nodes) >= _LEAST_NODES and 2 * len(ends) >= size:
            yield (rules.SWITCH_PORTS.code, subject), own


def _together(faults: list[Fault]) -> list[Fault]:
    """Where no rack is known, only the moment tells a switch from cables that have failed one by one."""
    ordered = sorted(faults, key=lambda fault: fault.first_seen_unix_s)
    runs = (ordered[at : at + _LEAST_NODES] for at in range(len(ordered) - _LEAST_NODES + 1))
    near = (run for run in runs if run[-1].first_seen_unix_s - run[0].first_seen_unix_s <= _TOGETHER_S)
    return list({fault.id: fault for run in near for fault in run}.values())


def _switch_of(fault: Fault) -> str:
    return fault.cabling.switch if fault.cabling else ""
