"""Real agents, a monitor, Mosquitto and Slurm, each of which can be harmed in its own ways."""

import asyncio
import contextlib
import errno
import glob
import os
import re
import signal
import subprocess
import sys
from collections import Counter, defaultdict

from railwatch.config import Config
from tests.chaos import agent
from tests.chaos.agent import NODES
from tests.chaos.links import Link
from tests.support import needs
from tests.support.cluster import free_port
from tests.support.slurm import Slurm
from tests.support.waiting import eventually
from tests.support.webhook import Webhook

MONITOR, BROKER = "monitor", "broker"
BRIEF_XID, CRITICAL_XID = 31, 79
SWITCH_PORT, CABLE_PORT = "nic0", "nic1"


class Rig:
    def __init__(self, cluster, environment):
        self.cluster, self._environment, self.processes = cluster, environment, {}
        self.links = {name: Link(cluster.port) for name in (*NODES, MONITOR)}
        self.locks = defaultdict(asyncio.Lock)
        # The nodes that have died, or are about to, and wait for a reboot.
        self.dead = set()
        self._undo = contextlib.ExitStack()
        self._faketime = next(iter(glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1")), None)
        if os.geteuid() != 0 or not self._faketime:
            needs.lacking("libfaketime, and root to mount a tmpfs")

    async def start(self):
        cluster = self.cluster
        self.webhook = Webhook()
        self._undo.callback(self.webhook.close)
        self.slurm = Slurm(cluster, {node: f"127.0.0.1 Port={free_port()}" for node in NODES})
        for node in NODES:
            slurmd = needs.program("slurmd"), "-D", "-N", node
            cluster.spawn(f"slurmd-{node}", *slurmd, environment=self.slurm.environment)
            root = cluster.root(node)
            for number, port in enumerate((SWITCH_PORT, CABLE_PORT)):
                root.add_port(port, f"0000:f{number}:00.0")
        self.launch(BROKER)
        self.pager = cluster.subscriber(persistent=True)
        # A broker that is killed before its first save forgets the session itself.
        self.processes[BROKER].send_signal(signal.SIGUSR1)
        for name, link in self.links.items():
            (state := cluster.folder / name).mkdir()
            subprocess.run(["mount", "-t", "tmpfs", "-o", "size=24m", "railwatch-test", state], check=True)
            self._undo.callback(subprocess.run, ["umount", "--lazy", state], check=True)
            self._undo.callback(link.close)
            cluster.config(
                name,
                broker={"url": f"mqtt://127.0.0.1:{await link.open()}"},
                faults={"rules": {f"xid-{BRIEF_XID}": {"quiet_s": 1}, "port-bounced": {"quiet_s": 60}}},
                monitor={"webhooks": [{"url": f"{self.webhook.url}/json"}]},
                slurm=dict.fromkeys(("enabled", "drain", "undrain"), True)
                | {
                    "most_drained_share": 1,
                    "most_probed_share": 1,
                    "poll_s": 1,
                    "conf": str(self.slurm.conf),
                },
            )
            self.set_clock(name, 0)
            self.launch(name)
        await eventually(lambda: self.pager.are_ready(*NODES) and self.pager.on("roster"), 60)

    def close(self):
        for process in self.processes.values():
            process.kill()
            process.wait()
        self._undo.close()

    @property
    def viewer_config(self):
        config = Config()
        config.broker.url = self.cluster.url
        return config

    def launch(self, name):
        cluster, config = self.cluster, self.cluster.folder / f"{name}.toml"
        environment = self._environment | {
            "LD_PRELOAD": self._faketime,
            "FAKETIME_TIMESTAMP_FILE": str(cluster.folder / f"{name}.clock"),
            "FAKETIME_CACHE_DURATION": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "FAKETIME_FORCE_MONOTONIC_FIX": "0",
            "NO_FAKE_STAT": "1",
        }
        if name == BROKER:
            # As `railwatch init` has it.
            lasting = "persistence true\nautosave_interval 20\nmax_queued_messages 1000000\n"
            process = cluster.broker(f"listener {cluster.port} 127.0.0.1\nallow_anonymous true\n{lasting}")
        elif name == MONITOR:
            process = cluster.monitor("--config", config, environment=environment)
        else:
            options = (
                "--node",
                name,
                "--root",
                cluster.root(name).path,
                "--state-dir",
                cluster.folder / name,
            )
            command = sys.executable, "-P", agent.__file__, *options, "--config", config
            process = cluster.spawn(name, *command, environment=environment)
        self.processes[name] = process

    def kill(self, name):
        assert self.processes[name].poll() is None, f"{name} had died by itself"
        self.processes[name].kill()
        self.processes[name].wait()

    def reboot(self, node, boot_id):
        root = self.cluster.root(node)
        root.empty_log()
        root.write("proc/sys/kernel/random/boot_id", f"{boot_id}\n")
        self.launch(node)
        self.dead.remove(node)

    def living(self, name):
        """That process or, for a dead node, the next node that is not."""
        return (
            next(n for n in NODES[NODES.index(name) :] if n not in self.dead) if name in self.dead else name
        )

    @contextlib.asynccontextmanager
    async def holding(self, name, what):
        """Gives the name of a living process, on which no other harm is using `what`."""
        while True:
            async with self.locks[(name := self.living(name)), what]:
                if name not in self.dead:
                    yield name
                    return

    @contextlib.asynccontextmanager
    async def spared(self, node):
        async with contextlib.AsyncExitStack() as held:
            for what in ("name", "link", "disk", "process"):
                await held.enter_async_context(self.locks[node, what])
            yield

    def events(self):
        """The incidents' events that the webhook has had, each once."""
        return list({each["event_id"]: each for each in self.webhook.bodies()}.values())

    def open_incidents(self):
        """By subject, the code of each that the webhook has not been told is over."""
        latest = {each["id"]: each for each in self.events()}
        return {each["subject"]: each["code"] for each in latest.values() if each["event"] != "cleared"}

    def paged_to_drain(self):
        pages = (each for each in self.events() if each["drain"] and each["severity"] == "critical")
        return {(f["node"], f["pci"], f["code"]) for each in pages for f in each["faults"] if f["drain"]}

    def ever_drained(self):
        """From slurmctld's log, so that no drain passes unseen between two looks."""
        return Counter(re.findall(r"node (\w+) state set to DRAIN", self.cluster.log("slurmctld")))

    def launch_twin(self, node):
        cluster, twin = self.cluster, f"{node}-twin"
        options = ("--node", node, "--root", cluster.root(twin).path, "--state-dir", twin)
        return cluster.spawn(twin, cluster.bin / "railwatch-agent", *options)

    def set_clock(self, name, offset_s):
        (draft := self.cluster.folder / "clock").write_text(f"{offset_s:+d}\n")
        draft.replace(self.cluster.folder / f"{name}.clock")

    def fill_disk(self, name):
        with (ballast := self.cluster.folder / name / "ballast").open("wb", buffering=0) as file:
            try:
                while True:
                    file.write(bytes(1 << 20))
            except OSError as error:
                assert error.errno == errno.ENOSPC
        return ballast
