"""When the monitor calls a node lost.

A broker's outage must not read as the loss of every node. So time is the monitor's *horizon*: the
moment at which it sent the last message that the broker has echoed back. It stands still while the
monitor receives nothing. After each connection, agents also get time to find the broker again.
"""

from collections.abc import Mapping

from railwatch.faults.fleet_rules import DUPLICATE_NAME, LOST_WITH_JOB, NODE_LOST
from railwatch.faults.ledger import Entry, Ledger
from railwatch.faults.model import Severity
from railwatch.faults.rules import Finding, Subject
from railwatch.fleet.node import Contact, Node
from railwatch.wire.topics import HEARTBEAT_S, SILENT_AFTER_S

# Longer than an agent's longest backoff.
RECONNECT_GRACE_S = 20.0

# How long a node may be out of contact in each way, and the evidence once that has passed.
_LOST_AFTER = {
    # A broker that is shutting down sends every will, and a reconnecting agent sets off its own.
    Contact.LOST: (1.0, "the broker lost its connection to the agent"),
    # Long enough for an upgrade or a reboot.
    Contact.STOPPED: (900.0, "the agent was stopped, and has not restarted in 15 minutes"),
    Contact.SILENT: (0.0, f"no heartbeat for {SILENT_AFTER_S:.0f} s"),
    Contact.UNCONFIRMED: (SILENT_AFTER_S, "no heartbeat since the agent or the monitor connected"),
    Contact.NEVER: (0.0, "the node has reported before, but the broker has no message from it"),
}


class LostNodes:
    """Raises and clears `node-lost` and `node-twinned` in the monitor's ledger."""

    def __init__(self, ledger: Ledger, seen: set[str], maintenance_until: dict[str, float]) -> None:
        self._ledger = ledger
        # Only a node that has reported can be lost. One that is merely listed stays unknown.
        self.seen = seen
        # When each node's maintenance ends. Stored, since the broker may forget a node that is powered off.
        self.maintenance_until = maintenance_until
        self._connected_s = 0.0
        # The severities as they were before the last evaluation.
        self._lost: dict[str, Severity] = {}
        self._since: dict[str, tuple[Contact, float]] = {}

    def connected(self, now_s: float) -> None:
        self._connected_s = now_s

    def forget(self, names: set[str]) -> None:
        self.seen -= names
        for name in names:
            self.maintenance_until.pop(name, None)
            self._since.pop(name, None)

    def expected_to_report(self, now_unix_s: float) -> set[str]:
        return self.seen - {name for name, until_s in self.maintenance_until.items() if now_unix_s < until_s}

    def severities(self) -> dict[str, Severity]:
        """By lost node, the severity of its fault."""
        entries = self._ledger.entries.values()
        return {entry.fault.node: entry.fault.severity for entry in entries if entry.check == "contact"}

    def evaluate(
        self, nodes: Mapping[str, Node], horizon_s: float, now_unix_s: float, simulated: bool
    ) -> None:
        self.seen.update(name for name, node in nodes.items() if node.contact is not Contact.NEVER)
        self._lost = self.severities()
        back = set()
        for name in self.seen:
            node = nodes.get(name) or Node(name)
            if maintenance := node.maintenance:
                self.maintenance_until[name] = maintenance.until_unix_s
            elif node.live:
                self.maintenance_until.pop(name, None)
            if node.live:
                self._since.pop(name, None)
                back.add(name)
                if node.has_duplicate:
                    finding = Finding(
                        DUPLICATE_NAME, "status messages alternate between two MQTT connections"
                    )
                    self._ledger.report(name, Subject("", ""), finding, now_unix_s, "name", simulated)
                continue
            # An agent that was stopped says nothing about the node, or about its job.
            had_job = bool(node.known_jobs) and node.contact is not Contact.STOPPED
            is_news = name not in self._lost or (had_job and self._lost[name] is not Severity.CRITICAL)
            if (
                is_news
                and self._is_lost(node, horizon_s)
                and now_unix_s >= self.maintenance_until.get(name, 0)
            ):
                finding = Finding(LOST_WITH_JOB if had_job else NODE_LOST, _LOST_AFTER[node.contact][1])
                marked = simulated or node.status.simulated
                self._ledger.report(name, Subject("", ""), finding, now_unix_s, "contact", marked)

        def is_over(entry: Entry) -> bool:
            return entry.fault.node in back and (
                entry.check == "contact"
                or (entry.check == "name" and not nodes[entry.fault.node].has_duplicate)
            )

        self._ledger.clear_where(is_over, "the node is reporting normally", now_unix_s)

    def is_absent(self, node: Node, horizon_s: float) -> bool:
        """Whether a node that is not live has had a heartbeat's time to report on this connection."""
        return node.name in self._lost or self._has_waited_for(node, horizon_s, HEARTBEAT_S + 1)

    def _has_waited_for(self, node: Node, horizon_s: float, grace_s: float) -> bool:
        reported_on_this_connection = node.reported_s is not None and node.reported_s >= self._connected_s
        return reported_on_this_connection or horizon_s - self._connected_s >= grace_s

    def _is_lost(self, node: Node, horizon_s: float) -> bool:
        if node.name not in self._since or self._since[node.name][0] is not node.contact:
            self._since[node.name] = node.contact, horizon_s
        out_s = horizon_s - self._since[node.name][1]
        return (
            self._has_waited_for(node, horizon_s, RECONNECT_GRACE_S) and out_s >= _LOST_AFTER[node.contact][0]
        )
