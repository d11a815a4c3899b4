"""Reads the traces of PyTorch's profiler, Kineto. Each rank has one."""

import bisect
import re
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, field

from railwatch.errors import RailwatchError
from railwatch.jobs.profiles import times
from railwatch.jobs.profiles.model import Op, OpKind, OpPair, ProfiledJob, ProfiledRank, RankDetail, RankGroup
from railwatch.jobs.traces import kernels
from railwatch.jobs.traces.events import Flows, Header, Microseconds, Trace, TraceEvent, ns
from railwatch.jobs.traces.steps import MARK, Steps, require_within_limit
from railwatch.util.text import clean

_ON_DEVICE = frozenset(
    ("kernel", "gpu_memcpy", "gpu_memset", "mtia_ccp_events", "Kernel", "Memcpy", "Memset")
)
_LAUNCHES = frozenset(("cuda_runtime", "cuda_driver", "mtia_runtime", "xpu_runtime", "Runtime"))
_AXES = {
    "TENSOR_MODEL_PARALLEL_GROUP": "tp",
    "PIPELINE_MODEL_PARALLEL_GROUP": "pp",
    "DATA_PARALLEL_GROUP": "dp",
    "DATA_PARALLEL_GROUP_WITH_CP": "dp_cp",
    "CONTEXT_PARALLEL_GROUP": "cp",
    "EXPERT_MODEL_PARALLEL_GROUP": "exp",
    "undefined": "",
}
_COUNTED_FROM_OPS = 1_000_000
_SENDING = ("nccl:send", "nccl:recv", "nccl:coalesced")
_WAYS = {"send": OpKind.SEND, "recv": OpKind.RECEIVE}
_SHOWN = (
    "grid",
    "block",
    "stream",
    "bytes",
    "dtype",
    "In msg nelems",
    "Group size",
    "Input Dims",
    "Input type",
)


class _Args(Struct, gc=False):
    correlation: int = 0
    stream: int | str | None = None
    device: int | None = None
    collective: str = field(name="Collective name", default="")
    group: str = field(name="Process Group Name", default="")
    source: int | None = field(name="Src Rank", default=None)
    destination: int | None = field(name="Dst Rank", default=None)
    inputs: list[Any] = field(name="Concrete Inputs", default_factory=list)


_ARGS = msgspec.json.Decoder(_Args)


class _Reader:
    """Collects a trace's events. With `detailed`, it also keeps their arguments and the flow arrows."""

    def __init__(self, detailed: bool) -> None:
        self._detailed = detailed
        self.flows = Flows()
        self.steps: dict[int, tuple[int, int]] = {}
        # By correlation id, when the host launched the kernel.
        self.launches: dict[int, Microseconds] = {}
        self.on_device: list[tuple[Op, _Args]] = []
        # By thread. Kept only until the trace shows that the rank has a device.
        self.on_host: dict[object, list[tuple[Op, _Args | None]]] = defaultdict(list)
        self.calls: set[str] = set()
        # By name, the function of each kernel that may communicate but has no rule.
        self.unrecognized: dict[str, str] = {}
        self._names: dict[str, tuple[str, OpKind, str]] = {}

    def take(self, events: list[TraceEvent]) -> None:
        for event in events:
            cat = event.cat
            if cat == "cpu_op" or cat == "user_annotation":
                self._take_from_host(event)
            elif cat in _LAUNCHES:
                self.launches[_ARGS.decode(event.args).correlation] = event.ts
            elif cat in _ON_DEVICE and event.ph == "X":
                args = _ARGS.decode(event.args)
                if args.stream is not None:
                    name, kind, core = self._names.get(event.name) or self._classify(event.name)
                    self.on_device.append((self._op(event, name, kind, core), args))
            elif cat == "fwdbwd" and self._detailed:
                self.flows.add(event)
        if self.on_device or self.launches:
            self.on_host.clear()
        require_within_limit(self.count)

    @property
    def count(self) -> int:
        return len(self.on_device) + len(self.launches) + sum(map(len, self.on_host.values()))

    def _take_from_host(self, event: TraceEvent) -> None:
        name = event.name
        is_op = event.cat == "cpu_op"
        if name.startswith(MARK):
            start_ns = ns(event.ts)
            self.steps[int(name.removeprefix(MARK))] = start_ns, start_ns + ns(event.dur)
        elif name.startswith(("nccl:", "hccl:")):
            self.calls.add(name.partition(" ")[0])
        elif not (self.on_device or self.launches) and (is_op or name.startswith("gloo:")):
            args = _ARGS.decode(event.args) if name.startswith(("c10d::send", "c10d::recv")) else None
            self.on_host[event.tid].append((self._op(event, name, OpKind.COMPUTE, "CPU"), args))
        if self._detailed and is_op:
            self.flows.add(event)

    def _classify(self, name: str) -> tuple[str, OpKind, str]:
        """Remembered, so that each name is matched once and its operations share one string."""
        kernel = kernels.classify(name)
        if kernel.may_communicate:
            self.unrecognized[name] = kernels.function_of(name)
        self._names[name] = name, kernel.kind, kernel.core
        return self._names[name]

    def _op(self, event: TraceEvent, name: str, kind: OpKind, core: str) -> Op:
        start_ns = ns(event.ts)
        op = Op(name, kind, 0, start_ns, start_ns + max(0, ns(event.dur)), core, event.cat)
        if self._detailed:
            # Older versions put the Python stack among the arguments, with whatever bytes it has.
            args = msgspec.json.decode(bytes(event.args).decode(errors="replace"))
            op.more = {key: str(args[key]) for key in _SHOWN if key in args}
        return op


