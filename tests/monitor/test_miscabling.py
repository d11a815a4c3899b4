"""The monitor's warning of a misplaced cable."""

import asyncio
from dataclasses import replace
from types import SimpleNamespace

from railwatch.faults.ledger import Ledger
from railwatch.faults.model import Severity
from railwatch.links.neighbors import links_of
from railwatch.topology import cabling
from railwatch.topology.fabric import Fabric
from railwatch.v1 import node_pb2 as pb
from railwatch_monitor.miscabling import Miscabling
from tests.core.test_cabling import TREE
from tests.core.test_fabric_graph import read, two_tiers


class Rig:
    def __init__(self):
        self.slurm = read(TREE)
        self.fleet = SimpleNamespace(nodes=set(self.slurm.nodes), node=lambda _: SimpleNamespace(live=True))
        self.ledger = Ledger()
        self.ports = dict.fromkeys(self.slurm.nodes, ())
        self.retired = set()
        self.watch = Miscabling(
            self.fleet, self.ledger, lambda: dict(self.ports), lambda: self.retired, False
        )

    def faults(self, fabric):
        self.fleet.topology = replace(self.slurm, fabric=fabric)
        asyncio.run(self.watch.compare())
        return [entry.fault for entry in self.ledger.entries.values()]


RIGHT = two_tiers().topology().fabric
WRONG = two_tiers().move("n101 mlx5_1", "leaf2-1").topology().fabric


def test_it_warns_until_the_cable_is_seen_in_its_place():
    rig = Rig()
    (fault,) = rig.faults(WRONG)
    assert (fault.node, fault.device, fault.code) == ("n101", "mlx5_1", "miscabled")
    assert (fault.severity, fault.drains) == (Severity.WARNING, False)
    assert fault.evidence == (
        "n101/mlx5_1 port 1 is cabled to leaf2-1 port 13, but that switch serves the nodes of rack2, "
        "and n101 is in rack1: it belongs on leaf1-1",
    )
    assert rig.faults(Fabric()) == [fault]
    del rig.ports["n101"]
    assert rig.faults(RIGHT) == [fault]
    rig.ports["n101"] = ()
    assert rig.faults(RIGHT) == []


def test_a_retired_node_gets_no_warning():
    rig = Rig()
    rig.retired.add("n101")
    assert rig.faults(WRONG) == []


def test_an_inventory_finds_an_adapter_that_has_only_factory_text(monkeypatch):
    bare = "MT4129 ConnectX7 Mellanox Technologies"
    fabric = two_tiers().move("n101 mlx5_1", None).join(bare, "leaf2-1").topology().fabric
    guid = next(cable.near.guid for cable in fabric.cables if not cable.is_trunk and not cable.near.host)
    rig = Rig()
    assert rig.faults(fabric) == []
    device = {"id": "ib1", "kind": pb.DEVICE_KIND_RDMA, "rail": 1, "info": {"guid": f"{guid:x}"}}
    rig.ports["n101"] = links_of("n101", pb.Inventory(devices=[device])).rdma_ports
    assert [(fault.node, fault.device) for fault in rig.faults(fabric)] == [("n101", "ib1")]
    # Nothing has changed, so nothing is compared.
    monkeypatch.delattr(cabling, "miscabled")
    assert len(rig.faults(fabric)) == 1
