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
        socket = next(filter(os.path.exists, (self._root / name for name in _SOCKETS)), None)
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
        program = _find("lldpcli")
        if not program:
            return Sample(SourceState.FAILED, "lldpcli is not installed")
        words = [*_with_groups(program, socket), program, "-u", str(socket), "-f", "json0"]
        try:
            done = subprocess.run(
                [*words, "show", "neighbors"],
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


def _find(name: str) -> str | None:
    """Also a program that this process may not run yet."""
    return shutil.which(name, os.F_OK, f"{os.environ.get('PATH', os.defpath)}:/usr/sbin")


def _with_groups(program: str, socket: Path) -> list[str]:
    """The words that run a command in the groups of those two files, if it needs them.

    Only their groups may use them, and in the agent's unit root cannot override permissions. The unit cannot
    name the groups: they differ between distributions, and systemd fails a unit whose group does not exist.
    """
    needed = ((Path(program), os.X_OK), (socket, os.W_OK))
    groups = sorted({path.stat().st_gid for path, mode in needed if not os.access(path, mode)})
    setpriv = _find("setpriv")
    if not groups or not setpriv or os.geteuid() != 0:
        return []
    return [setpriv, f"--groups={','.join(map(str, groups))}"]
