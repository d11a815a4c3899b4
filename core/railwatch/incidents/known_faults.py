"""Each node's own faults, as the monitor knows them. Neither silence nor a lost state file ends one.

A live status is the truth about a node. Alerts and the broker's retained status are second best: they may
be old, so they count only once the node is *absent*, or once a later live status has had its say.

An agent that has lost its state file, as on a diskless node, no longer shows its faults. One that has not
been cured is *forgotten*: it stays open here until the agent has taken it back.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from railwatch.devices import ports
from railwatch.faults.model import Clearing, Fault, Notice, Severity, State
from railwatch.faults.rules import seriousness
from railwatch.fleet.node import Node
from railwatch.wire.faults import occurrence
from railwatch.wire.topics import HEARTBEAT_S

# Until then a new connection may be a second agent's, under the same name.
_TRUSTED_AFTER_S = 2 * HEARTBEAT_S + 1
# Alerts come on a connection of their own, so a status that arrives just after one may be older.
_ALERT_LEAD_S = 1.0
# For each node. Only the last minute's events are ever repeated.
_MAX_ENDED = 64
_MAX_ALERTED = 256


class Witness(NamedTuple):
    """The agent's state file and the boot in which a fault was last shown."""

    state_id: str
    boot_id: str


# For a fault that is believed on an alert's word, since its agent could not be asked.
_NO_WITNESS = Witness("", "")


class NodeRecord(Struct):
    """What the monitor stores about one node's faults."""

    node: str
    faults: tuple[Fault, ...] = ()
    # By fault's id, acks that its agent has not been given.
    acks: dict[str, Notice] = {}
    # By fault's id. One that is known only from an alert has none.
    witnesses: dict[str, Witness] = {}
    # By fault's id, the latest alert that has not been applied to `faults`.
    alerted: dict[str, Fault] = {}
    # The occurrences that are over, so that a repeated alert or an old status cannot bring one back.
    ended: list[str] = []
    # Each port that an alert has had down, with the time. They can show a switch's outage after it is over.
    port_losses: list[tuple[str, float]] = []


class KnownFaults:
    """Takes each alert through `alert`, and the nodes' statuses through `follow`."""

    def __init__(self, stored: Iterable[NodeRecord]) -> None:
        self.nodes = {record.node: record for record in stored}
        # The nodes to be stored again.
        self.changed: set[str] = set()
        # By live node, the faults that its agent should be given back.
        self.forgotten: dict[str, list[Fault]] = {}
        self.absent: set[str] = set()
        self._connections: dict[str, tuple[str, float]] = {}
        self._alerted_s: dict[str, float] = {}

    def alert(self, fault: Fault, now_s: float) -> None:
        if fault.severity is Severity.INFO and fault.node not in self.nodes:
            return
        record = self.nodes.setdefault(fault.node, NodeRecord(fault.node))
        loss = fault.device, fault.first_seen_unix_s
        if fault.code in ports.DOWN_CODES and loss not in record.port_losses:
            record.port_losses = [*record.port_losses[1 - _MAX_ENDED :], loss]
            self.changed.add(fault.node)
        if fault.state is State.CLEARED:
            _end(record, fault)
        elif occurrence(fault) in record.ended:
            return
        record.alerted[fault.id] = fault
        if len(record.alerted) > _MAX_ALERTED:
            del record.alerted[min(record.alerted.values(), key=_weight).id]
        self._alerted_s[fault.node] = now_s
        self.changed.add(fault.node)

    def follow(
        self, nodes: Mapping[str, Node], is_absent: Callable[[Node], bool], now_s: float, now_unix_s: float
    ) -> list[Fault]:
        """Returns the faults that have ended, and whose agent has lost them and so cannot say that."""
        unannounced: list[Fault] = []
        self.forgotten = {}
        self.absent = set()
        for name, node in nodes.items():
            if node.live and self._connections.get(name, ("",))[0] != node.status.connection_id:
                self._connections[name] = node.status.connection_id, now_s
            record = self.nodes.get(name)
            if not (node.own_faults or (record and (record.faults or record.alerted))):
                continue
            record = self.nodes.setdefault(name, NodeRecord(name))
            before = _essentials(record)
            if node.live:
                unannounced += self._take_live(record, node, now_s)
            elif is_absent(node):
                self.absent.add(name)
                _take_retained(record, node)
                _take_alerts(record)
                record.witnesses = {f.id: record.witnesses.get(f.id, _NO_WITNESS) for f in record.faults}
            if _essentials(record) != before:
                self.changed.add(name)
        for record in self.nodes.values():
            if not record.acks:
                continue
            waiting = {fault.id for fault in record.faults if not fault.ack}
            acks = {
                key: ack
                for key, ack in record.acks.items()
                if key in waiting and ack.until_unix_s > now_unix_s
            }
            if acks != record.acks:
                self.changed.add(record.node)
            record.acks = acks
        return unannounced

    def faults(self, name: str) -> list[Fault]:
        if not (record := self.nodes.get(name)):
            return []
        counted = (fault for fault in record.faults if not _awaits_agent(record, fault))
        return [replace(f, ack=record.acks[f.id]) if f.id in record.acks else f for f in counted]

    def port_losses(self, name: str) -> list[tuple[str, float]]:
        return self.nodes[name].port_losses if name in self.nodes else []

    def believe(self, fault: Fault) -> None:
        """Call when an agent could not be asked about a fault that it does not show."""
        record = self.nodes.get(fault.node)
        if record and fault in record.faults and _awaits_agent(record, fault):
            record.witnesses[fault.id] = _NO_WITNESS
            self.changed.add(fault.node)

    def unreported(self) -> list[Fault]:
        """The faults that drain, and that no agent is reporting. The broker may have no copy of them."""
        forgotten = {fault.id for faults in self.forgotten.values() for fault in faults}
        faults = (fault for name in (*self.absent, *self.forgotten) for fault in self.faults(name))
        return [f for f in faults if f.drains and (f.node in self.absent or f.id in forgotten)]

    def ack(self, fault: Fault, ack: Notice) -> Fault:
        record = self.nodes[fault.node]
        # A new ack replaces the one that the agent last reported.
        record.faults = tuple(replace(f, ack=None) if f.id == fault.id else f for f in record.faults)
        record.acks[fault.id] = ack
        self.changed.add(fault.node)
        return replace(fault, ack=ack)

    def end(self, fault: Fault) -> None:
        if record := self.nodes.get(fault.node):
            _end(record, fault)
            _set_faults(record, (each for each in record.faults if each.id != fault.id))
            self.changed.add(fault.node)

    def forget(self, name: str) -> list[Fault]:
        self.changed.add(name)
        self._connections.pop(name, None)
        self.forgotten.pop(name, None)
        return list(self.nodes.pop(name, NodeRecord(name)).faults)

    def _take_live(self, record: NodeRecord, node: Node, now_s: float) -> list[Fault]:
        is_trusted = now_s - self._connections[node.name][1] >= _TRUSTED_AFTER_S
        alerted_s = self._alerted_s.get(node.name)
        if is_trusted and (alerted_s is None or (node.reported_s or 0.0) - alerted_s >= _ALERT_LEAD_S):
            _take_alerts(record)
        witness = _witness(node)
        shown = {fault.id: fault for fault in node.own_faults}
        record.witnesses |= dict.fromkeys(shown, witness)
        still_open = []
        unannounced = []
        for fault in record.faults:
            if fault.id in shown:
                continue
            last = record.witnesses.get(fault.id)
            if occurrence(fault) in record.ended:
                # Its agent has sent the `cleared` alert.
                continue
            if _is_forgotten(fault, last, witness):
                still_open.append(fault)
                self.forgotten.setdefault(node.name, []).append(fault)
            elif not is_trusted and not _has_recovered(fault, last, node):
                still_open.append(fault)
            else:
                if last and last.state_id not in ("", witness.state_id):
                    unannounced.append(fault)
                _end(record, fault)
        _set_faults(record, (*shown.values(), *still_open))
        return unannounced


