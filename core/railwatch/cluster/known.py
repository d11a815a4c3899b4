"""Each node's own faults, as last heard live. Neither silence nor a broker's old copy ends one."""

from collections.abc import Iterable, Mapping

from msgspec import Struct
from msgspec.structs import replace

from railwatch.faults.model import Fault, Notice
from railwatch.fleet.node import Node
from railwatch.wire.topics import HEARTBEAT_S

# Until then a new connection may be a second agent's, under the same name.
_TRUSTED_AFTER_S = 2 * HEARTBEAT_S + 1


class Kept(Struct):
    node: str
    faults: tuple[Fault, ...] = ()
    # By fault's id, acks that its agent has not been given.
    acks: dict[str, Notice] = {}


class KnownFaults:
    def __init__(self, stored: Iterable[Kept]) -> None:
        self.nodes = {kept.node: kept for kept in stored}
        # The nodes to be stored again.
        self.changed: set[str] = set()
        self._connections: dict[str, tuple[str, float]] = {}

    def follow(self, nodes: Mapping[str, Node], now_s: float, now_unix_s: float) -> None:
        for name, node in nodes.items():
            if not node.live:
                continue
            if self._connections.get(name, ("",))[0] != node.status.connection_id:
                self._connections[name] = node.status.connection_id, now_s
            if node.own_faults or name in self.nodes:
                self._take(node, now_s - self._connections[name][1] >= _TRUSTED_AFTER_S)
        for kept in (kept for kept in self.nodes.values() if kept.acks):
            waiting = {fault.id for fault in kept.faults if not fault.ack}
            acks = {
                key: ack for key, ack in kept.acks.items() if key in waiting and ack.until_unix_s > now_unix_s
            }
            self.changed.update([kept.node] * (acks != kept.acks))
            kept.acks = acks

    def _take(self, node: Node, trusted: bool) -> None:
        kept = self.nodes.setdefault(node.name, Kept(node.name))
        faults = {fault.id: fault for fault in (*(() if trusted else kept.faults), *node.own_faults)}
        if _gist(faults.values()) != _gist(kept.faults):
            self.changed.add(node.name)
        kept.faults = tuple(faults.values())
        if not faults:
            del self.nodes[node.name]

    def faults(self, name: str) -> list[Fault]:
        kept = self.nodes.get(name) or Kept(name)
        return [replace(f, ack=kept.acks[f.id]) if f.id in kept.acks else f for f in kept.faults]

    def ack(self, fault: Fault, ack: Notice) -> Fault:
        kept = self.nodes[fault.node]
        # A new ack replaces the one that the agent last reported.
        kept.faults = tuple(replace(f, ack=None) if f.id == fault.id else f for f in kept.faults)
        kept.acks[fault.id] = ack
        self.changed.add(fault.node)
        return replace(fault, ack=ack)

    def forget(self, name: str) -> list[Fault]:
        self.changed.add(name)
        self._connections.pop(name, None)
        return list(self.nodes.pop(name, Kept(name)).faults)


def _gist(faults: Iterable[Fault]) -> object:
    """All but what changes with every sample."""
    return [(fault.id, fault.severity, fault.action, fault.state, fault.ack) for fault in faults]
