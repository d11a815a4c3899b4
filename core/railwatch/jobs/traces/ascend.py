"""One rank's folder from Ascend's profiler. Each fact comes from the first of its files that can be read."""

import contextlib
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Raw, Struct

from railwatch.errors import RailwatchError
from railwatch.jobs.profiles import times
from railwatch.jobs.profiles.model import Op, ProfiledJob, ProfiledRank, RankDetail, RankGroup
from railwatch.jobs.traces import ascend_markers, ascend_ops, tables
from railwatch.jobs.traces import ascend_parts as parts
from railwatch.jobs.traces.tables import Tables
from railwatch.util.text import clean

_T = TypeVar("_T")
OUTPUT = "ASCEND_PROFILER_OUTPUT"
_SIZES = {"tp": "tensor_model", "pp": "pipeline_model", "dp": "data", "cp": "context", "ep": "expert_model"}


class _Group(Struct):
    group_name: str = ""
    global_ranks: list[int] = []


class _Metadata(Struct):
    distributed_args: dict[str, Any] = {}
    parallel_group_info: dict[str, _Group] = {}


class _Folder:
    """Reads one rank's files into `rank` and `job`. An unreadable file is listed in `job.problems`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.job = ProfiledJob()
        self._output = path / OUTPUT
        self.database = min(self._output.glob("ascend_*_profiler*.db"), default=self._output / "none.db")
        number = self._number()
        self.rank = ProfiledRank(number or 0, str(path), is_numbered=number is not None)

    def _number(self) -> int | None:
        names = (each.stem for each in (*self.path.glob("profiler_info_*.json"), self.database))
        numbers = (re.search(r"_([0-9]{1,6})$", name) for name in names)
        found = next(filter(None, numbers), re.search(r"rank[-_]?([0-9]{1,6})(?![0-9])", self.path.name))
        return int(found[1]) if found else None

    def first(self, *sources: tuple[str | Path, Callable[[Path], _T]]) -> _T | None:
        """Try each file with its reader, and return the first result that is not empty."""
        for name, read in sources:
            path = self._output / name
            if not path.exists():
                continue
            try:
                with tables.reading(path):
                    if found := read(path):
                        return found
            except RailwatchError as error:
                if str(error) not in self.job.problems:
                    self.job.problems.append(str(error))
        return None

    def detail(self) -> RankDetail | None:
        return self.first(
            ("kernel_details.csv", ascend_ops.of_csv),
            (self.database, ascend_ops.of_database),
            ("trace_view.json", ascend_ops.of_trace),
        )

    def communication(self) -> list[Op] | None:
        return self.first(("communication.json", self._exchanges), ("analysis.db", self._exchange_rows))

    def read_metadata(self) -> None:
        self.first((self.path / "profiler_metadata.json", self._metadata_file))
        self.first((self.database, self._metadata_tables))
        if self.job.world is None:
            self.first(("communication_matrix.json", self._matrix), ("analysis.db", self._matrix_rows))

    def read_steps(self) -> bool:
        """Returns whether any file has step times."""

        def of_database(path: Path) -> bool:
            with contextlib.closing(Tables(path)) as db:
                return self._steps(db.rows("StepTraceTime"))

        csv_file = "step_trace_time.csv", lambda path: self._steps(tables.rows(path, *parts.STEP_COLUMNS))
        return bool(self.first(csv_file, ("analysis.db", of_database)))

    def _steps(self, rows: Iterator[tables.Row]) -> bool:
        listed = list(rows)
        self.rank.steps = {parts.step_of(row["step"]): parts.times_of(row) for row in listed}
        if listed and listed[0].get("deviceid") not in (None, ""):
            self.rank.device = f"npu{tables.whole(listed[0]['deviceid'])}"
        return bool(listed)

    def _metadata_file(self, path: Path) -> None:
        self._metadata(tables.document(path, _Metadata))

    def _metadata_tables(self, path: Path) -> None:
        with contextlib.closing(Tables(path)) as db:
            own = {
                row["name"]: Raw(row["value"])
                for row in db.rows("META_DATA")
                if row["name"] in _Metadata.__struct_fields__
            }
            self._metadata(msgspec.json.decode(msgspec.json.encode(own), type=_Metadata))
            self.rank.host = next((clean(row["hostname"], 255) for row in db.rows("HOST_INFO")), "")
            self.rank.device = next((f"npu{int(row['deviceid'])}" for row in db.rows("RANK_DEVICE_MAP")), "")

    def _metadata(self, metadata: _Metadata) -> None:
        args = metadata.distributed_args
        job = self.job
        if args.get("world_size"):
            job.world = int(args["world_size"])
        sizes = {axis: args.get(f"{name}_parallel_size") for axis, name in _SIZES.items()}
        job.sizes |= {axis: int(size) for axis, size in sizes.items() if size}
        for identity, group in metadata.parallel_group_info.items():
            job.groups[parts.group_hash(identity)] = RankGroup(
                clean(group.group_name, 60), tuple(group.global_ranks)
            )

    def _matrix(self, path: Path) -> int:
        """A link's ends are places in a group, which shows how large the job is at least."""
        steps = tables.document(path, dict[str, dict[str, dict[str, dict[str, Raw]]]]).values()
        links = (link for kinds in steps for ops in kinds.values() for own in ops.values() for link in own)
        return self._at_least(end for link in links for end in link.split("-"))

    def _matrix_rows(self, path: Path) -> int:
        with contextlib.closing(Tables(path)) as db:
            return self._at_least(str(row["dstrank"]) for row in db.rows("CommAnalyzerMatrix"))

    def _at_least(self, places: Iterator[str]) -> int:
        # An end that is not known is written as 2^32 - 1.
        self.job.least_world = max(
            (int(each) + 1 for each in places if each.isdigit() and len(each) < 6), default=0
        )
        return self.job.least_world

    def _exchanges(self, path: Path) -> list[Op]:
        steps = tables.document(path, dict[str, dict[str, dict[str, parts.Communication]]])
        return [
            op
            for step, kinds in steps.items()
            for ops in kinds.values()
            for op in parts.of_json(self.rank, parts.step_of(step), ops.items())
        ]

    def _exchange_rows(self, path: Path) -> list[Op]:
        with contextlib.closing(Tables(path)) as db:
            # Each size of packet has a row, which repeats its operation's totals.
            keys = ("step", "hcclopname", "groupname", "transporttype")
            for row in {tuple(map(row.get, keys)): row for row in db.rows("CommAnalyzerBandwidth")}.values():
                if not row["hcclopname"].startswith(parts.TOTAL):
                    step = parts.step_of(row["step"])
                    parts.add_link(
                        self.rank, step, row["transporttype"], row["transitsize"], row["transittime"]
                    )
            rows = db.rows("CommAnalyzerTime")
            return [parts.of_row(row) for row in rows if not row["hcclopname"].startswith(parts.TOTAL)]


