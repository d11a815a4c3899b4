"""Real Gloo checks over four hosts, which are network namespaces, set up by `railwatch init`."""

import json
import os
import subprocess

import pytest

from railwatch_tui.setup.mosquitto import INSTALLED_AT
from tests.support import needs
from tests.support.waiting import until

pytestmark = [pytest.mark.hosts, pytest.mark.timeout(600)]

NODES = ("h1", "h2", "h3", "h4")


class Hosts:
    def __init__(self, cluster):
        self.cluster, self.made, self.site = cluster, [], cluster.folder / "site"

    def inside(self, host, *words):
        return [needs.program("ip"), "netns", "exec", f"railwatch-{os.getpid()}-{host}", *words]

    def run(self, host, command):
        subprocess.run(self.inside(host, *command.split()), check=True)

    def start(self):
        cluster = self.cluster
        for number, host in enumerate(("hub", *NODES)):
            subprocess.run([needs.program("ip"), "netns", "add", name := self.inside(host)[3]], check=True)
            self.made.append(name)
            if number:
                self.run(
                    "hub", f"ip link add name {host} master eth0 up type veth peer name eth0 netns {name}"
                )
            else:
                self.run("hub", "ip link add name eth0 type bridge")
            for command in (
                "link set lo up",
                f"addr add 192.0.2.{number + 1}/24 dev eth0",
                "link set eth0 up",
            ):
                self.run(host, f"ip {command}")
        cluster.railwatch("init", "--nodes", "h[1-4]", "--broker-host", "192.0.2.1", "--dir", "site")
        settings = (
            (self.site / "broker/mosquitto.conf").read_text().replace(INSTALLED_AT, str(self.site / "broker"))
        )
        (cluster.folder / "mosquitto.conf").write_text(f"{settings}user root\n")
        cluster.spawn("mosquitto", *self.inside("hub", needs.program("mosquitto"), "-c", "mosquitto.conf"))
        for node in NODES:
            config = self.site / "nodes" / node / "railwatch.toml"
            config.write_text(f'{config.read_text()}torch_python = "{needs.torch_python()}"\n')
            options = ("--config", config, "--root", cluster.root(node).path, "--state-dir", node)
            cluster.spawn(node, *self.inside(node, cluster.bin / "railwatch-agent", *options))
        until(lambda: all("connected to" in cluster.log(node) for node in NODES), 60)

    def railwatch(self, *arguments):
        words = self.inside("hub", self.cluster.bin / "railwatch", *arguments, "--json")
        done = subprocess.run(
            [*words, "--config", self.site / "operator/railwatch.toml"],
            env=os.environ | {"XDG_STATE_HOME": str(self.cluster.folder)},
            stdout=subprocess.PIPE,
        )
        return done.returncode, json.loads(done.stdout)


@pytest.fixture
def hosts(cluster):
    if os.geteuid() != 0:
        needs.lacking("root, to make network namespaces")
    hosts = Hosts(cluster)
    try:
        hosts.start()
        yield hosts
    finally:
        for name in hosts.made:
            subprocess.run([needs.program("ip"), "netns", "delete", name], check=True)


def test_the_host_whose_link_is_slow_or_drops_is_named_and_a_pass_clears_it(hosts):
    def check():
        status, report = hosts.railwatch("check", "run", "--nodes", "h[1-4]", "--yes", "--seed", "1")
        print(*(test for test in report["checks"][0]["tests"]), sep="\n")
        faults = hosts.railwatch("faults", "list", "h[1-4]")[1]["faults"]
        return (
            status,
            [(each["kind"], each["id"]) for each in report["culprits"]],
            [(f["node"], f["code"]) for f in faults],
        )

    # All are held to one rate, since the two cores that they share would otherwise set each pair's.
    for node in NODES:
        hosts.run(node, "tc qdisc add dev eth0 root tbf rate 400mbit burst 256k latency 100ms")
    hosts.run("h3", "tc qdisc replace dev eth0 root tbf rate 80mbit burst 64k latency 100ms")
    assert check() == (1, [("node", "h3")], [("h3", "check-collective")])

    hosts.run("h3", "tc qdisc replace dev eth0 root tbf rate 400mbit burst 256k latency 100ms")
    # A queue of a few packets, which drops the rest of every burst.
    hosts.run("hub", "tc qdisc add dev h2 root tbf rate 100mbit burst 16k limit 16k")
    assert check() == (1, [("node", "h2")], [("h2", "check-collective")])
    shown = subprocess.check_output(hosts.inside("hub", "tc", "-s", "-j", "qdisc", "show", "dev", "h2"))
    assert json.loads(shown)[0]["drops"] > 0
