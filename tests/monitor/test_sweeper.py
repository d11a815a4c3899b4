"""The Sweeper on stand-in tools, for what ibsim cannot show: several local ports, and broken tools."""

import asyncio
import os

import psutil
import pytest

from railwatch.errors import RailwatchError
from railwatch.links import counters, discovery
from railwatch_monitor import sweeper as sweeper_module
from railwatch_monitor.sweeper import NoInfiniBand, Sweeper
from tests.support import ibsim
from tests.support.waiting import eventually

SUMMARY = "\n## Summary: 6 nodes checked, 0 bad nodes found\n"
NO_ACCESS = 'echo "ibwarn: [7] mad_rpc_open_port: can\'t open UMAD port (mlx5_0:1)" >&2; exit 255'


def plane(first_guid=0x1000):
    return ibsim.two_tiers(first_guid=first_guid).replace("port 0 lid 0", "port 0 lid 5")


class Host:
    """Its `ibnetdiscover -C NAME` prints the file NAME."""

    def __init__(self, root):
        self.root = root
        (root / "usr/sbin").mkdir(parents=True)
        self.tool("ibnetdiscover", 'cat "$2"')
        self.tool("ibqueryerrors", f"echo '{SUMMARY}'")
        self.sweeper = Sweeper(root=root)

    def tool(self, name, script):
        path = self.root / "usr/sbin" / name
        start = f'#!/bin/sh\nPATH=/usr/bin:/bin; cd {self.root}; echo {name} "$@" >> calls'
        path.write_text(f"{start}\n{script}\n")
        path.chmod(0o755)

    def port(self, adapter, guid, text="", state="4: ACTIVE", link_layer="InfiniBand"):
        folder = self.root / "sys/class/infiniband" / adapter
        (folder / "ports/1").mkdir(parents=True, exist_ok=True)
        (folder / "node_guid").write_text(f"0000:0000:0000:{guid:04x}\n")
        (folder / "ports/1/state").write_text(f"{state}\n")
        (folder / "ports/1/link_layer").write_text(f"{link_layer}\n")
        if text:
            (self.root / adapter).write_text(text)

    def calls(self):
        return [line.split() for line in (self.root / "calls").read_text().splitlines()]


@pytest.fixture
def bare(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path / "empty"))
    return Host(tmp_path)


@pytest.fixture
def host(bare):
    bare.port("mlx5_0", 0x1210, plane())
    return bare


async def test_each_plane_is_swept_once_and_its_switches_keep_apart(host):
    host.port("mlx5_1", 0x1220, plane())
    host.port("mlx5_2", 0x2210, plane(0x2000))
    host.port("mlx5_3", 0x3210, link_layer="Ethernet")
    host.port("mlx5_4", 0x4210, state="1: DOWN")
    sweep = await host.sweeper.sweep()
    assert [call[2] for call in host.calls()] == ["mlx5_0", "mlx5_2", *["mlx5_0"] * 2, *["mlx5_2"] * 2]
    assert (len(sweep.fabric.planes), len(sweep.fabric.switch_guids), sweep.is_partial) == (2, 12, False)
    (host.root / "mlx5_0").write_text(
        "#\n# generated later\n\n" + "\n\n".join(plane().split("\n\n")[::-1]) + "\n"
    )
    assert (await host.sweeper.sweep()).fabric is sweep.fabric


@pytest.mark.parametrize("state", ["4: ACTIVE", "1: DOWN"])
async def test_a_plane_that_is_lost_makes_a_partial_sweep(host, state):
    host.port("mlx5_2", 0x2210, plane(0x2000))
    await host.sweeper.sweep()
    host.port("mlx5_2", 0x2210, state=state)
    (host.root / "mlx5_2").unlink()
    sweep = await host.sweeper.sweep()
    assert (sweep.is_partial, len(sweep.fabric.switch_names)) == (True, 6)
    assert "the fabric at mlx5_2 port 1" in sweep.notices[0]
    assert sweep.unanswered == {(0x2210, 1)}


async def test_a_port_that_fails_costs_nothing_if_another_leads_to_its_plane(host):
    host.port("mlx5_1", 0x1220, plane())
    (host.root / "mlx5_0").unlink()
    sweep = await host.sweeper.sweep()
    assert (sweep.is_partial, sweep.notices) == (False, ())


@pytest.mark.parametrize("has_tools", [True, False])
async def test_a_host_with_no_infiniband_is_told_from_a_failure(bare, has_tools):
    bare.port("mlx5_0", 0x1210, link_layer="Ethernet")
    bare.port("mlx5_1", 0x1220)
    (bare.root / "sys/class/infiniband/mlx5_1/device/physfn").mkdir(parents=True)
    bare.tool("ibnetdiscover", NO_ACCESS)
    if not has_tools:
        (bare.root / "usr/sbin/ibnetdiscover").unlink()
    with pytest.raises(NoInfiniBand):
        await bare.sweeper.sweep()


