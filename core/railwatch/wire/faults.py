"""A fault on the wire: protobuf within a status or a finding, JSON in an alert."""

import json
import math
from datetime import UTC, datetime
from typing import Any

import msgspec
from msgspec import UNSET, Struct, UnsetType

from railwatch.faults.model import (
    Action,
    Cabling,
    Clearing,
    Event,
    Fault,
    Hold,
    Notice,
    Peers,
    Severity,
    Sharing,
    State,
)
from railwatch.faults.parts import Ending, Part
from railwatch.topology.fabric import PortId, guid_text
from railwatch.util.text import clean
from railwatch.v1 import fault_pb2 as pb
from railwatch.wire import enums
from railwatch.wire.decoding import Malformed
from railwatch.wire.parts import part_message, read_part

_YEAR_3000_UNIX_S = 32_503_680_000
_MAX_EVIDENCE_LINES = 16
# A later version may have more.
ENDINGS = {ending.value: ending for ending in Ending}


class HoldDocument(Struct):
    reason: str
    until: str


class NoticeDocument(Struct, omit_defaults=True):
    """An ack, or a period of maintenance."""

    by: str
    note: str
    until: str
    verified: bool = False


class CableDocument(Struct):
    adapter: str
    guid: str | None
    port: int
    switch: str | None
    switch_guid: str | None
    switch_port: int | None
    switch_port_name: str | None = None


class FaultDocument(Struct, kw_only=True):
    """A fault in JSON. docs/mqtt.md describes each field. Times are in RFC 3339."""

    id: str
    node: str
    device: str
    pci: str | None
    code: str
    severity: Severity
    action: Action
    state: State
    drain: bool
    summary: str
    evidence: list[str]
    count: int
    incidents: int
    related: list[str]
    vendor_level: str | None
    hold: HoldDocument | None
    ack: NoticeDocument | None
    cable: CableDocument | None
    first_seen: str
    last_seen: str
    next_step: str
    clears: str
    # Version 0.1.0 did not write it.
    clearing: Clearing | UnsetType | None = UNSET
    sharing: Sharing | UnsetType | None = UNSET
    part: Part | UnsetType | None = UNSET
    ending: str | UnsetType | None = UNSET
    simulated: bool

    @property
    def occurrence(self) -> str:
        return _occurrence(self.id, self.first_seen)


def fault_message(fault: Fault) -> pb.Fault:
    return pb.Fault(
        id=fault.id,
        device=fault.device,
        pci=fault.pci,
        code=fault.code,
        severity=enums.SEVERITY.to_wire[fault.severity],
        action=enums.ACTION.to_wire[fault.action],
        state=enums.STATE.to_wire[fault.state],
        summary=fault.summary,
        evidence=fault.evidence,
        count=fault.count,
        first_seen_unix_s=fault.first_seen_unix_s,
        last_seen_unix_s=fault.last_seen_unix_s,
        next_step=fault.next_step,
        clears=fault.clears,
        incidents=fault.incidents,
        related=fault.related,
        vendor_level=fault.vendor_level,
        hold=pb.Hold(reason=fault.hold.reason, until_unix_s=fault.hold.until_unix_s) if fault.hold else None,
        ack=notice_message(fault.ack),
        cabling=_cabling_message(fault.cabling) if fault.cabling else None,
        clearing=enums.CLEARING.to_wire[fault.clearing] if fault.clearing else pb.CLEARING_UNSPECIFIED,
        never_drains=fault.never_drains,
        sharing=_sharing_message(fault.sharing) if fault.sharing else None,
        part=part_message(fault.part) if fault.part else None,
        ending=fault.ending or "",
    )


def status_fault_message(fault: Fault) -> pb.Fault:
    """Version 0.1.0 reads neither `never_drains` nor `sharing`, and must not drain for a server's outage."""
    message = fault_message(fault)
    is_of_a_dependency = fault.sharing is not None and fault.sharing.peers is not Peers.ALL
    if fault.severity is Severity.CRITICAL and (fault.never_drains or is_of_a_dependency):
        message.severity = pb.SEVERITY_WARNING
        message.is_critical = True
    return message


def _sharing_message(sharing: Sharing) -> pb.Sharing:
    return pb.Sharing(name=sharing.name, within_s=sharing.within_s, peers=enums.PEERS.to_wire[sharing.peers])


def _read_sharing(message: pb.Sharing) -> Sharing:
    peers = enums.PEERS.from_wire.get(message.peers, Peers.ALL)
    return Sharing(clean(message.name, 255), read_date(message.within_s), peers)


def _cabling_message(cabling: Cabling) -> pb.Cabling:
    adapter, guid, port = cabling.port
    return pb.Cabling(
        adapter=adapter,
        guid=guid,
        port=port,
        switch=cabling.switch,
        switch_guid=cabling.switch_guid,
        switch_port=cabling.switch_port,
        switch_port_name=cabling.switch_port_name,
    )


def _read_cabling(message: pb.Cabling) -> Cabling:
    port = PortId(clean(message.adapter, 64), message.guid, message.port)
    port_name = clean(message.switch_port_name, 64)
    return Cabling(port, clean(message.switch, 255), message.switch_guid, message.switch_port, port_name)


