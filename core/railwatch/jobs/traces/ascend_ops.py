"""An Ascend rank's operations, from whichever of three files it has."""

import contextlib
import itertools
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import msgspec

from railwatch.errors import RailwatchError
from railwatch.jobs.profiles.model import Op, OpKind, OpPair, RankDetail
from railwatch.jobs.traces import tables
from railwatch.jobs.traces.ascend_markers import TraceRanges
from railwatch.jobs.traces.ascend_parts import exchange, group_hash, step_of
from railwatch.jobs.traces.events import Flows, Trace, ns
from railwatch.jobs.traces.steps import MARK, MAX_OPS, Steps, require_within_limit
from railwatch.jobs.traces.tables import Tables, key_of

_SHOWN = {
    key_of(title): title
    for title in (
        "Block Dim",
        "Wait Time(us)",
        "Input Shapes",
        "Input Data Types",
        "Input Formats",
        "Output Shapes",
        "Output Data Types",
        "Output Formats",
    )
}
_CORES = ("AI_CORE", "AI_VECTOR_CORE", "AI_CPU", "MIX_AIC", "MIX_AIV", "FFTS_PLUS", "DSA_SQE")
_TASKS = "SELECT c.*, startNs, endNs FROM COMPUTE_TASK_INFO c JOIN TASK USING (globalTaskId)"
# A forward operator and its backward one share a connection, and only the second has a forward thread.
_ARROWS = """
    SELECT c.connectionId AS arrow, startNs, endNs, fwdThreadId FROM PYTORCH_API p
    JOIN CONNECTION_IDS c ON c.id = p.connectionId WHERE sequenceNumber >= 0
"""


def _bounded(ops: Iterator[Op]) -> list[Op]:
    listed = list(itertools.islice(ops, MAX_OPS + 1))
    require_within_limit(len(listed))
    return sorted(listed, key=lambda op: op.start_ns)


def of_csv(path: Path) -> RankDetail:
    rounded = []

    def read() -> Iterator[Op]:
        for row in tables.rows(path, "Name", "Start Time(us)", "Duration(us)"):
            start = row["starttimeus"]
            name = row["name"]
            core = row.get("acceleratorcore", "N/A")
            step = step_of(row.get("stepid"))
            start_ns = ns(start)
            end_ns = start_ns + ns(row["durationus"])
            rounded.append("E" in start.upper() or ("." not in start and start_ns % 10_000 == 0))
            if core in ("HCCL", "COMMUNICATION") or name.startswith("hcom_"):
                op = exchange(name, step, start_ns, end_ns)
            else:
                op = Op(name, OpKind.COMPUTE, step, start_ns, end_ns, core, row.get("type", ""))
            op.more = {
                title: row[key].strip('"') for key, title in _SHOWN.items() if row.get(key, "N/A") != "N/A"
            }
            yield op

    ops = _bounded(read())
    if not ops:
        raise RailwatchError("the file has no rows")
    if all(rounded):
        raise RailwatchError("a spreadsheet has rounded the start times: use the profiler's original file")
    return RankDetail(ops)


def of_database(path: Path) -> RankDetail:
    with contextlib.closing(Tables(path)) as db:
        words = {row["id"]: row["value"] for row in db.rows("STRING_IDS")}
        spans = {row["id"]: (row["startns"], row["endns"] or 1 << 62) for row in db.rows("STEP_TIME")}
        steps = Steps(spans)

        def read() -> Iterator[Op]:
            for row in db.rows("COMPUTE_TASK_INFO", _TASKS):
                when = steps.latest(row["startns"]), row["startns"], row["endns"]
                name, core, kind = (words.get(row.get(key), "N/A") for key in ("name", "tasktype", "optype"))
                more = {
                    title: words.get(row[key], "").strip('"') for key, title in _SHOWN.items() if key in row
                }
                more["Block Dim"] = str(row.get("blockdim", ""))
                yield Op(name, OpKind.COMPUTE, *when, core, kind, more=more)
            for row in db.rows("COMMUNICATION_OP"):
                when = steps.latest(row["startns"]), row["startns"], row["endns"]
                op = exchange(words[row["opname"]], *when, group_hash(words.get(row["groupname"], "")))
                op.more = {key: str(row[key]) for key in ("count", "retry", "relay") if key in row}
                yield op

        arrows: dict[int, dict[bool, tuple[int, int]]] = defaultdict(dict)
        for row in db.rows("CONNECTION_IDS", _ARROWS):
            arrows[row["arrow"]][bool(row["fwdthreadid"])] = int(row["startns"]), int(row["endns"])
        return RankDetail(
            _bounded(read()),
            [OpPair(*own[False], *own[True]) for own in arrows.values() if len(own) == 2],
            spans,
        )


def of_trace(path: Path) -> RankDetail:
    flows = Flows()
    ranges = TraceRanges()
    spans = {}
    found: list[Op] = []
    for events in Trace(path):
        for event in events:
            if event.name.startswith(MARK) and event.ph == "X":
                start_ns = ns(event.ts)
                spans[int(event.name.removeprefix(MARK))] = start_ns, start_ns + ns(event.dur)
            elif event.cat in ("fwdbwd", "cpu_op"):
                flows.add(event)
            elif event.ph == "X" and not event.cat:
                args = msgspec.json.decode(event.args)
                start_ns = ns(event.ts)
                core = args.get("Task Type")
                if core in _CORES:
                    found.append(Op(event.name, OpKind.COMPUTE, 0, start_ns, start_ns + ns(event.dur), core))
                # The host's call has the same name, and none of the device's arguments.
                elif event.name.startswith("hcom_") and "model id" in args:
                    found.append(exchange(event.name, 0, start_ns, start_ns + ns(event.dur)))
                else:
                    ranges.add(event, args)
        if len(found) > MAX_OPS:
            break
    steps = Steps(spans)
    ops = _bounded(iter(found))
    for op in ops:
        op.step = steps.latest(op.start_ns)
    return RankDetail(ops, [OpPair(*each) for each in flows.pairs(0)], spans, ranges.markers(spans))
