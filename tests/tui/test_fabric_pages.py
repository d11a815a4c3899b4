"""The pages of a switch and of a link."""

import contextlib
from dataclasses import replace

import pytest

from railwatch.errors import RailwatchError
from railwatch.links import listing
from railwatch.rpc import monitor_client
from railwatch.topology.graph import Switch, Topology
from railwatch_tui.views.fabric.ports import PortTable, ports_of
from tests.support.fabric_fleet import fleet_on, swept
from tests.support.rail_fabric import cabled

UPLINK = "leaf1-r2:5 to s0:7"
# Job 1 is within the second rack, and job 2 spans two racks.
JOBS = {"n4": "1", "n5": "1", "n7": "2", "n8": "2"}


@pytest.fixture
def open_switch(open_tui, monkeypatch):
    @contextlib.asynccontextmanager
    async def open_switch(name, topology, report=None, size=(160, 45)):
        async with open_tui(size, None, filled=False) as tui:
            job_nodes = {"1": ["n4", "n5"], "2": ["n7", "n8"]}
            tui.snapshot = replace(fleet_on(topology, report, jobs=JOBS), job_nodes=job_nodes)
            monkeypatch.setattr(tui.viewer, "snapshot", lambda: tui.snapshot)
            await tui.shows("healthy")
            await tui.press("colon", *name, "enter")
            await tui.shows(f"› {name}")
            yield tui

    return open_switch


def row(tui, words):
    return next(line for line in tui.text.splitlines() if words in line)


async def test_a_switch_opens_on_its_bad_port_which_leads_to_the_link_and_the_far_switch(
    open_switch, monkeypatch
):
    topology = cabled()
    report = swept(topology, {UPLINK: "errors"})
    asked = []

    async def fabric(_, part):
        asked.append(part)
        return swept(topology, {UPLINK: "errors"}, load=lambda _: 0.77)

    monkeypatch.setattr(monitor_client, "fabric", fabric)
    async with open_switch("leaf1-r2", topology, report) as tui:
        await tui.shows("77%", "leaf, rail 2", "Reseat", "Front panel", "n4/mlx5_2:1")
        assert "212" in row(tui, "■ s0:7")
        await tui.shows("2 of 2 cross it")
        assert asked == ["leaf1-r2"]
        await tui.press("enter")
        await tui.shows("212 errors/min", "Ports of leaf1-r2", "1 of 2 cross it", "link-errors")
        assert "yes" in row(tui, "2 llama") and "no" in row(tui, "1 llama")
        await tui.press("right", "enter")
        await tui.shows("› s0", "12 links: 1 with errors, 11 up", "1 of 2 cross it")
        await tui.press("slash", *"leaf2", "enter")
        await tui.shows("leaf2-r0:5", without=["leaf0-r0:5"])


async def test_a_small_terminal_says_which_jobs_cross_a_faulty_link(open_switch, monkeypatch):
    topology = cabled()
    report = swept(topology, {UPLINK: "errors"})

    async def fabric(_, part):
        return report

    monkeypatch.setattr(monitor_client, "fabric", fabric)
    async with open_switch("leaf1-r2", topology, report, (80, 24)) as tui:
        await tui.press("enter")
        await tui.shows("Jobs that cross it: 2", "1 fault")
        assert "1" not in row(tui, "Jobs that cross it")


async def test_without_the_monitors_answer_it_says_why_and_an_old_sweep_is_unknown(open_switch, monkeypatch):
    async def fabric(*_, **__):
        raise RailwatchError("the monitor did not answer")

    monkeypatch.setattr(monitor_client, "fabric", fabric)
    topology = cabled()
    async with open_switch("leaf0-r0", topology, swept(topology), (80, 24)) as tui:
        await tui.shows("No measurements: the monitor did not answer", "HEALTHY")
        tui.snapshot = replace(tui.snapshot, monitor_silent=True)
        await tui.shows("UNKNOWN", "out of date", without=["50%", " up "])
        await tui.press("enter")
        await tui.shows("a node's cable", "n0/mlx5_0")
        await tui.press("enter")
        await tui.shows("› n0 ")


async def test_a_switch_of_the_schedulers_tree_lists_what_is_attached(open_switch):
    tree = Topology(
        (Switch("a", ("n4", "n5")), Switch("b", ("n7", "n8")), Switch("top", switches=("a", "b")))
    )
    async with open_switch("top", tree, size=(80, 24)) as tui:
        await tui.shows("leaf, 2 nodes", "No monitor sweeps")
        await tui.press("enter")
        await tui.shows("spine, 4 nodes", "n5")


def test_with_no_sweep_the_ports_have_no_columns_of_measurements():
    snapshot = fleet_on(cabled(), jobs=JOBS)
    links = {listing.name_of(each): each for each in listing.unwatched(snapshot.topology.fabric).links}
    ports = ports_of("leaf1-r0", {name: each for name, each in links.items() if "leaf1-r0" in name})
    table = PortTable(ports, snapshot, 76)
    lines = (table.heading(), table.row(ports[0]))
    assert [" ".join("".join(text for text, _ in line).split()) for line in lines] == [
        "PORT CABLED TO RATE NOTE",
        "□ 1 ↓ ■ n4/mlx5_0:1 4xNDR 1 (llama, ada)",
    ]
