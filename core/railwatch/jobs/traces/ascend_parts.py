"""What a rank's files and the cluster's summary both have: step times, operations' names, and groups."""

import re
from collections.abc import Iterable, Iterator

from msgspec import Struct, field
from msgspec.structs import replace

from railwatch.jobs.profiles.model import Op, OpKind, ProfiledRank, Times
from railwatch.jobs.profiles.times import covered_ns
from railwatch.jobs.traces.events import Microseconds, ns
from railwatch.jobs.traces.tables import Row, whole

STEP_COLUMNS = ("Step", "Computing", "Communication(Not Overlapped)", "Communication", "Free")
# The profiler's other kinds of link are sums: SDMA repeats the links within a node.
_LINKS = ("RDMA", "HCCS", "PCIE", "SIO")
TOTAL = "Total Op Info"
_KINDS = (
    ("hcom_send", OpKind.SEND),
    ("hcom_receive", OpKind.RECEIVE),
    ("hcom_batchsendrecv", OpKind.EXCHANGE),
)


class _When(Struct):
    start_us: Microseconds = field(name="Start Timestamp(us)", default=0)
    elapsed_ms: float = field(name="Elapse Time(ms)", default=0.0)


class _Moved(Struct):
    size_mb: float = field(name="Transit Size(MB)", default=0.0)
    transit_ms: float = field(name="Transit Time(ms)", default=0.0)


class Communication(Struct):
    when: _When = field(name="Communication Time Info")
    links: dict[str, _Moved] = field(name="Communication Bandwidth Info", default_factory=dict)


def group_hash(identity: str) -> str:
    """The hash by which the profiler's other files refer to a group."""
    high = 0
    low = 0
    for code in map(ord, identity):
        high = (high * 29 + code) % 2**32
        low = (low * 131 + code) % 2**32
    return str(high << 32 | low)


def step_of(text: object) -> int:
    """A step is written 13, step13, or not at all."""
    return whole(str(text or "").strip().removeprefix("step") or 0)


def times_of(row: Row) -> Times:
    def column(key: str) -> int | None:
        return None if row.get(key) in (None, "") else ns(row[key])

    computing, communication, exposed, free = (
        ns(row[key]) for key in ("computing", "communication", "communicationnotoverlapped", "free")
    )
    bubble = column("bubble") or 0
    stage = column("stage") or computing + exposed + free - bubble
    return Times(computing, communication, exposed, free, stage, bubble, column("preparing"))


def exchange(name: str, step: int, start_ns: int, end_ns: int, group: str = "") -> Op:
    name, _, own_group = name.partition("@")
    kind = next((kind for start, kind in _KINDS if name.lower().startswith(start)), OpKind.COLLECTIVE)
    return Op(
        name, kind, step, start_ns, end_ns, "COMMUNICATION", name.partition("__")[0], group or own_group
    )


def regroup(ops: Iterable[Op], hashes: Iterable[str]) -> None:
    """Give each operation its group. Its name has only the last three digits of the group's hash."""
    ends = [each[-3:] for each in hashes]
    known = {each[-3:]: each for each in hashes if ends.count(each[-3:]) == 1}
    for op in ops:
        if op.kind >= OpKind.COLLECTIVE and not op.group:
            digits = re.search(r"__([0-9]{3})_", op.name)
            op.group = known.get(digits[1], "") if digits else ""


def of_json(rank: ProfiledRank, step: int, ops: Iterable[tuple[str, Communication]]) -> Iterator[Op]:
    """Also adds what they moved to the rank's links."""
    for name, each in ops:
        if name.startswith(TOTAL):
            continue
        for link, moved in each.links.items():
            add_link(rank, step, link, moved.size_mb, moved.transit_ms)
        start_ns = ns(each.when.start_us)
        yield exchange(name, step, start_ns, start_ns + round(each.when.elapsed_ms * 1e6))


def of_row(row: Row) -> Op:
    start_ns = ns(row["starttimestamp"])
    elapsed_ms = row["elapsetime" if "elapsetime" in row else "elapsedtime"]
    end_ns = start_ns + round(elapsed_ms * 1e6)
    return exchange(row["hcclopname"], step_of(row["step"]), start_ns, end_ns, str(row["groupname"]))


def add_link(rank: ProfiledRank, step: int, link: str, size_mb: float, transit_ms: float) -> None:
    if link in _LINKS and size_mb:
        size_bytes, transit_ns = rank.links.get((step, link), (0, 0))
        rank.links[step, link] = size_bytes + round(size_mb * 1e6), transit_ns + round(transit_ms * 1e6)


def add_communication(rank: ProfiledRank, ops: list[Op]) -> None:
    """The vendor's bubble leaves out batched sends and receives, so the pipeline's wait is measured here."""
    ops.sort(key=lambda op: op.start_ns)
    rank.add_communication(ops)
    for step, times in rank.steps.items():
        if times.pipeline_wait_ns is None:
            wait_ns = covered_ns(op for op in ops if op.step == step and op.kind.is_point_to_point)
            rank.steps[step] = replace(
                times, pipeline_wait_ns=min(max(wait_ns, times.bubble_ns), times.exposed_ns)
            )
