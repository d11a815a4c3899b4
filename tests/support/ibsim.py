"""Real OpenSM and infiniband-diags on a fabric that ibsim simulates, in a network namespace of its own.

A switch is given by its GUID. Nothing here needs a network: ibsim's sockets are abstract Unix ones.
"""

import contextlib
import os
import re
import shlex
import subprocess
from pathlib import Path

from tests.support import needs
from tests.support.waiting import until

TOOLS = ("ibnetdiscover", "ibqueryerrors")


def public_capture():
    """40 switches, 582 adapters and 1,114 cables. ibsim does not know NDR, so its links are EDR."""
    return needs.capture("topology/topograph-ndr.ibnetdiscover").read_text().replace("4xNDR", "4xEDR")


def two_tiers(leaves=4, spines=2, hosts=2, parallel=2, first_guid=0x1000):
    """`ibnetdiscover` text, for tests that must not need the capture.

    leafN has the GUID first_guid + N, and spineN has first_guid + 0x100 + N. A leaf's first ports have its
    hosts, and the next `parallel` lead to spine1. The first adapter is node1's, at first_guid + 0x210.
    """
    cables = []
    for leaf in range(1, leaves + 1):
        switch = ("S", first_guid + leaf, f"leaf{leaf}")
        for port in range(1, hosts + 1):
            host = (leaf - 1) * hosts + port
            cables.append((("H", first_guid + 0x200 + 16 * host, f"node{host} mlx5_0"), 1, switch, port))
        for index in range(spines * parallel):
            spine, lane = divmod(index, parallel)
            above = ("S", first_guid + 0x101 + spine, f"spine{spine + 1}")
            cables.append((switch, hosts + index + 1, above, (leaf - 1) * parallel + lane + 1))
    return text_of(cables)


def text_of(cables):
    """Each cable is a device, its port, a device and its port. A device is "S" or "H", a GUID and a name."""
    ports = {}
    for near, near_port, far, far_port in cables:
        ports.setdefault(near, {})[near_port] = far, far_port
        ports.setdefault(far, {})[far_port] = near, near_port
    lines = []
    for (kind, guid, name), peers in ports.items():
        if kind == "S":
            lines.append(f"\nswitchguid=0x{guid:x}({guid:x})")
            lines.append(f'Switch\t{max(peers)} "S-{guid:016x}"\t\t# "{name}" enhanced port 0 lid 0 lmc 0')
        else:
            lines.append(f'\ncaguid=0x{guid:x}\nCa\t{max(peers)} "H-{guid:016x}"\t\t# "{name}"')
        own = "" if kind == "S" else "lid 0 lmc 0 "
        for port, ((peer_kind, peer, peer_name), peer_port) in sorted(peers.items()):
            lines.append(
                f'[{port}]\t"{peer_kind}-{peer:016x}"[{peer_port}]\t\t# {own}"{peer_name}" lid 0 4xEDR'
            )
    return "\n".join(lines) + "\n"


class IbSim:
    """`path` is a PATH for a monitor: it starts with `bin`, whose tools run at the text's first device."""

    def __init__(self, folder, text):
        self.folder = folder
        self.bin = folder / "bin"
        self.bin.mkdir(parents=True)
        self._programs = {name: needs.program(name) for name in (*TOOLS, "iblinkinfo", "opensm", "nsenter")}
        libraries = sorted(Path("/usr").glob("lib*/*/umad2sim/libumad2sim.so"))
        self._library = libraries[0] if libraries else needs.lacking("libumad2sim0")
        (folder / "fabric.txt").write_text(text)
        sizes = [int(ports) + 1 for ports in re.findall(r"(?m)^(?:Switch|Ca)\s+([0-9]+)", text)]
        limits = ("-N", len(sizes) + 1, "-S", text.count("Switch\t") + 1, "-P", sum(sizes) + 1)
        words = (needs.program("unshare"), "--net", needs.program("ibsim"), "-s", *limits, "fabric.txt")
        self._log = folder / "ibsim.log"
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                list(map(str, words)), cwd=folder, stdin=subprocess.PIPE, stdout=log, stderr=log, text=True
            )
        self._prompts = 0
        for tool in TOOLS:
            # The library makes a sysfs of its own in the working folder.
            script = f'cd {shlex.quote(str(folder))}\nexec {shlex.join(self.words(tool))} "$@"'
            (self.bin / tool).write_text(f"#!/bin/sh\n{script}\n")
            (self.bin / tool).chmod(0o755)

    @property
    def path(self):
        return f"{self.bin}:{os.environ['PATH']}"

    def words(self, program):
        enter = (self._programs["nsenter"], f"--net=/proc/{self._process.pid}/ns/net")
        return [*enter, "/usr/bin/env", f"LD_PRELOAD={self._library}", self._programs[program]]

    def wait_for_prompts(self, count=1, timeout_s=60):
        def prompted():
            text = self._log.read_text()
            assert self._process.poll() is None, text[-2000:]
            return text.count("sim> ") >= self._prompts

        self._prompts += count
        until(prompted, timeout_s, "ibsim's prompt")

    def tell(self, *commands):
        """Returns once ibsim has run them."""
        start = len(self._log.read_text())
        for command in commands:
            self._process.stdin.write(f"{command}\n")
            self._process.stdin.flush()
            self.wait_for_prompts()
        answers = self._log.read_text()[start:]
        assert not re.search(r"(?m)(?:^|> )#|unknown", answers), answers

    def route(self, *options):
        """Runs OpenSM once, to assign LIDs and route around what has changed."""
        environment = os.environ | {"OSM_TMP_DIR": str(self.folder), "OSM_CACHE_DIR": str(self.folder)}
        words = [*self.words("opensm"), "--once", "--log_file", str(self.folder / "opensm.log"), *options]
        subprocess.run(words, cwd=self.folder, env=environment, check=True, capture_output=True, timeout=900)

    def unlink(self, switch, port):
        self.tell(f"Unlink {_id(switch)}[{port}]")
        self.route()

    def relink(self, switch, port):
        self.tell(f"ReLink {_id(switch)}[{port}]")
        self.route()

    def remove_switch(self, switch):
        self.tell(f"Unlink {_id(switch)}")
        self.route()

    def restore_switch(self, switch):
        self.tell(f"ReLink {_id(switch)}")
        self.route()

    def set_counter(self, switch, port, total, counter="SymbolErrorCounter", attribute="PortCounters"):
        self.tell(f"PerformanceSet {_id(switch)}[{port}] {attribute}.{counter}={total}")

    def drop_packets(self, switch, percent=100, attribute=""):
        """Its links stay up. With an attribute's number, it drops only the queries for that attribute."""
        self.tell(f"Error {_id(switch)} {percent} {attribute}".strip())

    def stop(self):
        self._process.kill()
        self._process.communicate()


def _id(switch):
    return f'"S-{switch:016x}"'


@contextlib.contextmanager
def running(folder, text=None, routing=()):
    """The public capture, unless other text is given. `routing` is more options for OpenSM."""
    if os.geteuid() != 0:
        needs.lacking("root, to make a network namespace")
    simulator = IbSim(Path(folder), text or public_capture())
    try:
        simulator.wait_for_prompts(timeout_s=600)
        simulator.route(*routing)
        yield simulator
    finally:
        simulator.stop()
