"""Background pings that keep being lost become warnings."""

import pytest

from railwatch.faults.ledger import Ledger
from railwatch.fleet.node import Contact
from railwatch.incidents import ping_loss
from railwatch.topology.fabric import Cable, End, Fabric
from tests.support.incidents import down, live

NAMES = [f"n{number}" for number in range(40)]
FABRIC = Fabric(
    tuple(
        Cable(
            End(100 + k, 1, "mlx5_3", False, name),
            End(k // 8, k, f"leaf{k // 8}", True, port_name=f"swp{k}"),
            "",
        )
        for k, name in enumerate(NAMES)
    )
)


def ring(*bad):
    nodes = {name: live(name, devices=[{"id": "mlx5_3", "rail": 2}]) for name in NAMES}
    for name, peer in zip(NAMES, [*NAMES[1:], NAMES[0]], strict=True):
        pings = nodes[name].status.pings
        pings.generation = 1
        lost = 6 if name in bad or peer in bad else 0
        pings.paths.add(port="rail 2", peer=peer, peer_generation=1, sent=60, lost=lost)
    return nodes


class Watch:
    def __init__(self, fabric=FABRIC, entries=()):
        self.ledger, self.fabric, self.now_s = Ledger(entries), fabric, 0
        self.loss = ping_loss.PingLoss(self.ledger)

    def after(self, seconds, nodes):
        for _ in range(seconds // 10):
            self.now_s += 10
            self.loss.evaluate(nodes, self.fabric, self.now_s, self.now_s, False)
        return [(fault.node, fault.device, fault.code) for fault in self.ledger.faults]


def test_a_lossy_port_is_named_with_its_switch_outlives_a_restart_and_clears():
    watch = Watch()
    assert watch.after(100, ring("n9")) == [("n9", "mlx5_3", "ping-loss")]
    (fault,) = watch.ledger.faults
    assert fault.summary == "The port loses 10% of its background pings, on its cable to leaf1 port swp9"
    assert (fault.severity, fault.drains, fault.cabling.switch) == ("warning", False, "leaf1")
    watch = Watch(entries=watch.ledger.entries.values())
    watch.after(200, ring("n9"))
    assert watch.after(60, ring()) == [("n9", "mlx5_3", "ping-loss")]
    assert watch.ledger.take_changes().events == []
    assert watch.after(60, ring()) == []


def test_one_short_outage_raises_nothing():
    watch = Watch()
    assert watch.after(80, ring("n9")) == watch.after(10, ring()) == watch.after(80, ring("n9")) == []


@pytest.mark.parametrize("cause", ["lost", "rebooted", "port down", "maintenance"])
def test_losses_that_have_another_cause_raise_nothing(cause):
    away = ("n9", "n11", "n20")
    nodes = ring(*away)
    for name in away:
        if cause == "lost":
            nodes[name].contact = Contact.LOST
        elif cause == "rebooted":
            nodes[name].status.pings.generation = 2
            del nodes[name].status.pings.paths[:]
        elif cause == "port down":
            nodes[name].own_faults = down(name, device="mlx5_3")
        else:
            nodes[name].status.maintenance.by = "me"
    assert Watch().after(300, nodes) == []


@pytest.mark.parametrize(
    ("bad", "fabric", "subject"),
    [
        (NAMES[8:16], FABRIC, "leaf1"),
        (NAMES[8:16], Fabric(), "pings"),
        (NAMES, FABRIC, "pings"),
        (NAMES[::4], FABRIC, "pings"),
        (["n1", "n2"], FABRIC, "pings"),
    ],
)
def test_a_loss_that_many_ports_share_is_one_fault(bad, fabric, subject):
    assert Watch(fabric).after(100, ring(*bad)) == [("_fleet", subject, "ping-loss-shared")]


@pytest.mark.parametrize("is_lldp", [False, True])
def test_a_ring_that_joins_separate_fabrics_raises_nothing(is_lldp):
    nodes = ring()
    for name in NAMES[7::8]:
        nodes[name].status.pings.paths[0].lost = 60
    swept = Fabric(tuple(each._replace(far=each.far._replace(port_name="")) for each in FABRIC.cables))
    codes = [code for _, _, code in Watch(FABRIC if is_lldp else swept).after(100, nodes)]
    assert codes == (["ping-loss-shared"] if is_lldp else [])