def read(path: Path, detailed: bool = False) -> tuple[ProfiledJob, RankDetail]:
    trace = Trace(path)
    reader = _Reader(detailed)
    is_counted = False
    for events in trace:
        reader.take(events)
        if reader.count > _COUNTED_FROM_OPS and not is_counted:
            _count_ahead(path)
            is_counted = True
    header = trace.header
    steps = Steps(reader.steps)
    if not reader.on_device and (reader.launches or reader.calls):
        raise RailwatchError("the trace has no GPU activity: profile with ProfilerActivity.CUDA")
    groups = _groups(header)
    ops = _of_device(reader, steps, groups) if reader.on_device else _of_host(reader, steps)
    if not ops:
        raise RailwatchError("the trace has no operation in any step")
    ops.sort(key=lambda op: op.start_ns)
    if header.base_ns:
        for op in ops:
            op.start_ns += header.base_ns
            op.end_ns += header.base_ns
    spans = {
        step: (start + header.base_ns, end + header.base_ns) for step, (start, end) in reader.steps.items()
    }
    number = header.distributed.rank
    if number is None and (named := re.search(r"rank[-_]?([0-9]{1,6})(?![0-9])", path.name)):
        number = int(named[1])
    devices = {args.device for op, args in reader.on_device if op.type == "kernel"} - {None}
    rank = ProfiledRank(
        number=number or 0,
        path=str(path),
        host=clean(header.host_name, 255),
        device=f"gpu{devices.pop()}" if len(devices) == 1 else "",
        steps=times.by_step(ops, spans),
        start_ns=ops[0].start_ns,
        end_ns=max(op.end_ns for op in ops),
        on_host=not reader.on_device,
        is_numbered=number is not None,
    )
    rank.add_communication(ops)
    if reader.unrecognized:
        rank.unrecognized_ns = _unrecognized_ns(ops, reader.unrecognized)
    job = ProfiledJob({rank.number: rank}, dict(groups.values()), header.distributed.world_size)
    return job, RankDetail(ops, [OpPair(*each) for each in reader.flows.pairs(header.base_ns)], spans)


def _unrecognized_ns(ops: list[Op], functions: dict[str, str]) -> dict[tuple[int, str], int]:
    sums: Counter[tuple[int, str]] = Counter()
    for op in ops:
        if op.name in functions:
            sums[op.step, functions[op.name]] += op.end_ns - op.start_ns
    return dict(sums)


