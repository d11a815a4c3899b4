"""Finds the profilers' files in a job's folder, and reads them into one `ProfiledJob`."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from railwatch.errors import RailwatchError
from railwatch.jobs.profiles.model import MAX_RANKS, ProfiledJob, ProfiledRank, RankDetail
from railwatch.jobs.traces import ascend, ascend_cluster, kineto, tables
from railwatch.util.units import MIB

MAX_ENTRIES = 200_000
_MAX_DEPTH = 3
# Below these, starting processes takes longer than reading.
_PARALLEL_BYTES = 24 * MIB
_PARALLEL_SOURCES = 64
_MAX_PROCESSES = 8
# An estimate of how many times gzip shrinks a trace.
_GZIP_RATIO = 12
_NOT_TRACES = re.compile(r"(hccl|rank_?table|model_gen_config|\w+_global_deployment|expert_\w+)\.json")
Progress = Callable[[int, int], None]


class ProfileSource(NamedTuple):
    """A file or folder that is read as one piece."""

    kind: Literal["trace", "ascend", "cluster", "msprof", "unreadable"]
    path: Path


def find(path: Path) -> list[ProfileSource]:
    with tables.reading(path):
        if path.is_file():
            return [ProfileSource("trace", path)]
        top = path.resolve().parent if path.resolve().name == ascend.OUTPUT else path
        return list(_walk(top, 0, [0]))


def _walk(folder: Path, depth: int, seen: list[int]) -> Iterator[ProfileSource]:
    """`seen` has one item: the number of entries in all the folders listed so far."""
    try:
        names = sorted(name for name in os.listdir(folder) if not name.startswith("."))
    except OSError:
        if not depth:
            raise
        yield ProfileSource("unreadable", folder)
        return
    seen[0] += len(names)
    if seen[0] > MAX_ENTRIES:
        raise RailwatchError(f"more than the limit of {MAX_ENTRIES:,} files: give the profile's own folder")
    if ascend.OUTPUT in names or any(name.startswith("profiler_info") for name in names):
        yield ProfileSource("ascend", folder)
    elif any(name in ascend_cluster.FILES for name in names):
        yield ProfileSource("cluster", folder)
    elif folder.name.startswith("PROF_"):
        yield ProfileSource("msprof", folder)
    else:
        for name in names:
            path = folder / name
            if path.is_dir():
                if depth < _MAX_DEPTH:
                    yield from _walk(path, depth + 1, seen)
            elif name.endswith((".json", ".json.gz")) and not _NOT_TRACES.fullmatch(name):
                yield ProfileSource("trace", path)


def _read(source: ProfileSource) -> ProfiledJob:
    try:
        with tables.reading(source.path):
            if source.kind == "msprof":
                raise RailwatchError("msprof's raw output is not supported: profile with torch_npu.profiler")
            if source.kind == "unreadable":
                os.listdir(source.path)
            readers = {"ascend": ascend.read, "cluster": ascend_cluster.read}
            job = readers[source.kind](source.path) if source.kind in readers else kineto.read(source.path)[0]
            members = [number for group in job.groups.values() for number in group.ranks]
            lowest = min([*job.ranks, *members, *job.stages], default=0)
            if lowest < 0 or job.size > MAX_RANKS:
                raise RailwatchError(f"rank numbers must be from 0 to {MAX_RANKS - 1:,}")
            return job
    except RailwatchError as error:
        return ProfiledJob(problems=[str(error)])


def _read_all(sources: list[ProfileSource]) -> Iterator[ProfiledJob]:
    traces = [path for kind, path in sources if kind == "trace" and path.is_file()]
    size_bytes = sum(path.stat().st_size * (_GZIP_RATIO if path.suffix == ".gz" else 1) for path in traces)
    processes = min(len(os.sched_getaffinity(0)), len(sources), _MAX_PROCESSES)
    if processes < 2 or (size_bytes < _PARALLEL_BYTES and len(sources) < _PARALLEL_SOURCES):
        yield from map(_read, sources)
        return
    import multiprocessing
    import signal
    import threading
    from concurrent.futures import ProcessPoolExecutor
    from concurrent.futures.process import BrokenProcessPool

    # Forking is quick, and safe only without other threads.
    context = multiprocessing.get_context("fork" if threading.active_count() == 1 else "spawn")
    pool = ProcessPoolExecutor(processes, context, signal.signal, (signal.SIGINT, signal.SIG_DFL))
    try:
        yield from pool.map(_read, sources)
    except BrokenProcessPool:
        raise RailwatchError(
            "a process that was reading the profile died: check for an out-of-memory kill"
        ) from None
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def load(path: Path, progress: Progress = lambda *_: None) -> ProfiledJob:
    """Read every rank, and keep only its totals."""
    # A rank's own files take precedence over the cluster's summary, so they are read later.
    sources = sorted(find(path), key=lambda source: source.kind != "cluster")
    job = ProfiledJob()
    progress(0, len(sources))
    worlds = set()
    for done, part in enumerate(_read_all(sources), 1):
        for rank in part.ranks.values():
            _add(job, rank)
        job.groups |= part.groups
        job.sizes |= part.sizes
        job.stages |= part.stages
        job.problems += part.problems
        job.least_world = max(job.least_world, part.least_world)
        if part.world:
            worlds.add(part.world)
        progress(done, len(sources))
    if len(worlds) > 1:
        raise RailwatchError(
            f"{path}: the folder mixes jobs of {min(worlds)} and {max(worlds)} ranks: give one job's folder"
        )
    if not job.ranks:
        raise RailwatchError(
            "; ".join(job.problems[:3])
            or f"{path}: found no PyTorch trace, Ascend rank folder or cluster_analysis_output"
        )
    if len(job.ranks) > 1 and 0 in job.ranks and not job.ranks[0].is_numbered:
        job.problems.append(f"{job.ranks.pop(0).path}: ignored, because it does not record its rank")
    job.world = next(iter(worlds), None)
    return job


def _add(job: ProfiledJob, rank: ProfiledRank) -> None:
    """Of two profiles of one rank, keep the one that records its number, or else the later one."""
    other = job.ranks.get(rank.number)
    if other and other.path:
        other, rank = sorted(
            (other, rank), key=lambda each: (each.is_numbered, each.start_ns or 0, each.path)
        )
        if other.is_numbered != rank.is_numbered:
            why = "it does not record its rank"
        else:
            why = f"{Path(rank.path).name} is a later profile of rank {rank.number}"
        job.problems.append(f"{other.path}: ignored, because {why}")
    job.ranks[rank.number] = rank


def detail(rank: ProfiledRank, with_pairs: bool = False) -> tuple[RankDetail, list[str]]:
    """Read the rank's files again, for its operations. Also returns the problems with those files."""
    if not rank.path:
        return RankDetail(), [f"rank {rank.number} has no trace: it appears only in cluster_analysis_output"]
    path = Path(rank.path)
    with tables.reading(path):
        if path.is_dir():
            return ascend.detail(path, with_pairs)
        return kineto.read(path, detailed=True)[1], []
