"""A cluster from `railwatch init`, on hosts that are network namespaces joined by a bridge."""

import contextlib
import json
import os
import re
import subprocess

from railwatch.identity.mosquitto import INSTALLED_AT
from tests.support import needs
from tests.support.waiting import until

HUB = "192.0.2.1"
NODES = {f"h{number}": f"192.0.2.{number + 1}" for number in range(1, 5)}


def as_in_the_unit():
    """The words that run a command with only the privileges of the agent's unit."""
    unit = (needs.REPOSITORY / "systemd/railwatch-agent.service").read_text()
    (names,) = re.findall(r"(?m)^CapabilityBoundingSet=(.*)$", unit)
    kept = ",".join(names.lower().replace("cap_", "+").split())
    return [needs.program("setpriv"), f"--bounding-set=-all,{kept}", "--inh-caps=-all", "--no-new-privs"]


class Hosts:
    def __init__(self, cluster):
        self.cluster, self.made, self.site, self.agents = cluster, [], cluster.folder / "site", {}

    def netns(self, host):
        return f"railwatch-{os.getpid()}-{host}"

    def inside(self, host, *words):
        return [needs.program("ip"), "netns", "exec", self.netns(host), *words]

    def add(self, host):
        subprocess.run([needs.program("ip"), "netns", "add", self.netns(host)], check=True)
        self.made.append(self.netns(host))

    def run(self, host, command):
        subprocess.run(self.inside(host, *command.split()), check=True)

    def join(self):
        for host, address in {"hub": HUB, **NODES}.items():
            self.add(host)
            name = self.netns(host)
            if host == "hub":
                self.run("hub", "ip link add name eth0 type bridge")
            else:
                self.run(
                    "hub", f"ip link add name {host} master eth0 up type veth peer name eth0 netns {name}"
                )
            for command in ("link set lo up", f"addr add {address}/24 dev eth0", "link set eth0 up"):
                self.run(host, f"ip {command}")

    def start(self, *options):
        self.start_broker(*options)
        self.start_agents(f'torch_python = "{needs.torch_python()}"')

    def start_broker(self, *options):
        cluster = self.cluster
        cluster.railwatch("init", "--nodes", "h[1-4]", "--broker-host", HUB, "--dir", "site", *options)
        settings = (
            (self.site / "broker/mosquitto.conf").read_text().replace(INSTALLED_AT, str(self.site / "broker"))
        )
        (cluster.folder / "mosquitto.conf").write_text(f"{settings}user root\n")
        cluster.spawn("mosquitto", *self.inside("hub", needs.program("mosquitto"), "-c", "mosquitto.conf"))

    def start_agents(self, settings="", prefix=()):
        cluster = self.cluster
        for node in NODES:
            own = f'{settings}\nstate_dir = "{cluster.folder / node}"'
            config = self.configure(f"nodes/{node}", "agent", own)
            options = ("--config", config, "--root", cluster.root(node).path)
            self.agents[node] = cluster.spawn(
                node, *self.inside(node, *prefix, cluster.bin / "railwatch-agent", *options)
            )
        until(lambda: all("connected to" in cluster.log(node) for node in NODES))
        # Until an agent has read every collector, it refuses a test.
        until(lambda: all("node health: healthy" in cluster.log(node) for node in NODES))

    def configure(self, role, table, lines):
        config = self.site / role / "railwatch.toml"
        config.write_text(config.read_text().replace(f"[{table}]\n", f"[{table}]\n{lines}\n"))
        return config

    def command(self, *arguments, role="operator", host="hub"):
        return subprocess.run(
            [
                *self.inside(host, self.cluster.bin / "railwatch", *arguments),
                "--config",
                self.site / role / "railwatch.toml",
            ],
            env=os.environ | {"XDG_STATE_HOME": str(self.cluster.folder)},
            capture_output=True,
            text=True,
        )

    def railwatch(self, *arguments, **where):
        done = self.command(*arguments, "--json", **where)
        assert done.stdout, done.stderr
        return done.returncode, json.loads(done.stdout)


@contextlib.contextmanager
def joined(cluster):
    if os.geteuid() != 0:
        needs.lacking("root, to make network namespaces")
    hosts = Hosts(cluster)
    try:
        hosts.join()
        yield hosts
    finally:
        for name in hosts.made:
            subprocess.run([needs.program("ip"), "netns", "delete", name], check=True)
