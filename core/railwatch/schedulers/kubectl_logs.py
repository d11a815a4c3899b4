"""Reads the logs of a job's pods with the caller's own kubectl. The monitor has no right to logs."""

import shutil
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from io import BufferedReader
from typing import NamedTuple, cast

import msgspec
from msgspec import Struct, field

from railwatch.errors import RailwatchError
from railwatch.jobs.diagnosis import log_scan, pod_output
from railwatch.jobs.diagnosis.log_scan import Hit, LogScan, Progress
from railwatch.jobs.diagnosis.origins import host_name
from railwatch.jobs.diagnosis.pod_output import PodOutput
from railwatch.schedulers.kubernetes.objects import PodObject, condition
from railwatch.schedulers.kubernetes.pods import read_pod
from railwatch.util.text import clean
from railwatch.util.units import MIB
from railwatch.wire.pod_logs import PodLog

# Our choices. A kubectl takes about 50 MB, and a kubelet serves at most 10 MiB of a log by default.
MAX_PODS = 256
_AT_ONCE = 8
LIMIT_S = 120.0
# A node that has died never answers, and must not use up the others' time.
_COMMAND_S = 30.0
_MAX_ERROR_BYTES = 4096


class _End(Struct, rename="camel"):
    exit_code: int = 0
    reason: str = ""


class _State(Struct):
    running: dict[str, object] | None = None
    terminated: _End | None = None


class _Container(Struct, rename="camel"):
    name: str
    state: _State = field(default_factory=_State)
    last_state: _State = field(default_factory=_State)


class _Status(Struct, rename="camel"):
    container_statuses: list[_Container] = []
    init_container_statuses: list[_Container] = []


class _Spec(Struct, rename="camel"):
    hostname: str = ""
    host_network: bool = False


class _Details(Struct):
    """What only a reader of logs needs of a pod."""

    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)


class _Run(NamedTuple):
    container: str
    is_previous: bool


def read(entries: Sequence[PodLog], resources: Sequence[str], limit_s: float = LIMIT_S) -> list[PodOutput]:
    """One for each entry, with its problems. `resources` has the accelerators' patterns."""
    if not shutil.which("kubectl"):
        return [PodOutput(each, problems=["kubectl is not in PATH"]) for each in entries]
    deadline_s = time.monotonic() + limit_s
    pool = ThreadPoolExecutor(_AT_ONCE)
    try:
        return list(pool.map(lambda each: _read_pod(each, resources, deadline_s), entries))
    finally:
        pool.shutdown(cancel_futures=True)


def _read_pod(entry: PodLog, resources: Sequence[str], deadline_s: float) -> PodOutput:
    output = PodOutput(entry)
    try:
        details = _describe(output, resources, deadline_s)
    except RailwatchError as error:
        output.problems.append(str(error))
        return output
    # An init container that has succeeded is no part of a failure, whatever it has printed.
    status = details.status
    failed_inits = [each for each in status.init_container_statuses if not _has_succeeded(each)]
    for container in (*failed_inits, *status.container_statuses):
        items: list[Hit | Progress] = []
        sizes = [_read_run(output, run, items, deadline_s) for run in _runs_of(container)]
        if any(sizes):
            output.containers.append(items)
    return output


def _describe(output: PodOutput, resources: Sequence[str], deadline_s: float) -> _Details:
    entry = output.entry
    words = ["get", "pod", entry.pod, f"--namespace={entry.namespace}", "--ignore-not-found", "--output=json"]
    text = b"".join(_kubectl(words, deadline_s))
    if not text.strip():
        raise RailwatchError("it is gone, and so is its log")
    try:
        pod = msgspec.json.decode(text, type=PodObject)
        details = msgspec.json.decode(text, type=_Details)
    except msgspec.DecodeError as error:
        raise RailwatchError(f"kubectl's output cannot be read: {clean(str(error), 100)}") from None
    if pod.metadata.uid != entry.uid:
        raise RailwatchError("another pod of the same name has replaced it, and its log is gone")
    hostname = entry.node if details.spec.host_network else details.spec.hostname or entry.pod[:63]
    output.hostname = host_name(hostname.rstrip("-.")) or ""
    if known := read_pod(pod, resources, time.time()):
        output.uses_accelerators = known.uses_accelerators
        disruption = condition(pod.status.conditions, "DisruptionTarget")
        is_evicted = pod.status.reason == "Evicted" or disruption.reason == "EvictionByEvictionAPI"
        word = known.ending
        if not word and any(map(_awaits_restart_after_oom, details.status.container_statuses)):
            word = "out_of_memory"
        output.ending = pod_output.ending_of(word, is_evicted and bool(known.ending))
    return details


def _has_succeeded(container: _Container) -> bool:
    return container.state.terminated is not None and container.state.terminated.exit_code == 0


def _awaits_restart_after_oom(container: _Container) -> bool:
    end = container.state.terminated or container.last_state.terminated
    return container.state.running is None and end is not None and end.reason == "OOMKilled"


def _runs_of(container: _Container) -> Iterator[_Run]:
    """The kubelet keeps one run that has ended. A container that waits to restart has only its previous."""
    if container.last_state.terminated and not container.state.terminated:
        yield _Run(container.name, is_previous=True)
    if container.state.running is not None or container.state.terminated:
        yield _Run(container.name, is_previous=False)


def _read_run(output: PodOutput, run: _Run, items: list[Hit | Progress], deadline_s: float) -> int:
    """Adds to `items`, also if the log breaks off. Returns how many bytes were read."""
    entry = output.entry
    scan = LogScan(clean(f"{entry}/{run.container}{' (previous)' if run.is_previous else ''}", 200))
    words = ["logs", entry.pod, f"--namespace={entry.namespace}", f"--container={run.container}"]
    # A traceback has no time of its own, and the faults are joined by the time of the first error.
    words += ["--timestamps", *(["--previous"] if run.is_previous else [])]
    size_bytes = 0
    try:
        for block in _kubectl(words, deadline_s):
            # The kubelet answers for a log that it has removed with a sentence, and no error.
            if not size_bytes and not block[:1].isdigit():
                raise RailwatchError("its node no longer has a container's log")
            size_bytes += len(block)
            items += scan.feed(block)
    except RailwatchError as error:
        output.problems.append(str(error))
    items += scan.finish()
    output.is_job_output |= scan.is_job_output
    if scan.flooded:
        output.problems.append(log_scan.flood_problem())
    return size_bytes


def _kubectl(words: Sequence[str], deadline_s: float) -> Iterator[bytes]:
    """Its output as it comes. Raises RailwatchError if it fails or runs out of time."""
    started_s = time.monotonic()
    allowed_s = min(_COMMAND_S, deadline_s - started_s)
    if allowed_s <= 0:
        raise RailwatchError("not read, since the time for reading logs had run out")
    with tempfile.TemporaryFile() as errors:
        try:
            process = subprocess.Popen(
                ["kubectl", *words], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=errors
            )
        except OSError as error:
            raise RailwatchError(f"cannot run kubectl: {error.strerror}") from None
        timer = threading.Timer(allowed_s, process.kill)
        timer.start()
        with process:
            try:
                yield from iter(lambda: cast(BufferedReader, process.stdout).read1(MIB), b"")
                process.wait()
            finally:
                timer.cancel()
                process.kill()
        if process.returncode and time.monotonic() - started_s >= allowed_s:
            raise RailwatchError("kubectl did not finish in time")
        if process.returncode:
            errors.seek(max(0, errors.tell() - _MAX_ERROR_BYTES))
            last = errors.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise RailwatchError(f"kubectl: {clean(last) or f'exit status {process.returncode}'}")
