"""One node, as the fleet knows it. It is never changed, so that a paused screen can keep one."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from railwatch.faults.fleet_rules import CODES, DUPLICATE_NAME, LONE_MOUNT, NODE_LOST, as_symptom
from railwatch.faults.model import Clearing, Fault, Health, Notice, Severity, health_of, worst, worst_first
from railwatch.fleet.annotations import Annotations, ScheduledJob
from railwatch.readings import Kind, SourceState
from railwatch.topology.fabric import Fabric
from railwatch.util.text import clean
from railwatch.v1 import node_pb2 as pb
from railwatch.wire import enums
from railwatch.wire.decoding import Malformed, number
from railwatch.wire.enums import ACCELERATOR_KINDS
from railwatch.wire.faults import read_fault, read_notice
from railwatch.wire.meanings import KUBERNETES


class Contact(StrEnum):
    """Whether a node's agent is reporting."""

    LIVE = "live"
    # Known only from a retained message, whose age nobody can tell.
    UNCONFIRMED = "unconfirmed"
    # Its heartbeats have stopped.
    SILENT = "silent"
    # The broker has published its will.
    LOST = "lost"
    STOPPED = "stopped"
    NEVER = "never-reported"


_HEALTHY = enums.HEALTH.to_wire[Health.HEALTHY]
_UNDER_A_SWITCH = "Many ports failed together ({}). Check their switch, and do not drain this node."
_WHY_UNKNOWN = {
    Contact.UNCONFIRMED: "waiting for the agent's heartbeat",
    Contact.SILENT: "the agent has stopped reporting",
    Contact.LOST: "the agent's connection was lost",
    Contact.STOPPED: "the agent was stopped",
    Contact.NEVER: "the agent has never reported",
}


class DeviceSummary(NamedTuple):
    """What every status says about a device. The fields after `rail` are readings."""

    id: str
    kind: Kind | None
    health: Health
    note: str
    rail: int | None = None
    temperature_c: float | None = None
    utilisation_percent: float | None = None
    tx_bytes_per_s: float | None = None
    rx_bytes_per_s: float | None = None
    rate_gbit_per_s: float | None = None
    recent_errors: float | None = None
    clock_mhz: float | None = None
    power_w: float | None = None
    power_limit_w: float | None = None
    memory_used_bytes: float | None = None
    memory_total_bytes: float | None = None

    @property
    def has_readings(self) -> bool:
        return any(getattr(self, name) is not None for name in SUMMARY_READINGS)


class Traffic(NamedTuple):
    tx_bytes_per_s: float | None = None
    rx_bytes_per_s: float | None = None
    recent_errors: float | None = None


class CollectorGap(NamedTuple):
    """A collector that found no hardware, or could not read it."""

    source: str
    state: SourceState
    detail: str


class Watched(NamedTuple):
    """A file server, site check, service or module, with its latest result."""

    kind: str
    name: str
    state: str
    # A file server's mount points.
    points: list[str]


SUMMARY_READINGS = DeviceSummary._fields[5:]


