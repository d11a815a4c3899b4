"""A real slurmctld with no authentication, for one test."""

import getpass
import subprocess

from railwatch.util.names import this_host
from tests.support import needs
from tests.support.cluster import free_port
from tests.support.waiting import until


class Slurm:
    def __init__(self, cluster, nodes, at="127.0.0.1", inside=list, more=(), root=None):
        """`nodes` has each one's address. `inside` gives the words that run a command on the controller.

        `root` is a file system whose Slurm is run in place of this machine's.
        """
        folder, self._inside = cluster.folder / "slurm", inside
        folder.mkdir()
        self.daemons, self._root = {}, root
        self.conf = folder / "slurm.conf"
        settings = [
            *("ClusterName=test", f"SlurmctldHost={this_host()}({at})", f"SlurmctldPort={free_port()}"),
            *(
                "AuthType=auth/none",
                "CredType=cred/none",
                f"SlurmUser={getpass.getuser()}",
                "MailProg=/bin/true",
            ),
            *(f"StateSaveLocation={folder}", f"SlurmctldPidFile={folder}/pid", f"SlurmdPort={free_port()}"),
            *(f"SlurmdSpoolDir={folder}/%n", f"SlurmdPidFile={folder}/%n.pid", "SlurmdTimeout=0"),
            *("ProctrackType=proctrack/pgid", "MpiDefault=none", "SlurmdParameters=config_overrides"),
            "PartitionName=p Nodes=ALL Default=YES",
            # It then listens on its host name's address alone, which a namespace of its own may lack.
            *["CommunicationParameters=NoCtldInAddrAny"] * (inside is list),
            *(
                f"NodeName={node} NodeHostname=host-{node} NodeAddr={address}"
                for node, address in nodes.items()
            ),
            *more,
        ]
        if root:
            (plugins,) = root.glob("usr/lib/*/slurm-wlm")
            settings.append(f"PluginDir={plugins}")
        self.conf.write_text("\n".join(settings) + "\n")
        (folder / "cgroup.conf").write_text(f"CgroupPlugin={'disabled' if root else 'cgroup/v1'}\n")
        self.environment = {"SLURM_CONF": str(self.conf)}
        words = inside([self.program("slurmctld"), "-D", "-i"])
        self.process = cluster.spawn("slurmctld", *words, environment=self.environment)
        until(lambda: "Running as primary" in cluster.log("slurmctld"), what="slurmctld's start")

    def program(self, name):
        if not self._root:
            return needs.program(name)
        return self._root / ("usr/sbin" if name.startswith("slurm") else "usr/bin") / name

    def run(self, program, *words):
        command = self._inside([self.program(program), *words])
        return subprocess.check_output(command, env=self.environment, text=True, cwd=self.conf.parent)

    def nodes(self):
        """Each one's state, and its reason."""
        rows = (line.split("|") for line in self.run("sinfo", "-hNo", "%N|%T|%E").splitlines())
        return {name: (state.rstrip("*"), reason) for name, state, reason in rows}

    def drained(self):
        return {name: reason for name, (state, reason) in self.nodes().items() if state.startswith("drain")}
