"""A job's folder, as its profiler left it."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from railwatch.errors import RailwatchError
from railwatch.files.disk import MIB
from railwatch.jobs.profiles.model import MAX_RANKS, Detail, ProfiledJob, Rank
from railwatch.jobs.traces import ascend, ascend_cluster, kineto, tables

MAX_ENTRIES, _DEEPEST = 200_000, 3
# Below this, starting processes takes longer than reading.
_PARALLEL_BYTES, _PARALLEL_SOURCES, _MOST_PROCESSES = 24 * MIB, 64, 8
_PACKED_TIMES = 12
_NOT_TRACES = re.compile(r"(hccl|rank_?table|model_gen_config|\w+_global_deployment|expert_\w+)\.json")
Progress = Callable[[int, int], None]


class Source(NamedTuple):
    # "trace", "ascend", "cluster", "msprof" or "unreadable".
    kind: str
    path: Path


def find(path: Path) -> list[Source]:
    with tables.reading(path):
        if path.is_file():
            return [Source("trace", path)]
        return list(_walk(path.resolve().parent if path.resolve().name == ascend.OUTPUT else path, 0, [0]))


def _walk(folder: Path, depth: int, seen: list[int]) -> Iterator[Source]:
    try:
        names = sorted(name for name in os.listdir(folder) if not name.startswith("."))
    except OSError:
        if not depth:
            raise
        yield Source("unreadable", folder)
        return
    seen[0] += len(names)
    if seen[0] > MAX_ENTRIES:
        raise RailwatchError(f"it holds more than the limit of {MAX_ENTRIES:,} files")
    if ascend.OUTPUT in names or any(name.startswith("profiler_info") for name in names):
        yield Source("ascend", folder)
    elif any(name in ascend_cluster.FILES for name in names):
        yield Source("cluster", folder)
    elif folder.name.startswith("PROF_"):
        yield Source("msprof", folder)
    else:
        for name in names:
            if (path := folder / name).is_dir():
                yield from _walk(path, depth + 1, seen) if depth < _DEEPEST else ()
            elif name.endswith((".json", ".json.gz")) and not _NOT_TRACES.fullmatch(name):
                yield Source("trace", path)


def _read(source: Source) -> ProfiledJob:
    try:
        with tables.reading(source.path):
            if source.kind == "msprof":
                raise RailwatchError("msprof's own output is not read: profile with torch_npu.profiler")
            if source.kind == "unreadable":
                os.listdir(source.path)
            readers = {"ascend": ascend.read, "cluster": ascend_cluster.read}
            job = readers[source.kind](source.path) if source.kind in readers else kineto.read(source.path)[0]
            lowest = min(
                (*job.ranks, *(n for group in job.groups.values() for n in group.ranks), *job.stages),
                default=0,
            )
            if lowest < 0 or job.size > MAX_RANKS:
                raise RailwatchError(f"ranks count from 0 to {MAX_RANKS - 1:,}")
            return job
    except RailwatchError as error:
        return ProfiledJob(problems=[str(error)])


def _read_all(sources: list[Source]) -> Iterator[ProfiledJob]:
    traces = [path for kind, path in sources if kind == "trace" and path.is_file()]
    size_bytes = sum(path.stat().st_size * (_PACKED_TIMES if path.suffix == ".gz" else 1) for path in traces)
    processes = min(len(os.sched_getaffinity(0)), len(sources), _MOST_PROCESSES)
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
            "a process that was reading the profile died: is there too little memory?"
        ) from None
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def load(path: Path, progress: Progress = lambda *_: None) -> ProfiledJob:
    """Only each rank's sums are kept."""
    # A rank's own files outrank the cluster's summary, so they come later.
    sources, job = sorted(find(path), key=lambda source: source.kind != "cluster"), ProfiledJob()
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
        worlds |= {part.world} if part.world else set()
        progress(done, len(sources))
    if len(worlds) > 1:
        raise RailwatchError(
            f"{path}: it holds jobs of {min(worlds)} and of {max(worlds)} ranks: name one's folder"
        )
    if not job.ranks:
        raise RailwatchError(
            "; ".join(job.problems[:3])
            or f"{path}: it holds no trace, no Ascend rank and no cluster_analysis_output"
        )
    if len(job.ranks) > 1 and 0 in job.ranks and not job.ranks[0].is_numbered:
        job.problems.append(f"{job.ranks.pop(0).path}: left out, since nothing in it gives its rank")
    job.world = next(iter(worlds), None)
    return job


def _add(job: ProfiledJob, rank: Rank) -> None:
    if (before := job.ranks.get(rank.number)) and before.path:
        before, rank = sorted(
            (before, rank), key=lambda each: (each.is_numbered, each.start_ns or 0, each.path)
        )
        if before.is_numbered != rank.is_numbered:
            job.problems.append(f"{before.path}: left out, since nothing in it gives its rank")
            job.ranks[rank.number] = rank
            return
        job.problems.append(
            f"{before.path}: left out, since {Path(rank.path).name} is a later profile of rank {rank.number}"
        )
    job.ranks[rank.number] = rank


def detail(rank: Rank, with_pairs: bool = False) -> tuple[Detail, list[str]]:
    """Reads its files again. Also returns what is wrong with them."""
    if not rank.path:
        return Detail(), [f"rank {rank.number} has no files of its own, and is only in the cluster's summary"]
    with tables.reading(path := Path(rank.path)):
        return ascend.detail(path, with_pairs) if path.is_dir() else (kineto.read(path, detailed=True)[1], [])