# Not frozen, which would triple the cost of making one for each message.
@dataclass
class Node:
    """A node's last status, with what the monitor adds. Everything else is derived when first asked for."""

    name: str
    contact: Contact = Contact.NEVER
    status: pb.Status = field(default_factory=pb.Status)
    own_faults: tuple[Fault, ...] = ()
    # The monitor's faults about this node.
    monitor_faults: tuple[Fault, ...] = ()
    # When its last fresh status came, on the receiver's monotonic clock.
    reported_s: float | None = None
    # Two agents are reporting under its name.
    has_duplicate: bool = False
    annotations: Annotations = field(default_factory=Annotations)
    # The receiver is not connected to the broker, so `contact` is no news of the agent.
    no_broker: bool = False
    # It is not reporting, and the maintenance in its last status has run out.
    is_overdue: bool = False

    @property
    def live(self) -> bool:
        return self.contact is Contact.LIVE

    @property
    def is_notable(self) -> bool:
        """False for a node that is healthy and has nothing else to show. It is asked for every message."""
        return bool(
            self.contact is not Contact.LIVE
            or self.status.health != _HEALTHY
            or self.own_faults
            or self.monitor_faults
            or self.has_duplicate
            or self.annotations.out
            or self.status.HasField("maintenance")
        )

    @property
    def is_broken(self) -> bool:
        """It is unhealthy, or it needs a drain though its health is unknown."""
        return self.drain or self.health is Health.UNHEALTHY

    @property
    def needs_attention(self) -> bool:
        return self.health is not Health.HEALTHY or bool(self.annotations.out)

    @property
    def monitor_warning(self) -> Fault | None:
        """The monitor's worst warning, such as a misplaced cable, if nothing else calls for attention."""
        if self.needs_attention:
            return None
        warnings = (fault for fault in self.monitor_faults if fault.severity is Severity.WARNING)
        return next(iter(worst_first(warnings)), None)

    @property
    def has_ended(self) -> bool:
        return self.contact in (Contact.LOST, Contact.STOPPED)

    @cached_property
    def faults(self) -> list[Fault]:
        """Its own faults and the monitor's, worst first."""
        acks = self.annotations.acks
        by_id = {
            fault.id: replace(fault, ack=acks[fault.id]) if fault.id in acks else fault
            for fault in self.own_faults
        }
        for fault in self.monitor_faults:
            # The monitor repeats an absent node's faults. Once the node is back, only a repair is still due.
            is_repeated = fault.drains and fault.code not in CODES
            is_over = (is_repeated and fault.clearing is not Clearing.OPERATOR) or self._disproves(fault)
            is_outdated = self.live and is_over
            already_drains = fault.id in by_id and by_id[fault.id].drains
            if not is_outdated and not already_drains:
                by_id[fault.id] = fault
        for identity in by_id.keys() & self.annotations.switch_of.keys():
            step = _UNDER_A_SWITCH.format(self.annotations.switch_of[identity])
            by_id[identity] = replace(by_id[identity], never_drains=True, next_step=step)
        for identity, fault in by_id.items():
            if fault.sharing and fault.sharing.name in self.annotations.shared_causes:
                by_id[identity] = as_symptom(fault)
        # A shared cause's symptom must not hide the fault for which the node is drained.
        return sorted(worst_first(by_id.values()), key=lambda fault: not fault.drains)

    def _disproves(self, fault: Fault) -> bool:
        """Whether a fresh status shows that the monitor's fault has ended. A dead monitor clears none."""
        if fault.code == LONE_MOUNT.code:
            return not any(own.sharing and own.sharing.name == fault.device for own in self.own_faults)
        return fault.code == NODE_LOST.code

    @cached_property
    def health(self) -> Health:
        if not self.live:
            return Health.UNKNOWN
        if not self.is_notable:
            return Health.HEALTHY
        if self.drain:
            return Health.UNHEALTHY
        # The monitor's faults outlive their causes if the monitor is down, so only the node's own count here.
        reported = enums.HEALTH.from_wire[self.status.health]
        return worst((reported, health_of(self.own_faults, self.name_is_shared)))

    @property
    def name_is_shared(self) -> bool:
        """A short command may get a status from only one of two agents, so the monitor's fault counts too."""
        return self.has_duplicate or any(fault.code == DUPLICATE_NAME.code for fault in self.monitor_faults)

    @cached_property
    def drain(self) -> bool:
        """Whether the node should be drained. A node that stops reporting keeps its last faults."""
        return any(fault.drains for fault in self.faults)

    @cached_property
    def devices(self) -> list[DeviceSummary]:
        """Decoded on demand, since most nodes' devices are never looked at."""
        return [read_device(device, self.live) for device in self.status.devices]

    @cached_property
    def accelerators_and_rails(self) -> tuple[int, int]:
        """How many of each its last status lists."""
        devices = self.status.devices
        accelerators = sum(each.kind in ACCELERATOR_KINDS for each in devices)
        return accelerators, sum(each.HasField("rail") for each in devices)

    @cached_property
    def traffic(self) -> Traffic:
        if not self.live:
            return Traffic()
        return Traffic(*(number(self.status.traffic, name) for name in Traffic._fields))

    @cached_property
    def jobs(self) -> list[str]:
        """The jobs that are running now, as text."""
        return list(map(str, self.known_jobs if self.live else self.annotations.jobs))

    @property
    def has_pods_to_end(self) -> bool:
        """It is out of service, and still has pods. Waiting may not do, since a server's pods never end."""
        return self.annotations.stays_out and self.annotations.scheduler == KUBERNETES and bool(self.jobs)

    @cached_property
    def accelerators_by_pod(self) -> dict[str, list[str] | None]:
        """None for a pod whose accelerators are not all known. Cached, since each job on the node asks."""
        return {pod.id: None if pod.has_unmapped else pod.accelerators[:] for pod in self.status.pods}

    @property
    def known_jobs(self) -> tuple[ScheduledJob, ...]:
        """The scheduler's jobs on the node, or else those that the node last reported."""
        if self.annotations.scheduler_state and self.status.pods:
            # A pod that the monitor has not listed yet must not pass for a job beside its own.
            return self.annotations.jobs
        return self.annotations.jobs or tuple(ScheduledJob(clean(job, 100)) for job in self.status.jobs)

    @property
    def current_jobs(self) -> tuple[ScheduledJob, ...]:
        """As `known_jobs`, but the scheduler knows better than a node that has stopped reporting."""
        if not self.live and self.annotations.scheduler_state:
            return self.annotations.jobs
        return self.known_jobs

    @cached_property
    def hottest_c(self) -> float | None:
        return max(self._of_accelerators("temperature_c"), default=None)

    @cached_property
    def utilisation_percent(self) -> float | None:
        known = self._of_accelerators("utilisation_percent")
        return sum(known) / len(known) if known else None

    def utilization_percent_of(self, labels: Iterable[str]) -> float | None:
        """The mean of those of these accelerators that report it."""
        known = [percent for percent in map(self._utilization_by_label.get, labels) if percent is not None]
        return sum(known) / len(known) if known else None

    @cached_property
    def _utilization_by_label(self) -> dict[str, float | None]:
        devices = self.status.devices if self.live else ()
        return {d.id: number(d, "utilisation_percent") for d in devices if d.kind in ACCELERATOR_KINDS}

    @cached_property
    def power_w(self) -> float | None:
        """The sum over the accelerators that report it. The rest of the node is not measured."""
        known = self._of_accelerators("power_w")
        return sum(known) if known else None

    @cached_property
    def sent_percent(self) -> float | None:
        """What its busiest port sends, as a share of that port's link rate."""
        if not self.live:
            return None
        rates = [(number(d, "tx_bytes_per_s"), number(d, "rate_gbit_per_s")) for d in self.status.devices]
        # 8 bits a byte, times 100 percent, over 1e9 bits a gigabit.
        shares = (8e-7 * sent / rate for sent, rate in rates if sent is not None and rate)
        return max(shares, default=None)

    def _of_accelerators(self, reading: str) -> list[float]:
        """Straight from the message, since the map asks this of every node."""
        if not self.live:
            return []
        values = (number(d, reading) for d in self.status.devices if d.kind in ACCELERATOR_KINDS)
        return [value for value in values if value is not None]

    @property
    def gaps(self) -> list[CollectorGap]:
        states = enums.SOURCE_STATE.from_wire
        return [
            CollectorGap(
                clean(source.name, 32), states.get(source.state, SourceState.FAILED), clean(source.detail)
            )
            for source in self.status.sources
        ]

    @property
    def watched(self) -> list[Watched]:
        """Empty unless the node is live and at work, since an old result would read as a current one."""
        if not self.live or self.status.HasField("maintenance"):
            return []
        return [
            Watched(clean(each.kind, 32), clean(each.name), clean(each.state, 32), [*map(clean, each.points)])
            for each in self.status.dependencies
            if each.kind
        ]

    @property
    def maintenance(self) -> Notice | None:
        """As last reported. A node that is down cannot say that its time is up, so check the time too."""
        return read_notice(self.status.maintenance)

    @property
    def is_in_maintenance(self) -> bool:
        """A node that is down cannot say that its maintenance has run out. The monitor or the clock does."""
        if self.is_overdue or not self.status.HasField("maintenance"):
            return False
        return self.live or all(fault.code != NODE_LOST.code for fault in self.monitor_faults)

    @property
    def notices(self) -> list[str]:
        return [clean(notice) for notice in self.status.notices]

    @property
    def unread_sources(self) -> list[CollectorGap]:
        return [gap for gap in self.gaps if gap.state is not SourceState.ABSENT]

    @property
    def reason(self) -> str:
        """In a line, why the node is not healthy."""
        if self.health is not Health.UNKNOWN:
            causes = [fault for fault in self.faults if fault.drains] or self.own_faults
            return describe(causes[0]) if causes else ""
        if self.no_broker:
            return "no connection to the broker"
        if not self.live:
            return _WHY_UNKNOWN[self.contact]
        if self.name_is_shared:
            return "two agents report under this name"
        reasons = [f"{gap.source}: {gap.detail}" for gap in self.unread_sources]
        reasons += [
            f"{device.id}: {device.note}" for device in self.devices if device.health is Health.UNKNOWN
        ]
        reasons += map(describe, self.own_faults)
        return reasons[0] if reasons else "the agent gave no reason"


