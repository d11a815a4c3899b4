"""The node's file systems and drives. A sample has the latest replies, and waits for none."""

import functools
import math
import os
import threading
import time
from pathlib import Path

from msgspec.structs import replace

from railwatch.config import AgentConfig
from railwatch.readings import Drive, Mount, MountState, Sample, SourceState
from railwatch_agent.collectors import mount_table
from railwatch_agent.collectors.container import is_host_of_container
from railwatch_agent.collectors.drives import Drives
from railwatch_agent.collectors.mount_call import SHUT_DOWN
from railwatch_agent.collectors.mount_probes import RETRY_WAIT_S, Probe, Prober, ProcessProbe, ThreadProbe
from railwatch_agent.collectors.mount_table import Watched
from railwatch_agent.collectors.threaded import Threaded

# Our choice: how often the tables and sysfs are read, and local file systems are asked.
_LOCAL_INTERVAL_S = 5.0
# Our choice: until a reply is this late, the one before it still holds.
_LATE_S = 3.0


class Source(Threaded):
    def __init__(self, root: Path, config: AgentConfig, once: bool) -> None:
        """With `once` there will be no second sample, so the first waits for the replies."""
        self._collector = Collector(root, config)
        super().__init__(self._collector.sample_once if once else self._collector.sample)

    async def close(self) -> None:
        self._collector.close()
        await super().close()


class Collector:
    def __init__(self, root: Path, config: AgentConfig) -> None:
        self._root = root
        # A container's own table has none of the host's mounts, so all of fstab would seem to be missing.
        self._mountinfo = root / "proc" / ("1" if is_host_of_container(root) else "self") / "mountinfo"
        self._configured = config.mounts
        self._interval_s = config.mount_interval_s
        self._local_interval_s = min(_LOCAL_INTERVAL_S, config.mount_interval_s)
        self._drive_reader = Drives(root)
        self._drives: list[Drive] = []
        self._read_s = -math.inf
        self._tables = ("", "")
        self._watched: list[Watched] = []
        self._probers: dict[tuple[str, ...], Prober] = {}
        # Killed, and not yet reaped.
        self._abandoned: list[Probe] = []
        self._closed = threading.Event()

    def sample(self) -> Sample:
        now_s = time.monotonic()
        if now_s - self._read_s >= self._local_interval_s:
            self._drives = self._drive_reader.read()
            self._read_tables()
            self._read_s = now_s
        # A tree for --root may have no mountinfo, which does not make all of fstab missing.
        if not self._tables[0]:
            return Sample(drives=self._drives)
        self._abandoned = [probe for probe in self._abandoned if probe.reply() is None]
        for prober in self._probers.values():
            if not self._closed.is_set():
                prober.advance(now_s)
        if any(prober.has_crashed for prober in self._probers.values()):
            return Sample(SourceState.FAILED, "the process that checks a network mount has crashed")
        mounts = [self._mount(each, now_s) for each in self._watched]
        failing = {mount.point for mount in mounts if mount.problem and mount.server}
        for watched, mount in zip(self._watched, mounts, strict=True):
            # A probe that must pass through a failing mount says nothing of the mount beneath.
            if mount.problem and mount_table.nearest(mount.point, failing - {mount.point}):
                self._probers[watched.identity].excuse()
                mount.problem = ""
                mount.problem_s = 0.0
        return Sample(mounts=mounts, drives=self._drives)

    def sample_once(self, wait_s: float = RETRY_WAIT_S) -> Sample:
        """A mount that has not answered by the end of the wait counts as hung."""
        deadline_s = time.monotonic() + wait_s
        sample = self.sample()
        while any(each.probe for each in self._probers.values()) and time.monotonic() < deadline_s:
            time.sleep(0.005)
            sample = self.sample()
        for mount in sample.mounts:
            if mount.problem:
                mount.state = MountState.HUNG
        return sample

    def close(self) -> None:
        """Any thread may call it. It does not wait, since a probe may not be able to die."""
        self._closed.set()
        for prober in list(self._probers.values()):
            if probe := prober.probe:
                probe.kill()

    def _read_tables(self) -> None:
        tables = (_text(self._mountinfo), _text(self._root / "etc/fstab"))
        if tables == self._tables:
            return
        lines = mount_table.read_mountinfo(tables[0])
        self._watched = mount_table.watched(self._root, lines, tables[1], self._configured)
        self._tables = tables
        old = self._probers
        mounted = [each for each in self._watched if each.identity]
        self._probers = {each.identity: old.get(each.identity) or self._prober(each) for each in mounted}
        for identity, prober in old.items():
            if prober.probe and identity not in self._probers:
                prober.probe.kill()
                self._abandoned.append(prober.probe)

    def _prober(self, watched: Watched) -> Prober:
        mount = watched.mount
        remote_points = (each.mount.point for each in self._watched if each.mount.server and each.identity)
        # The path to a local file system may lead through a network mount.
        is_remote = mount.server or mount_table.nearest(mount.point, set(remote_points) - {"/"})
        path = str(self._root / watched.path.lstrip("/"))
        start = functools.partial(ProcessProbe if is_remote else ThreadProbe, path, mount.fs_type)
        interval_s = self._interval_s if is_remote else self._local_interval_s
        # Any lookup counts as use, so an idle automount must have the time to expire between two probes.
        return Prober(start, max(interval_s, 2 * watched.expires_s), interval_s)

    def _mount(self, watched: Watched, now_s: float) -> Mount:
        prober = self._probers.get(watched.identity)
        if prober is None:
            return replace(watched.mount, interval_s=self._interval_s)
        mount = replace(watched.mount, interval_s=prober.interval_s)
        if prober.answered_s is not None:
            mount.answered_ago_s = now_s - prober.answered_s
        unanswered_s = prober.unanswered_s
        if prober.error == SHUT_DOWN:
            mount.stopped = mount.stopped or "it gives I/O errors"
        elif prober.error or (unanswered_s is not None and unanswered_s >= _LATE_S):
            mount.problem = os.strerror(prober.error) if prober.error else "no reply"
            mount.problem_s = unanswered_s or 0.0
        elif prober.answered_s is not None:
            mount.state = MountState.ANSWERS
        if space := prober.space:
            # As `df` does, this leaves out the blocks that are kept for root.
            used = space.f_blocks - space.f_bfree
            mount.free_bytes = space.f_bavail * space.f_frsize
            mount.bytes_percent = _percent(used, used + space.f_bavail)
            mount.inodes_percent = _percent(space.f_files - space.f_ffree, space.f_files)
        return mount


def _text(path: Path) -> str:
    try:
        # Not read_text, which would take a carriage return in a user's path for the end of a line.
        return os.fsdecode(path.read_bytes())
    except FileNotFoundError:
        return ""


def _percent(used: int, total: int) -> float | None:
    return 100 * used / total if total > 0 else None
