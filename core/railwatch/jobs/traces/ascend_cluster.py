"""Reads cluster_analysis_output, which is msprof-analyze's summary of all ranks."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path

from msgspec import Struct

from railwatch.errors import RailwatchError
from railwatch.jobs.profiles.model import Op, ProfiledJob, ProfiledRank, RankGroup
from railwatch.jobs.traces import ascend_parts as parts
from railwatch.jobs.traces import tables
from railwatch.util.text import clean

FILES = ("cluster_step_trace_time.csv", "cluster_analysis.db", "communication_group.json")


class _Named(Struct):
    rank_set: list[int]
    group_name: str
    pg_name: str = ""


class _Groups(Struct):
    collective: list[list[int]] = []
    comm_group_parallel_info: list[_Named] = []


def read(folder: Path) -> ProfiledJob:
    job = ProfiledJob()
    readers: dict[str, Callable[[ProfiledJob, Path], None]] = {
        "cluster_analysis.db": _database,
        "cluster_step_trace_time.csv": lambda job, path: _steps(
            job, tables.rows(path, "Type", "Index", *parts.STEP_COLUMNS)
        ),
        "communication_group.json": _groups,
        "cluster_communication.json": _communication,
    }
    for name, add in readers.items():
        if (path := folder / name).exists():
            try:
                with tables.reading(path):
                    add(job, path)
            except RailwatchError as error:
                job.problems.append(str(error))
    return job


def _numbers(text: object) -> tuple[int, ...]:
    return tuple(sorted(map(int, re.findall("[0-9]+", str(text)))))


def _steps(job: ProfiledJob, rows: Iterable[tables.Row]) -> None:
    """A stage's row has only the maximum of each column, so just its list of ranks is used."""
    listed = list(rows)
    stages = set()
    for row in listed:
        if row["type"].strip() == "stage":
            stages.add(_numbers(row["index"]))
            continue
        number = tables.whole(row["index"])
        rank = job.ranks.get(number) or ProfiledRank(number)
        rank.steps[parts.step_of(row["step"])] = parts.times_of(row)
        job.ranks[number] = rank
    job.stages = {
        number: stage for stage, own in enumerate(sorted(stages)) for number in own if len(stages) > 1
    }
    placed = [
        row for row in listed if all(str(row.get(f"{a}index", "")).isdigit() for a in ("dp", "pp", "tp"))
    ]
    if placed:
        job.sizes = {axis: max(int(row[f"{axis}index"]) for row in placed) + 1 for axis in ("dp", "pp", "tp")}
        job.stages = {
            int(row["index"]): int(row["ppindex"]) for row in placed if row["type"].strip() == "rank"
        }


def _groups(job: ProfiledJob, path: Path) -> None:
    groups = tables.document(path, _Groups)
    job.least_world = max((max(own, default=0) + 1 for own in groups.collective), default=0)
    for each in groups.comm_group_parallel_info:
        job.groups[each.group_name] = RankGroup(clean(each.pg_name, 60), tuple(sorted(each.rank_set)))


def _communication(job: ProfiledJob, path: Path) -> None:
    ops: dict[int, list[Op]] = defaultdict(list)
    # By group, step, operation and rank.
    groups = tables.document(path, dict[str, dict[str, dict[str, dict[int, parts.Communication]]]])
    for steps in groups.values():
        for step, named in steps.items():
            for name, ranks in named.items():
                for number in ranks.keys() & job.ranks.keys():
                    ops[number] += parts.of_json(
                        job.ranks[number], parts.step_of(step), [(name, ranks[number])]
                    )
    for number, own in ops.items():
        parts.add_communication(job.ranks[number], own)


def _database(job: ProfiledJob, path: Path) -> None:
    with contextlib.closing(tables.Tables(path)) as db:
        _steps(job, db.rows("ClusterStepTraceTime"))
        for row in db.rows("CommunicationGroupMapping"):
            job.groups[str(row["groupname"])] = RankGroup(
                clean(row.get("pgname") or "", 60), _numbers(row["rankset"])
            )
        hosts = {row["hostuid"]: clean(row["hostname"], 255) for row in db.rows("HostInfo")}
        for row in db.rows("RankDeviceMap"):
            if rank := job.ranks.get(int(row["rankid"])):
                rank.host = hosts.get(row.get("hostuid"), "")
                rank.device = f"npu{int(row['deviceid'])}"
        ops = defaultdict(list)
        for row in db.rows("ClusterCommunicationTime"):
            if int(row["rankid"]) in job.ranks and not row["hcclopname"].startswith(parts.TOTAL):
                ops[int(row["rankid"])].append(parts.of_row(row))
        for number, own in ops.items():
            parts.add_communication(job.ranks[number], own)
