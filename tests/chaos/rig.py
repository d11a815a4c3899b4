"""Real agents, a monitor, Mosquitto and slurmctld, each of which can be harmed in its own ways."""

import contextlib
import errno
import glob
import os
import signal
import subprocess

from railwatch.config import Config
from tests.chaos.links import Link
from tests.support import needs
from tests.support.slurm import Slurm
from tests.support.waiting import eventually
from tests.support.webhook import Webhook

NODES = tuple(f"n{number}" for number in range(1, 7))
MONITOR, BROKER = "monitor", "broker"
BRIEF_XID, CRITICAL_XID = 31, 79


class Rig:
    def __init__(self, cluster, environment):
        self.cluster, self._environment, self.processes = cluster, environment, {}
        self.links = {name: Link(cluster.port) for name in (*NODES, MONITOR)}
        self._undo = contextlib.ExitStack()
        self._faketime = next(iter(glob.glob("/usr/lib/*/faketime/libfaketimeMT.so.1")), None)
        if os.geteuid() != 0 or not self._faketime:
            needs.lacking("libfaketime, and root to mount a tmpfs")

    async def start(self):
        cluster = self.cluster
        self.webhook = Webhook()
        self._undo.callback(self.webhook.close)
        self.slurm = Slurm(cluster, {node: f"127.0.1.{n}" for n, node in enumerate(NODES, 1)})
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
                faults={"rules": {f"xid-{BRIEF_XID}": {"quiet_s": 1}}},
                monitor={"webhooks": [{"url": f"{self.webhook.url}/json"}]},
                slurm={"enabled": True, "drain": True, "most_drained_share": 1, "conf": str(self.slurm.conf)},
            )
            self.set_clock(name, 0)
            self.launch(name)
        await eventually(lambda: all(map(self.pager.statuses, NODES)) and self.pager.on("roster"), 60)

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
            process = cluster.agent(name, environment, config)
        self.processes[name] = process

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