def _count_ahead(path: Path) -> None:
    """Keeping operations up to the limit would take gigabytes, so a large trace's are counted first."""
    on_device = 0
    on_host = 0
    for events in Trace(path):
        counts = Counter(event.cat for event in events)
        on_device += sum(counts[cat] for cat in _ON_DEVICE | _LAUNCHES)
        on_host += counts["cpu_op"]
        require_within_limit(on_device or on_host)


def _groups(header: Header) -> dict[str, tuple[str, RankGroup]]:
    """By its name in this trace, each group with an id for the whole job. Split groups share a name."""
    listed = header.distributed.pg_config
    if not isinstance(listed, list):
        return {}
    groups = {}
    for each in listed:
        if isinstance(each.ranks, list) and each.ranks:
            name = _AXES.get(each.pg_desc, clean(each.pg_desc.removeprefix("mesh_"), 60))
            groups[each.pg_name] = f"{each.pg_name}@{each.ranks[0]}", RankGroup(name, tuple(each.ranks))
    return groups


def _of_device(reader: _Reader, steps: Steps, groups: dict[str, tuple[str, RankGroup]]) -> list[Op]:
    """Work belongs to the step that launched it. What was launched before the profile began is left out."""
    ops = []
    # NCCL's one kernel for sends and receives also serves all-to-all, which its callers then show.
    may_send = not reader.calls or not reader.calls.isdisjoint(_SENDING)
    for op, args in reader.on_device:
        launch = reader.launches.get(args.correlation)
        if args.correlation > 0 and reader.launches:
            step = None if launch is None else steps.containing(ns(launch))
        else:
            step = steps.latest(op.start_ns)
        if step is None:
            continue
        op.step = step
        if op.kind is OpKind.COLLECTIVE:
            op.group = groups[args.group][0] if args.group in groups else ""
            op.type = args.collective or op.type
            if "SendRecv" in op.name and may_send and args.collective in ("", "coalesced", *_WAYS):
                op.kind = _WAYS.get(args.collective, OpKind.EXCHANGE)
                op.peer = args.destination if op.kind is OpKind.SEND else args.source
        ops.append(op)
    return ops


def _of_host(reader: _Reader, steps: Steps) -> list[Op]:
    """With no device, each thread's outermost operators compute, and Gloo's communicate."""
    ops = []
    for own in reader.on_host.values():
        own.sort(key=lambda each: (each[0].start_ns, -each[0].end_ns))
        ends = sorted(op.end_ns for op, _ in own if not op.name.startswith("gloo:"))
        reached_ns = 0
        peer = None
        called_ns = None
        for op, args in own:
            if args:
                called_ns = op.start_ns
                peer = int(args.inputs[2]) if len(args.inputs) > 2 and str(args.inputs[2]).isdigit() else None
            step = steps.containing(op.start_ns)
            if step is None or op.name.startswith("c10d::"):
                continue
            op.step = step
            if op.name.startswith("gloo:"):
                op.type = op.name.removeprefix("gloo:")
                op.kind = _WAYS.get(op.type, OpKind.COLLECTIVE)
                op.core = "COMMUNICATION"
                ops += _waited_for(op, peer, called_ns, ends) if op.kind.is_point_to_point else [op]
            elif op.end_ns > reached_ns:
                ops.append(op)
                reached_ns = op.end_ns
    return ops


def _waited_for(op: Op, peer: int | None, called_ns: int | None, ends: list[int]) -> list[Op]:
    """A Gloo send or receive stays open while its thread works. Only the time after that is a wait."""
    op.peer = peer
    before = bisect.bisect_right(ends, op.end_ns)
    free_from_ns = max(op.start_ns, ends[before - 1]) if before else op.start_ns
    if op.kind is OpKind.RECEIVE:
        op.start_ns = free_from_ns
        return [op]
    wait = msgspec.structs.replace(
        op, name=f"{op.name}, awaited", kind=OpKind.EXCHANGE, start_ns=free_from_ns
    )
    # The data may have left, and arrived, before the span begins.
    op.start_ns = op.end_ns = called_ns or op.start_ns
    return [op, wait]
