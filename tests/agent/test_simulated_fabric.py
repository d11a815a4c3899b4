"""The demo's fabric, as the monitor's readers see it in the stand-in tools' output."""

import os
import time
from collections import Counter
from pathlib import Path

import pytest

from railwatch.config import DemoFabric
from railwatch.errors import RailwatchError
from railwatch.topology.formats import detect, ibnetdiscover
from railwatch_agent.simulation.diags import Diags
from railwatch_agent.simulation.fabric import PORT_BYTES_PER_S, SimulatedFabric
from railwatch_agent.simulation.injections import parse_injection
from railwatch_agent.simulation.switches import Switches
from railwatch_agent.simulation.wiring import Port, wire
from railwatch_tui.commands.demo import stand_in_environment, topology_yaml

UPLINK = "leaf1-r2:33 to spine1:5"
ACROSS = [("node1", 2), ("node17", 2)]


def simulated(*faults, nodes=32, kind="rails", busy=False):
    topology = detect.load(Path("topology.yaml"), lambda _: topology_yaml(nodes))
    wiring = wire(topology, DemoFabric(kind))
    fabric = SimulatedFabric(topology, 0, frozenset(topology.nodes if busy else ()), wiring)
    fabric.injected.update(parse_injection(fault, topology, wiring) for fault in faults)
    return fabric


def discovered(fabric):
    text = Diags(fabric, Path()).output(["ibnetdiscover"], time.monotonic())
    return ibnetdiscover.read_fabric(text, Path("ibnetdiscover"))


def rates(fabric):
    return {link.name: link.rate for link in discovered(fabric).links}


def after_ten_seconds(fabric):
    switches = Switches(fabric, 0)
    switches.advance(10)
    return switches


@pytest.mark.parametrize(
    ("kind", "nodes", "leaves", "spines"),
    [
        ("rails", 1, 8, 4),
        ("rails", 64, 32, 4),
        ("rails", 144, 72, 4),
        ("rails", 2000, 128, 8),
        ("tree", 300, 16, 1),
    ],
)
def test_each_cable_has_its_own_port_on_a_switch_of_a_real_size(kind, nodes, leaves, spines):
    fabric = simulated(nodes=nodes, kind=kind)
    found = discovered(fabric)
    assert Counter(found.tiers.values()) == {0: leaves, 1: spines}
    assert len(found.links) == 8 * min(nodes, 256) + 8 * leaves
    ends = [(end.name, end.port) for link in found.links for end in link[:2] if end.is_switch]
    assert len(set(ends)) == len(ends)
    assert all(number <= fabric.wiring.sizes[switch] <= 144 for switch, number in ends)


@pytest.mark.parametrize(
    ("fault", "count", "one"),
    [
        ("link-down:leaf1-r2/33", 1, UPLINK),
        ("link-down:spine1/5", 1, UPLINK),
        ("port-down:node3/nic1", 1, "node3/nic1:1 to leaf1-r1:3"),
        ("lost:node3", 8, "node3/nic1:1 to leaf1-r1:3"),
        ("switch-down:leaf1-r2", 24, UPLINK),
        ("switch-down:spine1", 32, UPLINK),
    ],
)
def test_a_link_that_is_down_is_absent(fault, count, one):
    missing = rates(simulated()).keys() - rates(simulated(fault)).keys()
    assert (len(missing), one in missing) == (count, True)


def test_a_narrow_link_shows_in_its_rate():
    assert rates(simulated("link-narrow:leaf1-r2/33")) == rates(simulated()) | {UPLINK: "2xNDR"}


def test_nothing_crosses_a_dead_leaf_or_one_with_no_uplink():
    dead = simulated("switch-down:leaf1-r2")
    assert [rail for rail in range(8) if dead.port_is_down("node16", rail)] == [2]
    cut = simulated(*(f"link-down:leaf1-r2/{port}" for port in range(33, 41)))
    assert cut.is_cut(ACROSS) and not cut.is_cut([("node1", 2), ("node2", 2)])
    assert "leaf1-r2" not in discovered(cut).switch_guids


@pytest.mark.parametrize(("kind", "cable"), [("rails", "leaf1-r4:64"), ("tree", "leaf2:144")])
def test_a_miscabled_port_is_on_another_leaf(kind, cable):
    fabric = simulated(kind=kind)
    fabric.wiring.miscable(("node7", 3))
    assert rates(fabric).keys() - rates(simulated(kind=kind)).keys() == {f"node7/nic3:1 to {cable}"}


