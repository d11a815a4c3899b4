"""Reads an alert's JSON back into a fault, for the monitor."""

from datetime import datetime
from typing import Annotated

import msgspec

from railwatch.faults.model import Action, Cabling, Clearing, Fault, Hold, Notice, Severity, State
from railwatch.topology.fabric import PortId
from railwatch.wire.decoding import Malformed
from railwatch.wire.faults import fault_message, read_date, read_fault

_Time = Annotated[datetime, msgspec.Meta(tz=True)]


class _Hold(msgspec.Struct):
    reason: str
    until: _Time


class _Ack(msgspec.Struct):
    by: str
    note: str
    until: _Time


class _Cable(msgspec.Struct):
    adapter: str
    guid: str | None
    port: int
    switch: str | None
    switch_guid: str | None
    switch_port: int | None

    def cabling(self) -> Cabling:
        port = PortId(self.adapter, int(self.guid or "0", 16), self.port)
        return Cabling(port, self.switch or "", int(self.switch_guid or "0", 16), self.switch_port or 0)


class _Alert(msgspec.Struct):
    time: _Time
    id: str
    device: str
    pci: str | None
    code: str
    severity: Severity
    action: Action
    state: State
    drain: bool
    summary: str
    evidence: tuple[str, ...]
    count: int
    incidents: int
    related: tuple[str, ...]
    vendor_level: str | None
    hold: _Hold | None
    ack: _Ack | None
    cable: _Cable | None
    first_seen: _Time
    last_seen: _Time
    next_step: str
    clears: str
    simulated: bool
    clearing: Clearing | None = None

    def fault(self, node: str) -> Fault:
        return Fault(
            id=self.id,
            node=node,
            device=self.device,
            pci=self.pci or "",
            code=self.code,
            severity=self.severity,
            action=self.action,
            state=self.state,
            summary=self.summary,
            evidence=self.evidence,
            count=self.count,
            first_seen_unix_s=self.first_seen.timestamp(),
            last_seen_unix_s=self.last_seen.timestamp(),
            next_step=self.next_step,
            clears=self.clears,
            simulated=self.simulated,
            incidents=self.incidents,
            related=self.related,
            vendor_level=self.vendor_level or "",
            hold=Hold(self.hold.reason, self.hold.until.timestamp()) if self.hold else None,
            ack=Notice(self.ack.by, self.ack.note, self.ack.until.timestamp()) if self.ack else None,
            cabling=self.cable.cabling() if self.cable else None,
            clearing=self.clearing,
            never_drains=self.severity is Severity.CRITICAL and self.state is State.ACTIVE and not self.drain,
        )


def read_alert(payload: bytes, node: str) -> tuple[Fault, float]:
    """The fault, and the event's Unix time. The node is the topic's, since only that is authenticated."""
    try:
        alert = msgspec.json.decode(payload, type=_Alert)
        # By way of the message, so that it gets the same limits and cleaning as a fault in a status.
        message = fault_message(alert.fault(node))
    except (ValueError, OverflowError, RecursionError, msgspec.DecodeError):
        raise Malformed("an alert is not valid") from None
    return read_fault(message, node, alert.simulated), read_date(alert.time.timestamp())
