"""A real slurmctld with no authentication, for one test."""

import getpass
import subprocess

from railwatch.names import this_host
from tests.support import needs
from tests.support.cluster import free_port
from tests.support.waiting import until


class Slurm:
    def __init__(self, cluster, nodes, at="127.0.0.1", inside=list, more=()):
        """`nodes` has each one's address. `inside` gives the words that run a command on the controller."""
        folder, self._inside = cluster.folder / "slurm", inside
        folder.mkdir()
        self.daemons = {}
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
        self.conf.write_text("\n".join(settings) + "\n")
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        self.environment = {"SLURM_CONF": str(self.conf)}
        words = inside([needs.program("slurmctld"), "-D", "-i"])
        self.process = cluster.spawn("slurmctld", *words, environment=self.environment)
        until(lambda: "Running as primary" in cluster.log("slurmctld"), what="slurmctld's start")

    def run(self, program, *words):
        command = self._inside([needs.program(program), *words])
        return subprocess.check_output(command, env=self.environment, text=True, cwd=self.conf.parent)

    def nodes(self):
        """Each one's state, and its reason."""
        rows = (line.split("|") for line in self.run("sinfo", "-hNo", "%N|%T|%E").splitlines())
        return {name: (state.rstrip("*"), reason) for name, state, reason in rows}

    def drained(self):
        return {name: reason for name, (state, reason) in self.nodes().items() if state.startswith("drain")}