@pytest.mark.parametrize(
    ("fault", "counter", "ports"),
    [
        ("link-errors:leaf1-r2/33", "SymbolErrorCounter", {("leaf1-r2", 33)}),
        ("link-flap:leaf1-r2/33", "LinkDownedCounter", {("leaf1-r2", 33), ("spine1", 5)}),
        ("link-congested:leaf1-r2/33", "PortXmitWait", {("leaf1-r2", 33)}),
        ("noisy-nic:node3/nic1", "SymbolErrorCounter", {("leaf1-r1", 3)}),
    ],
)
def test_only_the_faulty_link_counts(fault, counter, ports):
    errors = after_ten_seconds(simulated(fault)).errors
    assert {port: list(counters) for port, counters in errors.items()} == {port: [counter] for port in ports}


def test_a_run_loads_only_the_uplinks_that_it_crosses_and_brings_out_their_errors():
    idle = after_ten_seconds(simulated("link-errors:leaf1-r2/33"))
    fabric = simulated("link-errors:leaf1-r2/33")
    fabric.carried[tuple(ACROSS)] += 8 * 10**11
    fabric.carried[("node1", 3), ("node2", 3)] += 10**11
    loaded = after_ten_seconds(fabric)
    more = {
        port for port, size in loaded.sent_bytes.items() if size > idle.sent_bytes[port] and port.number > 32
    }
    assert more == {("leaf1-r2", number) for number in range(33, 41)}
    bad = Port("leaf1-r2", 33)
    assert loaded.errors[bad]["SymbolErrorCounter"] > 2 * idle.errors[bad]["SymbolErrorCounter"]


@pytest.mark.parametrize(("kind", "uplink"), [("rails", Port("leaf1-r2", 34)), ("tree", Port("leaf1", 130))])
def test_a_job_loads_the_uplinks_only_if_it_spans_racks(kind, uplink):
    def load(*faults, nodes=32):
        fabric = simulated(*faults, nodes=nodes, kind=kind, busy=True)
        fabric.load = lambda _: 0.8
        return after_ten_seconds(fabric).sent_bytes[uplink] / PORT_BYTES_PER_S / 10

    assert (load(nodes=16), load()) == (0, pytest.approx(0.51, abs=0.01))
    assert load(f"link-down:{uplink.switch}/{uplink.number - 1}") == pytest.approx(load() * 8 / 7)


@pytest.mark.parametrize(
    ("kind", "fault", "speeds"),
    [
        *((kind, "slow-switch:leaf1", [0.4, 0.4, 0.4]) for kind in DemoFabric),
        *((kind, "slow-link:leaf1", [1, 0.4, 0.4]) for kind in DemoFabric),
        *((kind, "slow-switch:spine1", [1, 0.4, 0.4]) for kind in DemoFabric),
        ("rails", "slow-switch:leaf1-r2", [0.4, 0.4, 1]),
        ("rails", "slow-link:leaf1-r2", [1, 0.4, 1]),
        ("rails", "slow-switch:spine2", [1, 0.85, 0.85]),
        ("rails", "link-errors:leaf1-r2/33", [1, 0.95, 1]),
    ],
)
def test_a_slow_part_slows_only_what_crosses_it(kind, fault, speeds):
    fabric = simulated(fault, kind=kind)
    pairs = [("node1", 2), ("node2", 2)], ACROSS, [("node1", 3), ("node17", 3)]
    assert [fabric.rail_speed(pair) for pair in pairs] == pytest.approx(speeds)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("link-down:leaf1-r2", "write it as link-down:SWITCH/PORT"),
        ("link-down:leaf1/33", "the demo has no switch 'leaf1', only"),
        ("link-down:leaf1-r2/99", "are on ports 33 to 40"),
        ("link-flap:leaf1-r2/5", "port-down:node5/nic2"),
        ("switch-down:leaf17-r0", "the demo has no switch 'leaf17-r0'"),
        ("slow-link:spine2", "the demo has no leaf 'spine2'"),
        ("miscabled:node257/nic0", "only the first 256 nodes have cables"),
    ],
)
def test_a_wrong_target_is_explained(fault, words):
    with pytest.raises(RailwatchError, match=words):
        simulated(fault, nodes=300)


def test_a_tree_of_one_rack_has_no_wrong_leaf():
    with pytest.raises(RailwatchError, match="give more --nodes"):
        simulated(nodes=16, kind="tree").wiring.miscable(("node7", 3))


def test_the_monitors_path_has_only_the_stand_ins(tmp_path):
    (folder,) = stand_in_environment(tmp_path)["PATH"].split(os.pathsep)
    programs = {path.name for path in Path(folder).iterdir() if path.is_file() and os.access(path, os.X_OK)}
    assert programs == {"ibnetdiscover", "ibqueryerrors"}
