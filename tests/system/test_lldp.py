"""Real lldpd on four nodes, two leaves and a management switch, which are network namespaces."""

import contextlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support import needs
from tests.support.hosts import NODES, as_in_the_unit
from tests.support.waiting import until

pytestmark = [pytest.mark.hosts, pytest.mark.waits, pytest.mark.timeout(300)]

LEAVES = {"leaf1": ["h1", "h2"], "leaf2": ["h3", "h4"]}
SETGID = 1 << 6


def permitted(status):
    return int(status.partition("CapPrm:")[2].split()[0], 16)


@pytest.fixture
def lldpd(hosts):
    """Starts it on a host, and gives its socket. Its own user must be able to reach that."""
    started = []

    def start(host, interfaces):
        settings = Path(folder, f"{host}.conf")
        settings.write_text(f"configure system hostname {host}\nconfigure lldp tx-interval 1\n")
        settings.chmod(0o644)
        socket = Path(folder, f"{host}.socket")
        words = needs.program("lldpd"), "-d", "-u", socket, "-O", settings, "-I", interfaces
        started.append(hosts.cluster.spawn(f"lldpd-{host}", *hosts.inside(host, *words)))
        return socket

    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        yield start
        for process in started:
            process.terminate()
            process.wait()


def test_a_worker_cannot_change_groups_but_may_use_an_lldpd_that_starts_later(hosts, lldpd, tmp_path):
    def run(step, *words):
        program = f"""
import os, pathlib, sys
from railwatch_agent import privileges
{step}
os.execvp(sys.argv[1], sys.argv[1:])"""
        command = [*as_in_the_unit(), sys.executable, "-c", program, *words]
        return subprocess.run(command, capture_output=True, text=True)

    narrow = f"privileges.narrow(pathlib.Path({str(tmp_path)!r}))"
    assert permitted(run("", "cat", "/proc/self/status").stdout) & SETGID
    assert not permitted(run(narrow, "cat", "/proc/self/status").stdout) & SETGID
    socket = lldpd("h1", "eth0")
    until(socket.exists)
    until(lambda: run(narrow, needs.program("lldpcli"), "-u", socket, "show", "neighbors").returncode == 0)


def test_nodes_are_placed_under_their_leaves_with_no_file(hosts, lldpd):
    cluster = hosts.cluster
    for leaf, nodes in LEAVES.items():
        hosts.add(leaf)
        for number, node in enumerate(nodes, 1):
            hosts.run(
                leaf, f"ip link add name swp{number} up type veth peer name eth1 netns {hosts.netns(node)}"
            )
            hosts.run(node, "ip link set eth1 up")
            root = cluster.root(node)
            root.add_port("mlx5_0", link_layer="Ethernet")
            root.port("mlx5_0", **{"gid_attrs/ndevs/0": "eth1"})
            # The agent follows this link in its own namespace.
            root.link("sys/class/net", "/sys/class/net")
            root.link("run/lldpd.socket", lldpd(node, "eth0,eth1"))
        lldpd(leaf, "swp1,swp2")
    lldpd("hub", ",".join(NODES))
    hosts.start_broker()
    hosts.start_agents(prefix=as_in_the_unit())
    config = hosts.configure("monitor", "monitor", f'state_dir = "{cluster.folder / "monitor"}"')
    cluster.spawn("monitor", *hosts.inside("hub", cluster.bin / "railwatch-monitor", "--config", config))

    def placed():
        done = hosts.command("topology", "show", "--json")
        switches = json.loads(done.stdout)["switches"] if done.returncode == 0 else []
        return {each["name"]: each["nodes"] for each in switches if each["nodes"]}

    until(lambda: placed() == LEAVES)
    for thread in Path(f"/proc/{hosts.agents['h1'].pid}/task").iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            assert not permitted((thread / "status").read_text()) & SETGID
    shown = hosts.railwatch("fabric", "show")[1]
    assert [(each["name"], each["tier"]) for each in shown["switches"]] == [("leaf1", 0), ("leaf2", 0)]
    assert sorted((each["a"], each["b"], each["b_port"], each["b_port_name"]) for each in shown["links"]) == [
        (f"{node}/mlx5_0", leaf, number, f"swp{number}")
        for leaf, nodes in LEAVES.items()
        for number, node in enumerate(nodes, 1)
    ]

    hosts.run("leaf2", "ip link set swp2 down")
    cluster.root("h4").set_link("mlx5_0", False)
    faults = until(lambda: hosts.railwatch("faults", "list", "h4")[1]["faults"])
    cables = [(f["code"], f["cable"]["switch"], f["cable"]["switch_port_name"]) for f in faults]
    assert cables == [("port-down", "leaf2", "swp2")]
    assert placed() == LEAVES