def read(path: Path) -> ProfiledJob:
    """Use the profiler's own totals, and read the large files only where those are missing."""
    folder = _Folder(path.absolute())
    job = folder.job
    rank = folder.rank
    folder.read_metadata()
    has_steps = folder.read_steps()
    ops = folder.communication()
    if (not has_steps or ops is None) and (detail := folder.detail()):
        if not has_steps:
            rank.steps = times.by_step(detail.ops, detail.steps)
        ops = ops or detail.ops
        parts.regroup(ops, list(job.groups))
    if not rank.steps:
        job.problems.append(
            f"{path}: rank {rank.number} has no step times and no operations: "
            "check that the profiler has parsed its raw data"
        )
        job.least_world = max(job.least_world, rank.number + 1)
        return job
    if ops:
        parts.add_communication(rank, ops)
        rank.start_ns = ops[0].start_ns
        rank.end_ns = max(op.end_ns for op in ops)
    job.ranks[rank.number] = rank
    return job


def detail(path: Path, with_pairs: bool) -> tuple[RankDetail, list[str]]:
    """The rank's operations, and the problems with its files."""
    folder = _Folder(path.absolute())
    found = folder.detail()
    if found is None:
        found = RankDetail(sorted(folder.communication() or [], key=lambda op: op.start_ns))
        folder.job.problems.append(
            f"{path}: no compute operations found in kernel_details.csv, the database or trace_view.json"
        )
    elif with_pairs and not found.pairs:
        host = folder.first(
            (folder.database, ascend_ops.of_database), ("trace_view.json", ascend_ops.of_trace)
        )
        found.pairs = host.pairs if host else []
        found.steps = host.steps if host else {}
        found.markers = host.markers if host else []
    if with_pairs and not found.markers:
        found.markers = folder.first((folder.database, ascend_markers.of_database)) or []
    return found, folder.job.problems
