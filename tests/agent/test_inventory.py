"""What the inventory says of PCIe capacity, MIG and NVLink domains, and what follows from MIG."""

import asyncio

import pytest
from msgspec.structs import replace

from railwatch.checks import collective
from railwatch.config import Config
from railwatch.errors import RailwatchError
from railwatch.leader import probes
from railwatch.node import messages
from railwatch.topology.graph import Topology
from railwatch.v1 import probe_pb2
from railwatch_agent.collectors import pci, rdma
from railwatch_agent.probes import idle
from railwatch_agent.simulation.devices import Bus, Ports
from railwatch_agent.simulation.fabric import SimulatedFabric
from railwatch_tui.commands import probe
from tests.support.nodes import Watched, gpu

ROOT_PORT, SWITCH_UP, SWITCH_DOWN, CARD = "0000:15:01.0", "0000:16:00.0", "0000:17:00.0", "0000:18:00.0"
PATH = [ROOT_PORT, SWITCH_UP, SWITCH_DOWN]


def set_link(root, address, best=(32, 16), now=None):
    for prefix, (speed, width) in (("max", best), ("current", now or best)):
        root.pci(
            address, **{f"{prefix}_link_speed": f"{speed} GT/s PCIe", f"{prefix}_link_width": str(width)}
        )


@pytest.fixture
def card(root):
    for depth, bridge in enumerate(PATH):
        root.add_pci(bridge, "0x1000", "0x060400", under=PATH[:depth])
    root.add_port("mlx5_0", pci=CARD, under=PATH)
    for address in (*PATH, CARD):
        set_link(root, address)
    return root


def view_of(root):
    node = Watched(["rdma", "pci"]).sample(*rdma.Collector(root.path).sample().devices)
    return node.sample(source="pci", functions=pci.Collector(root.path, 0).sample().functions).view


def capacities(view):
    devices = messages.inventory(view, False).devices
    return [round(each.pcie_gbit_per_s) if each.HasField("pcie_gbit_per_s") else None for each in devices]


@pytest.mark.parametrize(
    ("host", "expected"), [((32, 16), 504), ((16, 16), 252), ((32, 8), 252), ((5, 4), 16)]
)
def test_pcie_capacity_is_that_of_the_narrowest_hop(card, host, expected):
    set_link(card, ROOT_PORT, host)
    set_link(card, SWITCH_UP, now=host)
    assert capacities(view_of(card)) == [expected]


def test_pcie_6_has_no_line_code(card):
    for address in (*PATH, CARD):
        set_link(card, address, (64, 16))
    assert capacities(view_of(card)) == [1024]


def test_a_link_that_has_trained_low_keeps_its_capacity_and_is_not_published_again(card):
    before = view_of(card)
    set_link(card, CARD, now=(2.5, 4))
    assert capacities(view_of(card)) == [504]
    assert messages.inventory_key(view_of(card)) == messages.inventory_key(before)
    set_link(card, CARD, (16, 16))
    assert messages.inventory_key(view_of(card)) != messages.inventory_key(before)


@pytest.mark.parametrize(
    ("address", "files"),
    [
        (ROOT_PORT, {"vendor": "0x1b36"}),
        (ROOT_PORT, {"max_link_speed": "Unknown"}),
        (SWITCH_DOWN, {"max_link_width": "1"}),
        (SWITCH_DOWN, {"max_link_speed": "2.5 GT/s PCIe"}),
    ],
    ids=["a hypervisor's port", "no speed", "wider than its port", "faster than its port"],
)
def test_a_path_with_a_hop_that_cannot_be_believed_has_no_capacity(card, address, files):
    card.pci(address, **files)
    assert capacities(view_of(card)) == [None]


def test_ports_that_share_a_link_each_report_all_of_it(card):
    card.add_port("mlx5_1", pci="0000:18:00.1", under=PATH)
    set_link(card, "0000:18:00.1")
    assert capacities(view_of(card)) == [504, 504]


async def test_simulated_rails_have_pcie_5():
    ports = await Ports(SimulatedFabric(Topology(), 1, frozenset()), "node1").sample()
    node = Watched(["rdma", "pci"]).sample(*ports.devices)
    node.sample(source="pci", functions=(await Bus().sample()).functions)
    assert (capacities(node.view), node.codes) == ([504] * 8, [])


def test_mig_and_the_nvlink_domain_are_published_when_they_change():
    gpus = (gpu(0), gpu(0, mig_enabled=1), replace(gpu(0), nvlink_domain="rack.1"))
    plain, *changed = (Watched().sample(each).view for each in gpus)
    assert all(messages.inventory_key(view) != messages.inventory_key(plain) for view in changed)
    identities = [messages.inventory(view, False).devices[0] for view in (plain, *changed)]
    assert [(each.mig, each.nvlink_domain) for each in identities] == [
        (False, ""),
        (True, ""),
        (False, "rack.1"),
    ]


def inventory_with_mig(*modes):
    gpus = (gpu(index, mig_enabled=mode) for index, mode in enumerate(modes))
    return messages.inventory(Watched().sample(*gpus).view, False)


async def test_a_collective_probe_names_the_gpus_that_mig_keeps_out(monkeypatch, capsys):
    inventories = {"a": inventory_with_mig(0, 1), "b": inventory_with_mig(0, 0)}

    async def fetch_inventories(config, names):
        return inventories

    async def conclude(run, leading, *rest):
        leading.close()

    monkeypatch.setattr(probes, "fetch_inventories", fetch_inventories)
    assert collective.devices_for(inventories["a"], probe_pb2.BACKEND_NCCL) == ["gpu0"]
    run = await probes.plan_all_reduce(Config(), ["a", "b"], None, 1024, 1)
    assert run.title == "all-reduce a,b (GPUs in MIG mode are not tested: a/gpu1)"
    monkeypatch.setattr(probe.leading, "conclude", conclude)
    await asyncio.to_thread(probe.collective, Config(), "a,b", None, "1KiB", 1, False)
    assert capsys.readouterr().err == "railwatch: GPUs in MIG mode are not tested: a/gpu1\n"
    inventories["a"] = inventory_with_mig(1, 1)
    with pytest.raises(RailwatchError, match="every GPU of a is in MIG mode"):
        await probes.plan_all_reduce(Config(), ["a", "b"], None, 1024, 1)
    run = await probes.plan_all_reduce(Config(), ["a", "b"], probe_pb2.BACKEND_GLOO, 1024, 1)
    assert run.title == "all-reduce a,b"


@pytest.mark.parametrize("mig", [0, 1])
def test_a_gpu_whose_processes_are_hidden_says_why(mig):
    hidden = replace(gpu(0), values={"mig_enabled": mig}, failed={"processes": "Insufficient Permissions"})
    why = idle.why_unknown(Watched().sample(hidden).view)
    assert "its processes cannot be read (Insufficient Permissions)" in why
    assert ("MIG mode" in why, "nvidia-modprobe -f" in why) == (mig, mig)