@pytest.mark.parametrize(
    ("script", "words"),
    [
        (None, "ibnetdiscover is not on the monitor's PATH. Install infiniband-diags"),
        (NO_ACCESS, "access to /dev/infiniband/umad"),
        ("yes", "printed more than 1 MiB"),
        ("yes >&2", "printed more than 1 MiB"),
        ("head -n 30 mlx5_0", "is truncated: it lists"),
        ("head -c 200 mlx5_0", "truncated"),
        ("printf '\\377\\0\\n'", "found no cables"),
    ],
)
async def test_a_discovery_that_fails_says_why(host, monkeypatch, script, words):
    monkeypatch.setattr(sweeper_module, "_MOST_BYTES", 2**20)
    host.tool("ibnetdiscover", script)
    if script is None:
        (host.root / "usr/sbin/ibnetdiscover").unlink()
    with pytest.raises(RailwatchError, match=words) as raised:
        await host.sweeper.sweep()
    assert not isinstance(raised.value, NoInfiniBand)


async def test_a_tool_that_hangs_is_killed_with_its_children(host):
    host.tool("ibnetdiscover", "sleep 1000 & echo $! > child; wait")
    with pytest.raises(RailwatchError, match="did not finish in 1 s"):
        await Sweeper(root=host.root, tool_s=1).sweep()
    pid = int((host.root / "child").read_text())

    def has_ended():
        try:
            return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    await eventually(has_ended, 10)


@pytest.mark.parametrize(
    "script", ["exit 255", "echo 'Errors for'", f"echo '{SUMMARY}## 3 PMA query failures'"]
)
async def test_counters_that_cannot_be_trusted_are_unread_and_the_cables_stay(host, script):
    host.tool("ibqueryerrors", script)
    sweep = await host.sweeper.sweep()
    assert (len(sweep.unread), len(sweep.fabric.cables), sweep.is_partial) == (6, 24, False)
    assert sweep.notices[0].startswith("link errors are not known: ")


async def test_only_one_tool_runs_at_a_time(host):
    host.tool("ibnetdiscover", 'mkdir running && sleep 0.1 && rmdir running && cat "$2"')
    sweeps = await asyncio.gather(host.sweeper.sweep(), host.sweeper.read_errors())
    assert [len(sweep.fabric.cables) for sweep in sweeps] == [24, 24]


async def test_a_simulated_monitor_leaves_the_hosts_ports_and_tools_alone(host):
    with pytest.raises(RailwatchError, match="not on the monitor's PATH"):
        await Sweeper(True, host.root).sweep()
    assert not os.path.exists(host.root / "calls")


def test_a_hosts_description_cannot_give_one_switchs_counters_to_another():
    text = (
        plane()
        .replace("node8 mlx5_0", "switchguid=0x1002(1001)")
        .replace("\ncaguid", "\nvendid=0x2c9\ncaguid")
    )
    assert discovery.read(discovery.records(text.encode())).guid_of_port[0x1001] == 0x1001


def test_wide_and_saturated_counters_and_a_port_guid_of_its_own():
    found = discovery.read(discovery.records(plane().replace("0x1001(1001)", "0x1001(9001)").encode()))
    errors = (
        'Errors for 0x9001 "leaf1"\n'
        "   GUID 0x9001 port ALL: [PortXmitWait == 18446744073709551615 (16.000E)]\n"
        "   GUID 0x9001 port 0: [VL15Dropped == 2 (2.000)]\n"
        "   GUID 0x9001 port 3: [SymbolErrorCounter == 70ibwarn: [7] mad_rpc: retry\n000 (68.359K)]\n"
    )
    assert counters.read_errors((errors + SUMMARY).encode(), b"", found) == (
        {(0x1001, 3): {"symbol_error": 70000}},
        set(),
    )
    data = (
        'Data Counters for 0x1001 "leaf1"\n'
        "   GUID 0x1001 port 1: [PortXmitData == 4294967295 (16.000GB)] [PortRcvData == 1 (4.000B)]\n"
        "   GUID 0x1001 port 2: [PortXmitData == 4294967296 (16.000GB)] [PortRcvData == 1 (4.000B)]\n"
    )
    assert counters.read_data((data + SUMMARY).encode(), b"", found)[0] == {(0x1001, 2): (2**34, 4)}


@pytest.mark.parametrize(("attribute", "count"), [("0xff90:3", 0), ("0x15:3", 1)])
def test_only_a_query_that_discovery_needs_makes_it_partial(attribute, count):
    line = (
        f"./libibnetdisc/query_smp.c:197; mad (DR path slid 0; dlid 0; 0,1 Attr {attribute}) bad status 0xc"
    )
    fabric = discovery.fabric_of([plane().encode()])
    assert len(discovery.failures(plane().encode(), line.encode(), fabric).others) == count
