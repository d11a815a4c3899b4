"""Finds the logs and dumps among the paths that a user gave, and reads them."""

import contextlib
import gzip
import os
import re
import stat
import statistics
import sys
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from io import BufferedReader
from pathlib import Path

from railwatch.errors import RailwatchError
from railwatch.jobs.diagnosis import dump_files, job_log, log_scan, prefixed_log
from railwatch.jobs.diagnosis.dumps import RankDump
from railwatch.jobs.diagnosis.job_log import JobLog
from railwatch.jobs.diagnosis.log_scan import Hit, LogScan, Progress
from railwatch.util.names import natural
from railwatch.util.text import clean
from railwatch.util.units import MIB

STDIN = Path("-")
MAX_FILES = 100_000
# torchrun's --log-dir has RUN/attempt_N/LOCAL_RANK/stderr.log, often in a folder for each node.
MAX_DEPTH = 5
# Our choice: longer than the timeout between a rank's error and the end of its job.
_SAME_RUN_S = 3600
_BLOCK_BYTES = MIB
_HEAD_BYTES = 512
# bzip2, xz and zstd.
_OTHER_COMPRESSION = (b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd")
_JSON_DUMP = re.compile(
    rb'\s*\{\s*"(?:version|entries|pg_config|pg_status|comm_lib_version|nccl_version|nccl_comm_state)"'
)
# In a folder, only such names are read. Source code has the very words of an error in it.
_WANTED_NAME = re.compile(
    r"[^.]+(?:\.[0-9]+)*|.*\.(?:out|err|log|txt|stdout|stderr|[oe][0-9]+|json|pkl|pickle)(?:\.[0-9]+)?"
    r"(?:\.(?:gz|bz2|xz|zst))?"
)
_DUMP_RANK = re.compile(r"(?<![0-9])([0-9]{1,7})(?:\.[a-z]+)?$")
_SLURM_NAME = re.compile(r"slurm-([0-9_]+)\.")
_ATTEMPT = re.compile(r"(.*)/attempt_([0-9]{1,6})/([0-9]{1,4})/std(?:out|err)\.log")


@dataclass
class JobFiles:
    log: JobLog = field(default_factory=JobLog)
    dumps: dict[int, RankDump] = field(default_factory=dict)
    logs: int = 0
    # False if all are the ranks' own, from torchrun's --log-dir.
    has_launcher_log: bool = False
    # Each names a file, and why some or all of it was left out.
    problems: list[str] = field(default_factory=list)
    # Whether a problem could hide a failure. A file that belongs to no job cannot.
    is_incomplete: bool = False

    def require_any(self) -> None:
        if not self.logs and not self.dumps:
            causes = "; ".join(self.problems[:3]) or "the folder has no files"
            raise RailwatchError(f"no log and no dump could be read: {causes}")

    def complete_logs(self) -> None:
        """Call once all logs have been read."""
        self.log.roster.complete()
        if len(self.log.failure.events) >= job_log.MAX_EPISODE_LINES:
            self.lose("the logs", f"only the failure's first {job_log.MAX_EPISODE_LINES:,} lines were used")

    def lose(self, name: object, cause: str) -> None:
        self.problems.append(clean(f"{name}: {cause}", 600))
        self.is_incomplete = True

    def skip(self, name: object, cause: str) -> None:
        self.problems.append(clean(f"{name}: {cause}", 600))


def read(paths: Sequence[Path]) -> JobFiles:
    """Raises RailwatchError only if the files are of several jobs, or too many."""
    found = JobFiles()
    files = list(dict.fromkeys(file for path in paths for file in _files_at(path, found)))
    _require_one_job({match[1] for file in files if (match := _SLURM_NAME.match(file.name))})
    dump_paths = []
    # The newest first, and otherwise in the order of their names.
    changed_unix_s = {file: 0.0 if file in paths else _changed_unix_s(file) for file in files}
    newest_log_unix_s = 0.0
    for path in sorted(_last_attempts(files), key=lambda file: -changed_unix_s[file] // _SAME_RUN_S):
        logs = found.logs
        try:
            with _opened(path) as file:
                head = file.peek(_HEAD_BYTES)[:_HEAD_BYTES]
                if path != STDIN and (head.startswith(dump_files.PICKLE_START) or _JSON_DUMP.match(head)):
                    dump_paths.append(path)
                elif 0 < changed_unix_s[path] < newest_log_unix_s - _SAME_RUN_S:
                    found.skip(
                        path, "it is over an hour older than the newest log, so it is from another run"
                    )
                elif head or path in paths:
                    _read_log(path, file, found)
        except (EOFError, zlib.error, gzip.BadGzipFile):
            found.lose(path, "the compressed file is cut short or damaged")
        except OSError as error:
            found.lose(path, f"cannot read: {error.strerror}")
        if found.logs > logs:
            found.has_launcher_log |= not _ATTEMPT.fullmatch(os.path.abspath(path))
            newest_log_unix_s = max(newest_log_unix_s, changed_unix_s[path])
    if found.logs and not found.has_launcher_log and not found.log.failure.events:
        found.lose("torchrun's own output is missing", "only that shows a rank that was killed")
    found.complete_logs()
    _read_dumps(dump_paths, found)
    return found


def _files_at(path: Path, found: JobFiles) -> Iterator[Path]:
    if path == STDIN or not os.path.isdir(path):
        yield path
        return
    count = 0
    for folder, folders, names in os.walk(
        path, onerror=lambda e: found.lose(e.filename, f"cannot read: {e.strerror}")
    ):
        is_deepest = len(Path(folder).relative_to(path).parts) >= MAX_DEPTH
        if is_deepest and folders:
            found.skip(folder, f"its folders are more than {MAX_DEPTH} deep, and were left out")
        folders[:] = [] if is_deepest else sorted((name for name in folders if name[0] != "."), key=natural)
        count += len(names) + len(folders)
        if count > MAX_FILES:
            raise RailwatchError(f"{clean(str(path))}: more than the limit of {MAX_FILES:,} files")
        for name in sorted(names, key=natural):
            # torchrun's copy of a traceback that the rank's log has.
            if name == "error.json":
                continue
            # A job's folder can have the flight recorder's pipes.
            if _WANTED_NAME.fullmatch(name) and os.path.isfile(Path(folder, name)):
                yield Path(folder, name)
            else:
                found.skip(Path(folder, name), "skipped, since it is not named like a log or a dump")


def _changed_unix_s(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError:
        return 0.0


def _require_one_job(ids: set[str]) -> None:
    if len(ids) > 1:
        listed = ", ".join(sorted(ids, key=natural)[:3])
        raise RailwatchError(
            f"these files are of {len(ids):,} jobs, such as {listed}: name the files of one job"
        )


def _last_attempts(files: Sequence[Path]) -> list[Path]:
    matches = [_ATTEMPT.fullmatch(os.path.abspath(file)) for file in files]
    last: dict[str, int] = {}
    for match in filter(None, matches):
        last[match[1]] = max(last.get(match[1], 0), int(match[2]))
    return [
        file
        for file, match in zip(files, matches, strict=True)
        if not match or int(match[2]) == last[match[1]]
    ]


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[BufferedReader]:
    """A named pipe is opened without waiting for a writer, and a device is refused."""
    descriptor = os.dup(sys.stdin.fileno()) if path == STDIN else os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    with open(descriptor, "rb") as file:
        mode = os.fstat(descriptor).st_mode
        if not (stat.S_ISREG(mode) or stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)):
            raise OSError(0, "not a file or a pipe")
        os.set_blocking(descriptor, True)
        yield file


def _read_log(path: Path, file: BufferedReader, found: JobFiles) -> None:
    source = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
    head = source.peek(_HEAD_BYTES)[:_HEAD_BYTES]
    if not head:
        found.skip(path, "the file is empty")
        return
    # A crash can leave a run of zeros in a log, but not between its first letters.
    if b"\0" in head.strip(b"\0")[:64] or head.startswith(_OTHER_COMPRESSION):
        # A program or a checkpoint often has no suffix.
        leave_out = found.lose if path.suffix else found.skip
        leave_out(path, "not text (is it UTF-16, a tar archive, or compressed by another program than gzip?)")
        return
    name = "stdin" if path == STDIN else clean(str(path), 200)
    scans: list[LogScan] = []
    try:
        if prefixed_log.PREFIX.search(head):
            _read_prefixed(name, iter(lambda: source.readline(_BLOCK_BYTES), b""), found.log, scans)
        else:
            scans.append(LogScan(name))
            items = scans[0].read(iter(lambda: source.read1(_BLOCK_BYTES), b""))
            if attempt := _ATTEMPT.fullmatch(os.path.abspath(path)):
                items = _of_local_rank(items, int(attempt[3]))
            found.log.read(items)
    finally:
        is_known = any(scan.is_job_output for scan in scans) or bool(_SLURM_NAME.match(path.name))
        found.logs += is_known
    if not is_known:
        found.skip(path, "no line in it is known from a job's output")
    if any(scan.flooded for scan in scans):
        found.lose(path, log_scan.flood_problem())


def _read_prefixed(name: str, lines: Iterator[bytes], log: JobLog, scans: list[LogScan]) -> None:
    """Adds to `log` and to `scans`, also if the file breaks off."""
    containers = prefixed_log.PrefixedLog(name)
    try:
        containers.read(lines)
    finally:
        for scan, items in containers.finish():
            scans.append(scan)
            log.read(items)


def _of_local_rank(items: Iterator[Hit | Progress], local: int) -> Iterator[Hit | Progress]:
    for item in items:
        yield item._replace(origin=item.origin._replace(local=local)) if isinstance(item, Hit) else item


def _read_dumps(paths: Sequence[Path], found: JobFiles) -> None:
    """A dump has neither its rank nor its job in it. The rank ends its name, and its times tell the job."""
    rank_of = {}
    for path in paths:
        if match := _DUMP_RANK.search(path.name):
            rank_of[path] = int(match[1])
        else:
            found.lose(path, "a dump's name must end in its rank, as comm_lib_trace_rank_0 does")
    sources: dict[int, Path] = {}
    for path, dump in dump_files.read_all(list(rank_of)):
        rank = rank_of[path]
        if isinstance(dump, str):
            found.lose(path, dump)
        elif sources.setdefault(rank, path).parent != path.parent:
            raise RailwatchError(
                f"rank {rank} has two dumps, {clean(str(sources[rank]))} and {clean(str(path))}: "
                "name the files of one job"
            )
        elif rank not in found.dumps or dump.last_call_unix_s > found.dumps[rank].last_call_unix_s:
            # Every rank lists all members of the default group.
            dump.members = {name: sys.intern(text) for name, text in dump.members.items()}
            found.dumps[rank] = dump
            sources[rank] = path
    times = [dump.last_call_unix_s for dump in found.dumps.values() if dump.last_call_unix_s]
    median_unix_s = statistics.median_high(times or [0])
    for rank, dump in list(found.dumps.items()):
        if 0 < dump.last_call_unix_s < median_unix_s - dump.timeout_s:
            del found.dumps[rank]
            found.lose(
                sources[rank],
                "it is older than the other dumps by more than the timeout, so it is from another run",
            )
