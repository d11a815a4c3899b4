"""Each interface's LLDP neighbors, from the site's lldpd."""

import os
import shutil
import subprocess
from pathlib import Path

import msgspec

from railwatch.node import lldp
from railwatch.readings import Interface, Sample, SourceState
from railwatch.util.text import clean
from railwatch_agent.collectors.sysfs import read_once

# Where packages put it.
_SOCKETS = ("run/lldpd.socket", "run/lldpd/lldpd.socket")
_TIMEOUT_S = 5.0


class Collector:
    """Starts no process on a node that does not run lldpd."""

    def __init__(self, root: Path, timeout_s: float = _TIMEOUT_S) -> None:
        self._root = root.absolute()
        self._timeout_s = timeout_s

    def sample(self) -> Sample:
        socket = find_socket(self._root)
        sample = self._ask(socket) if socket else Sample(SourceState.ABSENT, "lldpd is not running")
        heard = {each.name: each.neighbors for each in sample.interfaces}
        sample.interfaces = [
            Interface(
                folder.name,
                is_up=read_once(folder / "operstate") in ("up", "unknown"),
                lower=sorted(link.name.removeprefix("lower_") for link in folder.glob("lower_*")),
                neighbors=heard.get(folder.name, []),
            )
            for folder in self._folders()
        ]
        return sample

    def _folders(self) -> list[Path]:
        return list(self._root.glob("sys/class/net/*"))

    def _ask(self, socket: Path) -> Sample:
        program = find_program()
        if not program:
            return Sample(SourceState.FAILED, "lldpcli is not installed")
        try:
            done = subprocess.run(
                [program, "-u", str(socket), "-f", "json0", "show", "neighbors"],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=self._timeout_s,
            )
        except subprocess.TimeoutExpired:
            return Sample(SourceState.FAILED, f"lldpcli did not answer within {self._timeout_s:g} s")
        except OSError as error:
            return Sample(SourceState.FAILED, f"cannot run {program}: {error.strerror}")
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip().rpartition("] ")[2]
            return Sample(SourceState.FAILED, clean(f"lldpcli failed: {said or done.returncode}", 200))
        own_macs = {read_once(folder / "address") for folder in self._folders()} - {""}
        try:
            heard = lldp.switches(done.stdout, own_macs)
        except msgspec.DecodeError as error:
            return Sample(SourceState.FAILED, clean(f"cannot read lldpcli's output: {error}", 200))
        return Sample(interfaces=[Interface(name, neighbors=own) for name, own in heard.items()])


def find_socket(root: Path) -> Path | None:
    return next(filter(os.path.exists, (root / name for name in _SOCKETS)), None)


def find_program() -> str | None:
    """Also an lldpcli that this process may not run."""
    return shutil.which("lldpcli", os.F_OK, f"{os.environ.get('PATH', os.defpath)}:/usr/sbin")
