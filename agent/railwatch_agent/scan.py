"""Reads this node once, for `railwatch scan`. Writes a railwatch.v1.Scan to stdout, and stores nothing."""

import argparse
import asyncio
import io
import sys
from collections.abc import Iterator
from pathlib import Path

from railwatch import config
from railwatch.devices.kernel_log import behind_unknown_prefix, read_saved
from railwatch.devices.log_lines import LogReader
from railwatch.errors import RailwatchError
from railwatch.faults.ledger import Ledger
from railwatch.node import messages
from railwatch.node.expected_devices import ExpectedDevices, StoredDevices
from railwatch.node.job_registry import JobRegistry, StoredJobs
from railwatch.node.sources import PCI
from railwatch.node.view import Moment
from railwatch.node.watch import NodeWatch
from railwatch.readings import Sample, SourceState
from railwatch.runtime import daemon
from railwatch.util.names import this_host
from railwatch.util.text import clean
from railwatch.v1 import node_pb2
from railwatch_agent.hardware import Hardware, LogGap, LogState, SampleSource
from railwatch_agent.machine import real_hardware
from railwatch_agent.sampler import now, setting_for

# Room for the run of NULs that a crash leaves in a log.
_MAX_LINE_CHARACTERS = 1 << 24
# In multiples of agent.vendor_deadline_s: enough for a driver to start, and then for every device to hang in
# turn.
_TIMEOUT_DEADLINES = 24


async def scan(settings: config.Config, root: Path, kernel_log: Path | None) -> node_pb2.Scan:
    node = settings.agent.node or this_host()
    hardware = real_hardware(root, settings.agent)
    memory = ExpectedDevices(StoredDevices(), hardware.boot_id)
    jobs = JobRegistry(StoredJobs(), settings.faults.windows)
    watch = NodeWatch(setting_for(node, hardware, settings), Ledger(), memory, jobs)
    timeout_s = _TIMEOUT_DEADLINES * settings.agent.vendor_deadline_s
    results = await asyncio.gather(*(_sample_once(source, timeout_s) for source in hardware.sources.values()))
    samples = dict(zip(hardware.sources, results, strict=True))
    sampled = now()
    # The order matters. The PCI sample maps a bridge in a log line to its device, and the log explains what
    # the other samples show.
    watch.sample(PCI, samples[PCI], sampled)
    if kernel_log:
        _read_saved_log(kernel_log, watch, sampled)
    else:
        await _read_backlog(hardware, watch)
    watch.log_ended(sampled)
    for name, sample in samples.items():
        watch.sample(name, sample, sampled)
    return messages.scan(node, watch.view(sampled), False, sampled.unix_s)


async def _sample_once(source: SampleSource, timeout_s: float) -> Sample:
    try:
        async with asyncio.timeout(timeout_s):
            return await source.sample()
    except TimeoutError:
        return Sample(SourceState.STALE, f"no answer in {timeout_s:g} s")
    finally:
        await source.close()


async def _read_backlog(hardware: Hardware, watch: NodeWatch) -> None:
    async for item in hardware.kernel_log.backlog():
        if isinstance(item, LogState):
            watch.log_state(*item)
        elif isinstance(item, LogGap):
            watch.log_gap(item.records, now())
        else:
            watch.log_line(item.message, now(), item.age_s)


def _read_saved_log(path: Path, watch: NodeWatch, at: Moment) -> None:
    stamp_s = 0.0
    reader = LogReader()
    first_unread = ""
    for saved in read_saved(_saved_lines(path)):
        if saved.stamp_s is not None:
            stamp_s = saved.stamp_s
        if watch.log_line(saved.message, at, stamp_s=stamp_s) or first_unread:
            continue
        # A user may have written the line, so it raises no fault. It may be real, so the node is not called
        # healthy either.
        if (hidden := behind_unknown_prefix(saved)) and reader.read(hidden):
            first_unread = saved.message
    if first_unread:
        advice = "remove the prefix, or save the log with `dmesg`"
        watch.log_state(
            SourceState.FAILED,
            f"a line has an unknown prefix and was not read: {advice}: {clean(first_unread, 120)}",
        )
    else:
        watch.log_state(SourceState.OK)


def _saved_lines(path: Path) -> Iterator[str]:
    try:
        with path.open("rb") as raw:
            start = raw.peek()
            if not start:
                raise RailwatchError(f"{path}: the log is empty (did saving it need root?)")
            # A crash leaves runs of NULs within a log, so only its start can tell that a file is not one.
            if b"\0" in start[:64].lstrip(b"\0"):
                raise RailwatchError(f"{path}: not UTF-8 text (is it UTF-16, or compressed?)")
            # A carriage return in a file's name must not start a line, unless every line ends in one.
            newline = "\r" if b"\r" in start and b"\n" not in start else "\n"
            file = io.TextIOWrapper(raw, "utf-8-sig", "replace", newline)
            for number, line in enumerate(iter(lambda: file.readline(_MAX_LINE_CHARACTERS), ""), 1):
                if len(line) == _MAX_LINE_CHARACTERS:
                    raise RailwatchError(
                        f"{path}: not a kernel log: line {number:,} is longer than "
                        f"{_MAX_LINE_CHARACTERS:,} characters"
                    )
                yield line
    except OSError as error:
        raise RailwatchError(f"{path}: cannot read: {error.strerror}") from None


def main() -> None:
    parser = argparse.ArgumentParser()
    for option in ("--config", "--root", "--kernel-log"):
        parser.add_argument(option, type=Path)
    arguments = parser.parse_args()

    async def once(stop: asyncio.Event) -> None:
        result = await scan(config.load(arguments.config), arguments.root, arguments.kernel_log)
        sys.stdout.buffer.write(result.SerializeToString())

    daemon.run("railwatch", once)


if __name__ == "__main__":
    main()
