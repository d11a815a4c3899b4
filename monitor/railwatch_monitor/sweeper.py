"""Reads InfiniBand fabrics with the site's `ibnetdiscover` and `ibqueryerrors`. It never clears a counter.

Each active local port that no earlier discovery has reached leads to a separate fabric, which is a plane.
`ibnetdiscover` saves what it found there, so that `ibqueryerrors` need not discover it twice more.
"""

import asyncio
import os
import shutil
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from railwatch.errors import RailwatchError
from railwatch.links import counters, discovery
from railwatch.links.discovery import Discovery, Failures
from railwatch.links.sweep import DataTotals, Sweep, SwitchPort
from railwatch.runtime.commands import CommandResult, TooMuchOutput, run_command
from railwatch.topology.fabric import Fabric
from railwatch.util.text import clean, counted
from railwatch_monitor.ib_ports import LocalPort, local_ports

# Our choice. One switch that did not answer made a sweep take 25 s (guilbaults/infiniband-exporter).
_TOOL_S = 120.0
# Ten times the data counters of 1,000 switches.
_MOST_BYTES = 256 * 2**20
_DISCOVER = "ibnetdiscover"
_QUERY = "ibqueryerrors"
# Packages put the tools in sbin, which a PATH may lack.
_SBIN = ("/usr/local/sbin", "/usr/sbin", "/sbin")
# --skip-sl works with no subnet manager. The site's threshold file would hide small counts.
_QUERY_OPTIONS = ("--skip-sl", "--switch", "--threshold-file", os.devnull)
# ibqueryerrors exits 1 if a port has errors.
_QUERY_STATUSES = (0, 1)
# By the words of the tools.
_REMEDIES = {
    b"is ib_umad module loaded": "Run `modprobe ib_umad`.",
    b"can't open UMAD port": (
        "The monitor needs the ib_umad module, and read and write access to /dev/infiniband/umad*. "
        "Install the current railwatch-monitor.service, and restart the monitor."
    ),
    b"Failed to resolve self": "If the fabric has an M_Key, set m_key in the tools' ibdiag.conf.",
}
_PORT_LOST = (
    "the port is no longer active. Check its cable and the subnet manager. "
    "If it was removed on purpose, restart the monitor."
)
# The discovery is whole, but there was no room to save it.
_NOT_SAVED = b"caching ibnetdiscover data failed"

_Records = tuple[bytes, ...]
_Total = TypeVar("_Total")


class NoInfiniBand(RailwatchError):
    """This host is on no InfiniBand fabric that it can sweep. That is not a fault."""


class _Plane(NamedTuple):
    # None where the tools choose the port.
    port: LocalPort | None
    records: _Records
    found: Discovery
    failures: Failures
    # The options that make ibqueryerrors read this plane.
    options: tuple[str, ...]

    def reaches(self, port: LocalPort) -> bool:
        end = f'"H-{port.adapter_guid:016x}"[{port.number}]'.encode()
        return any(end in text for text in self.records)