def _cable_document(cabling: Cabling) -> CableDocument:
    adapter, guid, port = cabling.port
    return CableDocument(
        adapter=adapter,
        guid=guid_text(guid) if guid else None,
        port=port,
        switch=cabling.switch or None,
        switch_guid=guid_text(cabling.switch_guid) if cabling.switch else None,
        switch_port=cabling.switch_port if cabling.switch else None,
        switch_port_name=cabling.switch_port_name or None,
    )


def notice_message(notice: Notice | None) -> pb.Notice | None:
    if not notice:
        return None
    return pb.Notice(
        by=notice.by, note=notice.note, until_unix_s=notice.until_unix_s, verified=notice.verified
    )


def read_notice(message: pb.Notice) -> Notice | None:
    if not message.until_unix_s:
        return None
    until_unix_s = read_date(message.until_unix_s)
    return Notice(clean(message.by, 100), clean(message.note), until_unix_s, message.verified)


def read_date(unix_s: float) -> float:
    if not abs(unix_s) < _YEAR_3000_UNIX_S:
        raise Malformed("a time is not a date")
    return unix_s


def read_fault(message: pb.Fault, node: str, simulated: bool) -> Fault:
    hold = Hold(clean(message.hold.reason), read_date(message.hold.until_unix_s))
    try:
        return Fault(
            id=clean(message.id, 64),
            node=node,
            device=clean(message.device, 255),
            pci=clean(message.pci, 64),
            code=clean(message.code, 64),
            severity=Severity.CRITICAL if message.is_critical else enums.SEVERITY.from_wire[message.severity],
            action=enums.ACTION.from_wire[message.action],
            state=enums.STATE.from_wire[message.state],
            summary=clean(message.summary),
            evidence=tuple(map(clean, message.evidence[:_MAX_EVIDENCE_LINES])),
            count=message.count,
            first_seen_unix_s=read_date(message.first_seen_unix_s),
            last_seen_unix_s=read_date(message.last_seen_unix_s),
            next_step=clean(message.next_step),
            clears=clean(message.clears),
            simulated=simulated,
            incidents=message.incidents,
            related=tuple(clean(code, 64) for code in message.related[:_MAX_EVIDENCE_LINES]),
            vendor_level=clean(message.vendor_level, 64),
            hold=hold if message.HasField("hold") else None,
            ack=read_notice(message.ack),
            cabling=_read_cabling(message.cabling) if message.HasField("cabling") else None,
            clearing=enums.CLEARING.from_wire.get(message.clearing),
            never_drains=message.never_drains,
            sharing=_read_sharing(message.sharing) if message.HasField("sharing") else None,
            part=read_part(message.part) if message.HasField("part") else None,
            ending=ENDINGS.get(message.ending),
        )
    except KeyError:
        raise Malformed("a fault has an unknown severity, action or state") from None


def timestamp(unix_s: float) -> str:
    return datetime.fromtimestamp(unix_s, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def unix_s_of(text: str) -> float:
    """Infinite if it cannot be read: a fault's times are its node's own word."""
    try:
        return datetime.fromisoformat(text).timestamp()
    except (ValueError, OverflowError):
        return math.inf


def occurrence(fault: Fault) -> str:
    """Tells one episode of a fault from the next. It is the same in a status and in an alert."""
    return _occurrence(fault.id, timestamp(fault.first_seen_unix_s))


def _occurrence(fault_id: str, first_seen: str) -> str:
    return f"{fault_id} {first_seen}"


def notice_document(notice: Notice | None) -> NoticeDocument | None:
    if not notice:
        return None
    return NoticeDocument(notice.by, notice.note, timestamp(notice.until_unix_s), notice.verified)


def fault_document(fault: Fault) -> FaultDocument:
    return FaultDocument(
        id=fault.id,
        node=fault.node,
        device=fault.device,
        pci=fault.pci or None,
        code=fault.code,
        severity=fault.severity,
        action=fault.action,
        state=fault.state,
        drain=fault.drains,
        summary=fault.summary,
        evidence=list(fault.evidence),
        count=fault.count,
        incidents=fault.incidents,
        related=list(fault.related),
        vendor_level=fault.vendor_level or None,
        hold=HoldDocument(fault.hold.reason, timestamp(fault.hold.until_unix_s)) if fault.hold else None,
        ack=notice_document(fault.ack),
        cable=_cable_document(fault.cabling) if fault.cabling else None,
        first_seen=timestamp(fault.first_seen_unix_s),
        last_seen=timestamp(fault.last_seen_unix_s),
        next_step=fault.next_step,
        clears=fault.clears,
        clearing=fault.clearing,
        sharing=fault.sharing,
        part=fault.part,
        ending=fault.ending,
        simulated=fault.simulated,
    )


def fault_json(fault: Fault) -> dict[str, Any]:
    """For a caller that adds keys of its own."""
    return dict(msgspec.to_builtins(fault_document(fault)))


def alert_payload(event: Event) -> bytes:
    head = {"event": event.change, "event_id": event.id, "time": timestamp(event.at_unix_s)}
    return json.dumps(head | fault_json(event.fault)).encode()
