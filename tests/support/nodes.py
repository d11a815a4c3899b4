"""A node's watch and a fleet, driven by hand with no I/O."""

import copy

import msgspec

from railwatch.config import FaultsConfig
from railwatch.faults.holds import Windows
from railwatch.faults.ledger import Entry, Ledger
from railwatch.faults.overrides import RuleOverrides
from railwatch.faults.past import PastFaults
from railwatch.node import messages
from railwatch.node.expected_devices import ExpectedDevices, StoredDevices
from railwatch.node.job_registry import JobRegistry, StoredJobs
from railwatch.node.settings import NodeSettings
from railwatch.node.view import Moment
from railwatch.node.watch import NodeWatch
from railwatch.readings import Code, Device, Kind, Sample, SourceState
from railwatch.wire.presence import Presence, PresenceState
from railwatch.wire.topics import Topics

TOPICS = Topics("default")
EPOCH_S = 1_800_000_000.0


def gpu(index, **values):
    pci = f"0000:{0x18 + 0x10 * index:02x}:00.0"
    readings = {"recovery_action": 0, "processes": 0, "temperature_c": 40 + index, "utilisation_percent": 50}
    return Device(pci, f"gpu{index}", Kind.GPU, pci, {"model": "H100"}, readings | values)


def port(index, state="active", physical="linkup", board="compute", **values):
    pci, info = f"0000:{0x19 + 0x10 * index:02x}:00.0", {"board_id": board, "link_layer": "InfiniBand"}
    return Device(
        f"{pci}/port1", f"mlx5_{index}", Kind.RDMA, pci, info, values, state=state, physical_state=physical
    )


def npu(*codes, index=0, health=None, **values):
    """A code is its digits, or its digits and a Code."""
    pci = f"0000:{0xC1 + index:02x}:00.0"
    listed = dict(code if isinstance(code, tuple) else (code, Code("text")) for code in codes)
    values = {"vendor_health": 2 * bool(codes) if health is None else health} | values
    return Device(f"{pci}/chip0", f"npu{index}", Kind.NPU, pci, values=values, codes=listed)


def site_rules(rules):
    return RuleOverrides(FaultsConfig(rules=rules).overrides)


class Watched:
    def __init__(self, sources=("nvidia",), before=None, boot_id="boot-1", name="node1", **setting):
        """`before` is an earlier agent on the same node, whose stored state this one reads."""
        self.now_s, self.boot_id = before.now_s if before else 1000.0, boot_id
        self.bus = None
        rebooted = before and before.boot_id != boot_id
        entries, history, remembered, registered = [], PastFaults(), StoredDevices(), StoredJobs()
        if before:
            kept = before.ledger, before.watch.expected.remembered, before.watch.jobs.registered
            stored = msgspec.json.encode((list(kept[0].entries.values()), kept[0].history, *kept[1:]))
            shape = tuple[list[Entry], PastFaults, StoredDevices, StoredJobs]
            entries, history, remembered, registered = msgspec.json.decode(stored, type=shape)
        self.ledger = Ledger(entries, history)
        on_bus = lambda pci: None if self.bus is None else pci in self.bus  # noqa: E731
        self.watch = NodeWatch(
            NodeSettings(name, sources, 5.0, on_bus, **setting),
            self.ledger,
            ExpectedDevices(remembered, boot_id),
            JobRegistry(StoredJobs() if rebooted else registered, Windows()),
        )
        if rebooted:
            self.watch.rebooted(self.now)
        self.watch.log_state(SourceState.OK)
        self._source = sources[0]

    @property
    def now(self):
        return Moment(EPOCH_S + self.now_s, self.now_s)

    @property
    def view(self):
        return self.watch.view(self.now)

    @property
    def codes(self):
        return [(fault.code, fault.device, fault.severity) for fault in self.view.faults]

    def device(self, label):
        return next(each for each in self.view.devices if each.device.label == label)

    def sample(self, *devices, times=1, source=None, **fields):
        for _ in range(times):
            self.now_s += 1
            self.watch.sample(
                source or self._source, Sample(devices=copy.deepcopy([*devices]), **fields), self.now
            )
            self.watch.tick(self.now)
        return self

    def wait(self, seconds):
        self.now_s += seconds
        self.watch.tick(self.now)
        return self

    def clear(self, forget=False):
        assert self.watch.clear(self.view.faults[0].id, "me", self.now, forget)
        return self

    @property
    def fault(self):
        (fault,) = self.view.faults
        return fault

    def log(self, *lines, age_s=0.0):
        for line in lines:
            self.watch.log_line(line, self.now, age_s)
        return self

    def events(self):
        return [(event.change, event.fault.code) for event in self.ledger.take_changes().events]

    def status(self, connection="c1", sequence=1, simulated=False):
        status = messages.status(self.view, simulated)
        status.connection_id, status.sequence = connection, sequence
        return status


def healthy():
    return Watched().sample(gpu(0))


def say(fleet, node, leaf, message, at_s=0.0, retained=False):
    if isinstance(message, tuple):
        message = Presence(PresenceState(message[0]), message[1]).encode()
    payload = message if isinstance(message, bytes) else message.SerializeToString()
    fleet.receive(TOPICS.node(node, leaf), payload, retained, at_s)