def describe(fault: Fault) -> str:
    return f"{fault.device}: {fault.summary}" if fault.device else fault.summary


def read_device(device: pb.DeviceBrief, live: bool) -> DeviceSummary:
    identity = clean(device.id, 64)
    kind = enums.KIND.from_wire.get(device.kind)
    rail = device.rail if device.HasField("rail") else None
    if not live:
        return DeviceSummary(identity, kind, Health.UNKNOWN, "", rail)
    health = enums.HEALTH.from_wire.get(device.health, Health.UNKNOWN)
    readings = (number(device, name) for name in SUMMARY_READINGS)
    return DeviceSummary(identity, kind, health, clean(device.note), rail, *readings)


def read_faults(status: pb.Status, node: str, fabric: Fabric | None = None) -> tuple[Fault, ...]:
    """Worst first. It also checks the status, so that no property of a Node raises Malformed later."""
    if status.health not in enums.HEALTH.from_wire:
        raise Malformed("a status has no known health")
    if status.HasField("maintenance"):
        read_notice(status.maintenance)
    if not status.faults:
        return ()
    faults = worst_first(read_fault(fault, node, status.simulated) for fault in status.faults)
    return tuple(
        replace(f, cabling=f.cabling.traced(node, fabric)) if f.cabling and fabric else f for f in faults
    )