class Sweeper:
    """With `simulated`, the tools on PATH are stand-ins, and this host's ports and tools are not used."""

    def __init__(self, simulated: bool = False, root: Path = Path("/"), tool_s: float = _TOOL_S) -> None:
        self._simulated = simulated
        self._root = root
        self._tool_s = tool_s
        self._lock = asyncio.Lock()
        # By the local port that it was last read through.
        self._last: dict[LocalPort | None, _Plane] = {}
        self._joined: tuple[list[_Records], Fabric] = ([], Fabric())

    async def sweep(self) -> Sweep:
        """Raises RailwatchError if nothing could be read. An unchanged fabric stays the same object."""
        return await self._read(with_data=True)

    async def read_errors(self) -> Sweep:
        """A sweep with no data counters. It starts after this call."""
        return await self._read(with_data=False)

    async def _read(self, with_data: bool) -> Sweep:
        async with self._lock:
            try:
                with tempfile.TemporaryDirectory(prefix="railwatch-sweep-") as folder:
                    planes, missed = await self._discover_all(Path(folder))
                    return await self._sweep_of(planes, missed, with_data)
            except OSError as error:
                raise RailwatchError(f"cannot sweep the fabric: {clean(str(error))}") from None

    async def _discover_all(self, folder: Path) -> tuple[list[_Plane], dict[LocalPort, str]]:
        """The planes that could be read, and by local port, why each other could not."""
        ports = [] if self._simulated else await asyncio.to_thread(local_ports, self._root)
        if not ports:
            return [await self._discover_without_ports(folder)], {}
        planes: list[_Plane] = []
        troubles: dict[LocalPort, str] = {}
        for port in ports:
            if port.is_active and not any(plane.reaches(port) for plane in planes):
                try:
                    planes.append(await self._discover(port, folder / f"plane{len(planes)}"))
                except RailwatchError as error:
                    troubles[port] = str(error)
        # Another port may have led to the same plane.
        missed = {port: text for port, text in troubles.items() if not any(p.reaches(port) for p in planes)}
        seen = {guid for plane in planes for guid in plane.found.lids}
        for known, plane in list(self._last.items()):
            if known and known not in ports and seen.isdisjoint(plane.found.lids):
                missed[known] = _PORT_LOST
        if planes:
            return planes, missed
        if missed:
            raise RailwatchError(" ".join(_notices_of_planes(missed)))
        raise NoInfiniBand("no InfiniBand port on the monitor's host is active")

    async def _discover_without_ports(self, folder: Path) -> _Plane:
        """The tools may still work: a site's wrappers can run them on another host."""
        try:
            return await self._discover(None, folder / "plane")
        except _NoAccess as error:
            if self._last or self._simulated:
                raise RailwatchError(str(error)) from None
            raise NoInfiniBand("the monitor's host has no InfiniBand port that can sweep a fabric") from None

    async def _discover(self, port: LocalPort | None, cache: Path) -> _Plane:
        options: tuple[str, ...] = ("-C", port.adapter, "-P", str(port.number)) if port else ()
        result = await self._run(_DISCOVER, [*options, "--cache", str(cache)])
        if result.status and _NOT_SAVED not in result.output:
            raise _failure(_DISCOVER, result)
        if not result.status and cache.exists():
            options += ("--load-cache", str(cache))
        self._last[port] = await asyncio.to_thread(_plane, port, result, options, self._last.get(port))
        return self._last[port]

    async def _sweep_of(self, planes: list[_Plane], missed: dict[LocalPort, str], with_data: bool) -> Sweep:
        errors: dict[SwitchPort, dict[str, int]] = {}
        data: dict[SwitchPort, DataTotals] = {}
        unread: set[int] = set()
        notices = _notices_of_planes(missed)
        for plane in planes:
            notices += _notices_of(plane.failures)
            try:
                failed = await self._query(plane, (), counters.read_errors, errors)
            except RailwatchError as error:
                unread.update(plane.found.lids)
                notices.append(f"link errors are not known: {error}")
                continue
            unread |= failed
            try:
                if with_data:
                    failed |= await self._query(plane, ("--counters",), counters.read_data, data)
            except RailwatchError as error:
                notices.append(f"link load is not known: {error}")
            if failed:
                names = [plane.found.fabric.switch_names[guid] for guid in failed]
                notices.append(
                    f"ibqueryerrors could not read the counters of {_some(names)}. "
                    "Check the subnet manager and those switches."
                )
        unanswered = frozenset((end.guid, end.port) for plane in planes for end in plane.failures.unanswered)
        # A plane that was missed hides nothing of the others.
        unanswered |= {(port.adapter_guid, port.number) for port in missed}
        has_unknown_gaps = any(plane.failures.others for plane in planes)
        return Sweep(
            await self._fabric_of(planes),
            errors,
            data,
            frozenset(unread),
            is_partial=has_unknown_gaps or bool(unanswered),
            notices=tuple(dict.fromkeys(notices)),
            unanswered=frozenset() if has_unknown_gaps else unanswered,
        )

    async def _query(
        self,
        plane: _Plane,
        options: Sequence[str],
        read: Callable[[bytes, bytes, Discovery], tuple[dict[SwitchPort, _Total], set[int]]],
        totals: dict[SwitchPort, _Total],
    ) -> set[int]:
        """Adds the plane's counters to `totals`. Returns the switches that could not be read."""
        result = await self._run(_QUERY, [*plane.options, *_QUERY_OPTIONS, *options])
        if result.status not in _QUERY_STATUSES:
            raise _failure(_QUERY, result)
        found, unread = await asyncio.to_thread(read, result.output, result.errors, plane.found)
        totals.update(found)
        return unread

    async def _fabric_of(self, planes: list[_Plane]) -> Fabric:
        if len(planes) == 1:
            return planes[0].found.fabric
        records = [plane.records for plane in planes]
        if records != self._joined[0]:
            # They are read as one text, so that no two switches get the same name.
            texts = [text for each in records for text in each]
            self._joined = records, await asyncio.to_thread(discovery.fabric_of, texts)
        return self._joined[1]

    async def _run(self, tool: str, options: Sequence[str]) -> CommandResult:
        folders = os.get_exec_path()
        if not self._simulated:
            folders += (str(self._root / name.lstrip("/")) for name in _SBIN)
        program = shutil.which(tool, path=os.pathsep.join(folders))
        if program is None:
            raise _NoAccess(f"{tool} is not on the monitor's PATH. Install infiniband-diags.")
        try:
            return await run_command(
                [program, *options], self._tool_s, own_session=True, most_bytes=_MOST_BYTES
            )
        except TimeoutError:
            cause = f"did not finish in {self._tool_s:g} s, and was killed"
        except TooMuchOutput:
            cause = f"printed more than {_MOST_BYTES // 2**20} MiB, and was killed"
        except OSError as error:
            cause = f"could not be started: {error.strerror}"
        raise RailwatchError(f"{tool} {cause}. Run it on the monitor's host to see why.")


