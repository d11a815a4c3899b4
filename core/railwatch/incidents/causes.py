"""Groups many nodes' faults under one cause: a switch, a silent block or a silent fleet.

A symptom stays with its cause while the rest recover, so that a recovery pages no one again. Once too few
are left to show the cause, and no more have recovered for five minutes, they are leftovers. Each is then
its node's own fault, and is not grouped again.

`Causes.shared` works in this order. It starts from the groups of the open incidents, and takes the
leftovers out. It adds lost nodes to their silent block or fleet, and new port faults to their switch
(see `switches`). It drops any new group of one node. Last, it gives a switch the flapping ports that its
bounces explain, and notes which new port faults must wait for their neighbors to report. A switch that a
sweep has found dead needs no such evidence: the ports that are cabled to it are its symptoms.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from typing import NamedTuple

from railwatch.devices import ports
from railwatch.faults import fleet_rules
from railwatch.faults.fleet_rules import NODE_LOST
from railwatch.faults.model import Fault
from railwatch.faults.rules import Rule
from railwatch.fleet.node import Node
from railwatch.incidents.switches import MIN_NODES, TOGETHER_S, WHOLE, Rail, Switches, count_nodes, port_of
from railwatch.topology.graph import Topology

PORT_CODES = ports.LINK_LOSS_CODES
# Our choice: ports and nodes that share a cause should come back within minutes of each other.
_LEFTOVER_AFTER_S = 300.0
# The longest that a live node's port waits for silent nodes to say whether theirs is down too.
_AWAITS_PEERS_S = 300.0
# Agents sample once a second, each at its own moment.
_NOTICED_WITHIN_S = 2.0
# A code, and a switch or a block.
CauseKey = tuple[str, str]


class SharedCause(NamedTuple):
    rule: Rule
    subject: str
    symptoms: list[Fault]


class FleetMoment(NamedTuple):
    """The fleet at one moment."""

    nodes: Mapping[str, Node]
    # The nodes that are expected to report, and are not in maintenance.
    reporting: Set[str]
    topology: Topology
    now_s: float
    now_unix_s: float
    # By node, each port's name with a time at which an alert had it down, by the node's clock.
    port_losses: Callable[[str], Sequence[tuple[str, float]]]
    # The monitor is receiving the nodes' messages.
    connected: bool = True
    # By the id of each job that the scheduler runs.
    job_nodes: Mapping[str, Sequence[str]] = {}


class Announced(NamedTuple):
    """What the open incidents say. Unlike this module's own state, it outlives a restart."""

    fault_ids: Set[str]
    # By symptom's id.
    causes: Mapping[str, CauseKey]
    # The most nodes that each cause has had at once.
    most_nodes: Mapping[CauseKey, int]
    # The faults for which a node's incident has called for a drain, or says that the node is lost.
    urgent_ids: Set[str]


class Wait(NamedTuple):
    """How long a cause has had too few symptoms of one kind, with none recovering."""

    key: CauseKey
    kind: str
    fewest_nodes: int
    waited_s: float


