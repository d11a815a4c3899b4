"""The *-1.sql files are dumps of what the agent of 0.1.0 stored, on the stand-in NVML and DCMI libraries.

Their outboxes are left out, and the operator's host is renamed. They are never edited.
"""

import contextlib
import json

import pytest

from railwatch.faults.holds import Windows
from railwatch.faults.ledger import Ledger
from railwatch.faults.past import PastFaults
from railwatch.node.expected_devices import ExpectedDevices, StoredDevices
from railwatch.node.job_registry import JobRegistry, StoredJobs
from railwatch.node.settings import NodeSettings
from railwatch.node.view import Moment
from railwatch.node.watch import NodeWatch
from railwatch.readings import Sample
from railwatch.runtime.store import Store, encode
from tests.agent.test_state import started
from tests.support.nodes import gpu, npu, port
from tests.support.released import lost_keys, restore, stored

# Just after the files were dumped.
DUMPED_UNIX_S = 1_798_880_795
HEALTHY_GPU = {
    "remap_pending": 0,
    "remap_failed": 0,
    "sram_threshold_exceeded": 0,
    "clock_reasons": 0,
    "fabric_state": 3,
    "fabric_status": 0,
    "nvlinks_up": 18,
    "nvlinks": 18,
    "pcie_width": 16,
}


class Upgraded:
    """A node's watch on a released state file."""

    def __init__(self, dump, name, folder):
        with contextlib.closing(Store(restore(dump, folder / "agent.db"))) as store:
            self.ledger = Ledger(store.entries(), store.fact("history", PastFaults()))
            self.watch = NodeWatch(
                NodeSettings(name, ("nvidia", "ascend", "rdma"), 5.0, lambda pci: None),
                self.ledger,
                ExpectedDevices(store.fact("devices", StoredDevices()), "boot-1"),
                JobRegistry(store.fact("jobs", StoredJobs()), Windows()),
            )
        self._passed_s = 0

    def events(self, seconds, **devices_by_source):
        for _ in range(seconds):
            self._passed_s += 1
            now = Moment(DUMPED_UNIX_S + self._passed_s, 10_000 + self._passed_s)
            for source, devices in devices_by_source.items():
                self.watch.sample(source, Sample(devices=devices), now)
            self.watch.tick(now)
        return {
            (each.change, each.fault.device, each.fault.code) for each in self.ledger.take_changes().events
        }


@pytest.mark.parametrize("dump", ["agent/gpu-node-1.sql", "agent/npu-node-1.sql"])
def test_no_stored_value_is_lost_when_it_is_written_again(dump, tmp_path):
    path = restore(dump, tmp_path / "agent.db")
    with contextlib.closing(Store(path)) as store:
        entries = json.loads(encode(store.entries()))
        assert lost_keys(stored(path, "SELECT entry FROM faults"), entries) == []
        for name, empty in {
            "devices": StoredDevices(),
            "history": PastFaults(),
            "jobs": StoredJobs(),
        }.items():
            (old,) = stored(path, f"SELECT value FROM facts WHERE name = '{name}'")
            assert lost_keys(old, json.loads(encode(store.fact(name, empty))), name) == []


async def test_the_agent_finds_its_jobs_acks_devices_and_maintenance(root, tmp_path):
    async with started(root, restore("agent/gpu-node-1.sql", tmp_path / "gpu.db")) as sampler:
        acks = sampler.outbox.ledger.history.acked.values()
        assert {fault.code for fault in acks} == {"xid-48", "port-down"}
        assert sampler.watch.jobs.running() == ["88"]
        assert len(sampler.watch.expected.devices("nvidia")) == 8
    async with started(root, restore("agent/maintenance-1.sql", tmp_path / "repaired.db")) as sampler:
        assert (sampler.watch.maintenance.by, sampler.watch.maintenance.note) == ("root@head1", "fan")


def test_faults_of_gpus_and_ports_are_not_raised_again_and_still_clear(tmp_path):
    node = Upgraded("agent/gpu-node-1.sql", "g1", tmp_path)
    gpus = [gpu(index, **HEALTHY_GPU) for index in range(8)]
    ports = [port(index, rate_gbit_per_s=400) for index in (0, 1, 2, 3, 5)]

    faulty = {
        1: {"remap_pending": 1},
        2: {"nvlinks_up": 16},
        3: {"pcie_width": 8},
        4: {"remap_failed": 1, "sram_threshold_exceeded": 1},
        5: {"clock_reasons": 0x88, "fabric_status": 5},
        6: {"recovery_action": 1},
    }
    bad_gpus = [gpu(index, **HEALTHY_GPU | faulty.get(index, {})) for index in range(8)]
    bad_ports = [port(0, "down", "polling"), port(1, rate_gbit_per_s=200), *ports[2:]]
    # The file was written with longer windows than the default, so the hold has run out.
    assert node.events(20, nvidia=bad_gpus, rdma=bad_ports) == {("changed", "gpu7", "xid-94")}

    assert node.events(120, nvidia=gpus, rdma=ports) == {
        ("cleared", "gpu1", "xid-48"),
        ("cleared", "gpu2", "nvlink-down"),
        ("cleared", "gpu3", "pcie-width"),
        ("cleared", "gpu4", "remap-failed"),
        ("cleared", "gpu4", "sram-errors"),
        ("cleared", "gpu5", "fabric-not-ready"),
        ("cleared", "gpu5", "gpu-slowdown"),
        ("cleared", "gpu6", "xid-95"),
        ("cleared", "mlx5_0", "port-down"),
        ("cleared", "mlx5_1", "port-slow"),
    }


def test_faults_of_npus_are_not_raised_again_and_still_clear(tmp_path):
    node = Upgraded("agent/npu-node-1.sql", "n1", tmp_path)
    npus = [npu(index=index) for index in range(8)]
    bad = list(npus)
    bad[1] = npu("80E18402", index=1)
    bad[3] = npu("80E01801", index=3)
    bad[6] = npu("12345678", index=6, health=3)
    # The file was written with longer windows than the default, so the hold has run out.
    assert node.events(20, ascend=bad) == {("changed", "npu3", "ascend-80E01801")}
    assert node.events(120, ascend=npus) == {
        ("cleared", "npu1", "ascend-80E18402"),
        ("cleared", "npu3", "ascend-80E01801"),
        ("cleared", "npu6", "ascend-12345678"),
    }