class _NoAccess(RailwatchError):
    """A tool is missing, or could not open a port."""


def _plane(
    port: LocalPort | None, result: CommandResult, options: tuple[str, ...], last: _Plane | None
) -> _Plane:
    records = discovery.records(result.output)
    found = last.found if last and last.records == records else discovery.read(records)
    return _Plane(
        port, records, found, discovery.failures(result.output, result.errors, found.fabric), options
    )


def _failure(tool: str, result: CommandResult) -> RailwatchError:
    # The tools print their last words on stdout, and the cause on stderr.
    text = result.output[-4096:] + b"\n" + result.errors[-4096:]
    last_line = clean(text.strip().rpartition(b"\n")[2].decode(errors="replace"), 160)
    remedies = (remedy for words, remedy in _REMEDIES.items() if words in text)
    remedy = next(remedies, "Run it on the monitor's host to see why.")
    kind = _NoAccess if b"can't open UMAD port" in text else RailwatchError
    return kind(f"{tool} failed with status {result.status} ({last_line or 'no output'}). {remedy}")


def _notices_of_planes(missed: dict[LocalPort, str]) -> list[str]:
    notices = []
    for text in dict.fromkeys(missed.values()):
        alike = ", ".join(str(port) for port in missed if missed[port] == text)
        notices.append(f"cannot sweep the fabric at {alike}: {text}")
    return notices


def _notices_of(failures: Failures) -> list[str]:
    notices = []
    if failures.unanswered:
        ports = _some([str(end) for end in failures.unanswered])
        notices.append(f"ibnetdiscover got no answer from the other end of {ports}. Check the devices there.")
    if failures.others:
        count = counted(len(failures.others), "error")
        notices.append(
            f"ibnetdiscover missed part of the fabric, with {count}: {clean(failures.others[0], 160)}"
        )
    return notices


def _some(names: list[str], most: int = 3) -> str:
    shown = ", ".join(sorted(names)[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"