def _witness(node: Node) -> Witness:
    return Witness(node.status.state_id, node.status.boot_id)


def _is_forgotten(fault: Fault, last: Witness | None, now: Witness) -> bool:
    """Whether a fault that the agent does not show is still there."""
    if last and last.state_id == now.state_id:
        return False
    if fault.clearing in (Clearing.RESET, Clearing.REBOOT):
        return last is not None and last.boot_id == now.boot_id
    return fault.clearing is Clearing.OPERATOR


def _awaits_agent(record: NodeRecord, fault: Fault) -> bool:
    """A live agent does not show an alert's fault. It may have lost it, or the broker its `cleared` alert."""
    return fault.clearing is Clearing.OPERATOR and fault.id not in record.witnesses


def _has_recovered(fault: Fault, last: Witness | None, node: Node) -> bool:
    """A state such as a down port ends at once, if the agent that showed it is the one that drops it."""
    is_same_agent = bool(node.status.state_id) and last == _witness(node) and not node.has_duplicate
    return is_same_agent and fault.clearing is Clearing.RECOVERY


def _take_retained(record: NodeRecord, node: Node) -> None:
    for fault in node.own_faults:
        if _add(record, fault):
            record.witnesses[fault.id] = _witness(node)


def _take_alerts(record: NodeRecord) -> None:
    alerted = record.alerted
    record.alerted = {}
    _set_faults(record, (f for f in record.faults if not (f.id in alerted and occurrence(f) in record.ended)))
    for fault in alerted.values():
        if fault.state is not State.CLEARED:
            _add(record, fault)


def _add(record: NodeRecord, fault: Fault) -> bool:
    """A copy of unknown age can add a fault or make it worse, and no more."""
    faults = {each.id: each for each in record.faults}
    known = faults.get(fault.id)
    if (known and _weight(known) >= _weight(fault)) or occurrence(fault) in record.ended:
        return False
    _set_faults(record, (faults | {fault.id: fault}).values())
    return True


def _set_faults(record: NodeRecord, faults: Iterable[Fault]) -> None:
    record.faults = tuple(faults)
    record.witnesses = {f.id: record.witnesses[f.id] for f in record.faults if f.id in record.witnesses}


def _end(record: NodeRecord, fault: Fault) -> None:
    if occurrence(fault) not in record.ended:
        record.ended = [*record.ended[1 - _MAX_ENDED :], occurrence(fault)]


def _weight(fault: Fault) -> tuple[bool, tuple[int, int]]:
    return fault.drains, seriousness(fault)


def _essentials(record: NodeRecord) -> object:
    """All but what changes with every sample."""
    faults = [(f.id, f.first_seen_unix_s, f.severity, f.action, f.state, f.ack) for f in record.faults]
    return faults, dict(record.witnesses), len(record.alerted)