class Causes:
    """Remembers between evaluations when each symptom began, and how long each cause has waited."""

    def __init__(self, flap_limit: float, waits: Iterable[Wait]) -> None:
        self._flap_limit = flap_limit
        # The ids of new port faults whose rack has yet to report that the same port is up elsewhere.
        self.awaiting_peers: set[str] = set()
        # Since when each of them has been reported live.
        self._new_s: dict[str, float] = {}
        # By port fault's id, on the monitor's monotonic clock.
        self._began_s: dict[str, float] = {}
        # A port has one fault while it is down, and another once it is back.
        self._port_causes: dict[tuple[str, str], CauseKey] = {}
        self._waits = {(wait.key, wait.kind): wait for wait in waits}
        self._evaluated_s: float | None = None
        # By id and count, the flapping faults that a switch's bounces explain, with the switch.
        self._explained: dict[tuple[str, int], str] = {}

    @property
    def waits(self) -> list[Wait]:
        """Stored, so that a restart does not begin them again. Rounded down, so that they seldom change."""
        return [wait._replace(waited_s=wait.waited_s // 20 * 20) for wait in self._waits.values()]

    def shared(
        self, faults: Iterable[Fault], moment: FleetMoment, announced: Announced, dead: Mapping[str, float]
    ) -> list[SharedCause]:
        """`dead` has the switches that a sweep has found down, each with the Unix time of that."""
        symptoms = [fault for fault in faults if fault.code == NODE_LOST.code or fault.code in PORT_CODES]
        of_ports = [fault for fault in symptoms if fault.code in PORT_CODES]
        lost = [fault for fault in symptoms if fault.code == NODE_LOST.code]
        switches = Switches(moment.topology, moment.nodes, moment.reporting, {fault.node for fault in lost})
        self._began_s = {f.id: self._began_s.get(f.id) or began_s(f, moment) for f in of_ports}
        new = {fault.id for fault in of_ports} - announced.fault_ids
        # A port that flaps by itself will now and then fail at the same time as others.
        own_ids = announced.fault_ids - announced.causes.keys()
        bad_cables = {port_of(f) for f in of_ports if f.code == ports.FLAPPING.code and f.id in own_ids}

        found = {fault.id: announced.causes[fault.id] for fault in symptoms if fault.id in announced.causes}
        for fault in of_ports:
            if fault.id in new and port_of(fault) in self._port_causes:
                found[fault.id] = self._port_causes[port_of(fault)]
        found |= self._under_dead_switches(of_ports, dead, moment, own_ids)
        proven = {(fleet_rules.SWITCH_PORTS.code, switch) for switch in dead}
        silences = list(_silences(lost, moment))
        lasting = proven | {key for key, _ in silences}
        overdue = self._overdue(_by_key(symptoms, found), lasting, moment, announced)
        leftovers = {f.id for f in overdue if f.code == NODE_LOST.code or _is_current(f, moment)}
        found = {identity: key for identity, key in found.items() if identity not in leftovers}

        for key, own in silences:
            for fault in own:
                if fault.id not in found or key[0] == fleet_rules.FLEET_SILENT.code:
                    found[fault.id] = key
        groupable = [f for f in of_ports if f.id not in leftovers and port_of(f) not in bad_cables]
        if new and len(groupable) >= MIN_NODES:
            self._group_ports(groupable, new, found, switches)
        by_key = {
            key: own
            for key, own in _by_key(symptoms, found).items()
            if count_nodes(own) > 1 or key in announced.most_nodes or key in proven
        }

        grouped = {fault.id for own in by_key.values() for fault in own}
        loose = [f for f in of_ports if f.id not in grouped and (f.id in new or f.id in leftovers)]
        for switch, fault in self._explained_by_bounces(loose, switches, bad_cables):
            by_key.setdefault((fleet_rules.SWITCH_PORTS.code, switch), []).append(fault)
        self._port_causes = {
            port_of(fault): key
            for key, own in by_key.items()
            for fault in own
            if fault.code in PORT_CODES and key in announced.most_nodes
        }
        self.awaiting_peers = self._awaiting_peers(loose, groupable, switches, moment, announced)
        stale = {fault.id for fault in overdue}
        return [
            SharedCause(_rule(code, [fault for fault in own if fault.id not in stale]), subject, own)
            for (code, subject), own in by_key.items()
        ]

    def _under_dead_switches(
        self, faults: list[Fault], dead: Mapping[str, float], moment: FleetMoment, own_ids: Set[str]
    ) -> dict[str, CauseKey]:
        """A port that had failed long before its switch stays its node's own."""
        found = {}
        for fault in faults if dead else ():
            switch = fault.cabling.traced(fault.node, moment.topology.fabric).switch if fault.cabling else ""
            if switch not in dead:
                continue
            died_s = moment.now_s - (moment.now_unix_s - dead[switch])
            if fault.id not in own_ids or self._began_s[fault.id] >= died_s - TOGETHER_S:
                found[fault.id] = fleet_rules.SWITCH_PORTS.code, switch
        return found

    def _awaiting_peers(
        self,
        loose: list[Fault],
        of_ports: list[Fault],
        switches: Switches,
        moment: FleetMoment,
        announced: Announced,
    ) -> set[str]:
        new = [fault for fault in loose if fault.id not in announced.fault_ids]
        self._new_s = {f.id: self._new_s.get(f.id, moment.now_s) for f in new if _is_current(f, moment)}
        failures: dict[Rail, list[tuple[str, float]]] = defaultdict(list)
        if not new:
            return set()
        for fault in of_ports:
            failures[switches.rail_of(fault)].append((fault.node, self._began_s[fault.id]))
        # The other ports may have come back while the monitor was down, or this node was.
        past = {switches.rail_of(fault): fault for fault in new}
        past_failures = {rail: _past_failures(fault, switches, moment) for rail, fault in past.items()}
        waiting = set()
        for fault in new:
            rail = switches.rail_of(fault)
            first_s = self._began_s[fault.id]
            failed = _near(failures[rail], first_s) | _near(past_failures[rail], fault.first_seen_unix_s)
            may_wait = moment.now_s - self._new_s.get(fault.id, moment.now_s) < _AWAITS_PEERS_S
            if may_wait and switches.could_be_down(fault, {fault.node, *failed}, first_s + _NOTICED_WITHIN_S):
                waiting.add(fault.id)
        return waiting

    def _group_ports(
        self, faults: list[Fault], new: Set[str], found: dict[str, CauseKey], switches: Switches
    ) -> None:
        """Only a new fault starts a cause, or leftovers would start theirs again."""
        for candidate in switches.candidates(faults):
            key = fleet_rules.SWITCH_PORTS.code, candidate.name
            for wave in candidate.waves(lambda fault: self._began_s[fault.id]):
                if any(fault.id in new for fault in wave):
                    found |= {fault.id: key for fault in wave if fault.id not in found}
            # A node that boots under a dead switch has its fault much later than the others.
            down = [f for f in candidate.faults if found.get(f.id) == key and f.code in ports.DOWN_CODES]
            if count_nodes(down) >= MIN_NODES and 2 * len(down) >= candidate.ports > 0:
                found |= {f.id: key for f in candidate.faults if f.id in new and f.id not in found}

    def _overdue(
        self,
        by_key: Mapping[CauseKey, list[Fault]],
        lasting: Set[CauseKey],
        moment: FleetMoment,
        announced: Announced,
    ) -> list[Fault]:
        """The symptoms that have outlasted their cause."""
        passed_s = 0.0 if self._evaluated_s is None else moment.now_s - self._evaluated_s
        self._evaluated_s = moment.now_s
        waits = {}
        overdue = []
        for key, own in by_key.items():
            for kind, left, evidence in _kinds(key, own):
                count = count_nodes(evidence)
                if not left or key in lasting or _is_switch_down(key, count, announced):
                    continue
                wait = self._waits.get((key, kind))
                if wait is None or (count < wait.fewest_nodes and wait.waited_s < _LEFTOVER_AFTER_S):
                    wait = Wait(key, kind, count, 0.0)
                else:
                    wait = wait._replace(waited_s=min(wait.waited_s + passed_s, _LEFTOVER_AFTER_S))
                waits[key, kind] = wait
                if wait.waited_s >= _LEFTOVER_AFTER_S:
                    overdue += left
        self._waits = waits
        return overdue

    def _explained_by_bounces(
        self, faults: list[Fault], switches: Switches, bad_cables: Set[tuple[str, str]]
    ) -> list[tuple[str, Fault]]:
        """A port's agent counts the switch's bounces against it, and only the monitor can tell."""
        before = self._explained
        self._explained = {}
        flapping = [fault for fault in faults if fault.code == ports.FLAPPING.code]
        for fault in flapping:
            episode = fault.id, fault.count
            if episode in before:
                self._explained[episode] = before[episode]
                continue
            alone, shared = switches.losses(fault, bad_cables)
            if shared and alone < self._flap_limit:
                self._explained[episode] = switches.name_for([fault])
        return [(self._explained[f.id, f.count], f) for f in flapping if (f.id, f.count) in self._explained]


def _by_key(symptoms: list[Fault], found: Mapping[str, CauseKey]) -> dict[CauseKey, list[Fault]]:
    by_key = defaultdict(list)
    for fault in symptoms:
        if fault.id in found:
            by_key[found[fault.id]].append(fault)
    return by_key


def _is_switch_down(key: CauseKey, nodes: int, announced: Announced) -> bool:
    code, subject = key
    if code != fleet_rules.SWITCH_PORTS.code or nodes < MIN_NODES:
        return False
    # With no topology one cause may stand for several switches, and the last of them may still be down.
    return subject == WHOLE or 2 * nodes >= announced.most_nodes.get(key, 0)


def _kinds(key: CauseKey, symptoms: list[Fault]) -> Iterator[tuple[str, list[Fault], list[Fault]]]:
    """Each kind of symptom that can be left over, with its faults and those that show the cause."""
    if key[0] != fleet_rules.SWITCH_PORTS.code:
        yield "lost", symptoms, symptoms
        return
    # A port that is back shows that its switch is up, so it does not speak for one that is still down.
    down = [fault for fault in symptoms if fault.code in ports.DOWN_CODES]
    yield "down", down, down
    yield "flapping", [fault for fault in symptoms if fault.code == ports.FLAPPING.code], symptoms


def _is_current(fault: Fault, moment: FleetMoment) -> bool:
    """The port of a node that has gone silent may have come back with the others."""
    return fault.node in moment.nodes and moment.nodes[fault.node].live


def _past_failures(fault: Fault, switches: Switches, moment: FleetMoment) -> list[tuple[str, float]]:
    """The nodes of a port's rail that have lost that port, and when."""
    losses = ((name, *loss) for name in switches.rack_nodes(fault) for loss in moment.port_losses(name))
    return [(name, at_unix_s) for name, device, at_unix_s in losses if device == fault.device]


def _near(failures: Iterable[tuple[str, float]], at_s: float) -> set[str]:
    return {name for name, failed_s in failures if abs(failed_s - at_s) <= TOGETHER_S}


def began_s(fault: Fault, moment: FleetMoment) -> float:
    """From its age on its node's own clock, which may differ from the others'."""
    node = moment.nodes.get(fault.node)
    if node and node.live and node.reported_s is not None:
        return node.reported_s - max(0.0, node.status.sent_unix_s - fault.first_seen_unix_s)
    return moment.now_s - max(0.0, moment.now_unix_s - fault.first_seen_unix_s)


def _rule(code: str, symptoms: list[Fault]) -> Rule:
    if code == fleet_rules.SWITCH_PORTS.code:
        is_down = any(fault.code in ports.DOWN_CODES for fault in symptoms)
        return fleet_rules.SWITCH_PORTS if is_down else fleet_rules.SWITCH_BOUNCED
    return fleet_rules.BLOCK_SILENT if code == fleet_rules.BLOCK_SILENT.code else fleet_rules.FLEET_SILENT


def _silences(lost: list[Fault], moment: FleetMoment) -> Iterator[tuple[CauseKey, list[Fault]]]:
    """Three quarters of a block is our choice, since a few of its nodes may have another power feed."""
    if len(lost) <= 1:
        return
    by_node = {fault.node: fault for fault in lost}
    widest = 0
    # Leaves first, since a leaf that holds several blocks is the one cause of their silence.
    groups = sorted((*moment.topology.blocks, *moment.topology.leaves), key=lambda group: -len(group.nodes))
    for group in groups:
        own = [by_node[node] for node in group.nodes if node in by_node]
        if len(own) > 1 and 4 * len(own) >= 3 * sum(node in moment.reporting for node in group.nodes):
            widest = max(widest, len(own))
            yield (fleet_rules.BLOCK_SILENT.code, group.name), own
    # One silent block and one other node are not a silent fleet.
    is_wider = len(lost) > widest + 1
    if len(lost) >= MIN_NODES and 2 * len(lost) > len(moment.reporting) and is_wider:
        yield (fleet_rules.FLEET_SILENT.code, WHOLE), lost
