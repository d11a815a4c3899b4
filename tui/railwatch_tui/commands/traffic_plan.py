"""`railwatch traffic plan`, and the reading of the options that it shares with `traffic run`."""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from railwatch.errors import RailwatchError
from railwatch.traffic import presets, script
from railwatch.traffic.plan import leads, messages_per_s
from railwatch.traffic.report import op_name
from railwatch.traffic.script import Script
from railwatch.traffic.translate import FollowerPart, TrafficPlan
from railwatch.util import hostlist, units
from railwatch.util.text import clean, counted, digits, quoted
from railwatch.v1 import traffic_pb2 as pb
from railwatch_tui.commands import output
from railwatch_tui.text.table import table

_ROWS_SHOWN = 64


class PatternOptions(NamedTuple):
    """The options that shape a `--pattern`, as typed. Each default means that the option was not given."""

    sink: str | None = None
    flow: tuple[str, ...] = ()
    op: str | None = None
    size: str | None = None
    seconds: float | None = None
    gbps: float | None = None
    iterations: int | None = None
    queue_pairs: int | None = None
    traffic_class: int | None = None
    ud: bool = False
    bidirectional: bool = False
    validate: bool = False


class TrafficRequest(NamedTuple):
    """The traffic that the command line asks for: a file, or a built-in pattern."""

    file: Path | None
    nodes: str | None
    template: Path | None
    pattern: str | None
    options: PatternOptions


def understand(request: TrafficRequest) -> tuple[Script, list[str]]:
    """The script, and the nodes that were named for its followers."""
    nodes = hostlist.expand(request.nodes or "")
    given = request.options
    if bool(request.file) == bool(request.pattern):
        raise RailwatchError(
            f"give either a file or --pattern, which is one of {', '.join(presets.PATTERNS)}"
        )
    if request.file:
        for name, value in given._asdict().items():
            if value != PatternOptions._field_defaults[name]:
                option = name.replace("_", "-")
                raise RailwatchError(f"--{option} works only with --pattern: set it in the file instead")
        loaded = script.load(request.file, request.template)
        for warning in loaded.warnings:
            print(f"railwatch: warning: {clean(warning)}", file=sys.stderr)
        return loaded, nodes
    if request.template:
        raise RailwatchError("--template works only with a sweep file, not with --pattern")
    assert request.pattern
    name = request.pattern.lower().replace("_", "-").replace("pingpong", "ping-pong")
    if sink := given.sink:
        if name != "incast":
            raise RailwatchError(f"--sink does not apply to {clean(name, 40)}")
        if sink in nodes:
            nodes.remove(sink)
        nodes.insert(0, sink)
    flows = [_flow(text) for text in given.flow]
    nodes = nodes or list(dict.fromkeys(node for flow in flows for node in flow))
    if not nodes:
        raise RailwatchError("--pattern needs --nodes, such as --nodes 'node[1-4]'")
    if unknown := {node for flow in flows for node in flow}.difference(nodes):
        raise RailwatchError(f"--flow names {quoted(min(unknown))}, which is not in --nodes")
    options = presets.PresetOptions(
        name,
        op=given.op,
        message_bytes=None if given.size is None else units.parse_size(given.size),
        gbit_per_s=given.gbps,
        iterations=given.iterations,
        queue_pairs=given.queue_pairs,
        datagram=given.ud,
        bidirectional=given.bidirectional,
        validate=given.validate,
        traffic_class=given.traffic_class or 0,
        flows=tuple((nodes.index(a), nodes.index(b)) for a, b in flows),
    )
    timed = options if given.seconds is None else options._replace(duration_s=given.seconds)
    return presets.script(timed, len(nodes)), nodes


def _flow(text: str) -> tuple[str, str]:
    initiator, _, target = map(str.strip, text.partition(":"))
    if not initiator or not target:
        raise RailwatchError(f"--flow {quoted(text)}: write it as node1:node2")
    return initiator, target


def run(loaded: Script, nodes: list[str], as_json: bool) -> int:
    first = loaded.experiments[0]
    node_of = loaded.assign_nodes(nodes) if nodes else first.plan.aliases
    is_sweep = bool(first.name) or len(loaded.experiments) > 1
    if as_json:
        experiments = [
            {"name": each.name, "followers": _followers(each.plan, node_of)} for each in loaded.experiments
        ]
        document = {"title": loaded.title, "followers": experiments[0]["followers"]}
        output.print_json(document | {"experiments": experiments if is_sweep else []})
        return 0
    output.say(f"{loaded.title}: {_size(first.plan, node_of)}")
    if is_sweep:
        names = (f"  {each.name}" for each in loaded.experiments)
        output.say(
            f"{counted(len(loaded.experiments), 'experiment')}, run one after another:",
            *names,
            "",
            "The first experiment:",
        )
    output.say(*_lines(first.plan, node_of))
    return 0


def _size(plan: TrafficPlan, node_of: Mapping[int, str]) -> str:
    followers = len(plan.followers)
    if not node_of:
        return f"{counted(followers, 'node')}, shown by follower id (give --nodes to name them)"
    nodes = len(set(node_of.values()))
    if nodes < followers:
        return f"{counted(nodes, 'node')}, acting as {followers:,} followers"
    return counted(nodes, "node")


def _followers(plan: TrafficPlan, node_of: Mapping[int, str]) -> list[dict[str, Any]]:
    return [
        {"id": follower, "node": node_of.get(follower), "patterns": list(map(_part, parts))}
        for follower, parts in plan.followers.items()
    ]


def _part(part: FollowerPart) -> dict[str, Any]:
    task = part.task
    return {
        "id": task.pattern,
        "kind": part.kind,
        "connection": "ud" if task.datagram else "rc",
        "ops": [
            {
                "op": op_name(work.operation),
                "message_bytes": work.message_bytes,
                "share": work.share,
                "byte_share": work.share * work.message_bytes / part.sizes.mean,
            }
            for work in task.work
        ],
        "message_bytes": dict(zip(("min", "mean", "max"), part.sizes, strict=True)),
        "arrivals": _arrivals(task) or None,
        **part.timing._asdict(),
        "serves": task.ping_pong.serves if task.HasField("ping_pong") else None,
        "duration_s": task.duration_s,
        "iterations": task.iterations,
        "max_outstanding": task.max_outstanding,
        "batch": task.batch,
        "receive_depth": task.receive_depth,
        "shared_completions": task.shared_completions,
        "must_pin": task.must_pin,
        "cpus": list(task.cpus),
        "queue_pairs": [
            {
                "id": p.id,
                "peer": p.peer,
                "initiator": p.initiator,
                "target": p.target,
                "idle": not (p.sends or p.serves),
            }
            for p in part.pairs
        ],
    }


def _arrivals(task: pb.RdmaTask) -> str:
    """Empty for a closed loop."""
    if not task.pace.arrivals:
        return ""
    return pb.Arrivals.Name(task.pace.arrivals).removeprefix("ARRIVALS_").lower()


def _lines(plan: TrafficPlan, node_of: Mapping[int, str]) -> Iterator[str]:
    def names(followers: list[int]) -> str:
        return hostlist.brief((node_of.get(each, f"follower{each}") for each in followers), 50)

    by_pattern: dict[int, list[FollowerPart]] = defaultdict(list)
    for part in plan.parts:
        by_pattern[part.task.pattern].append(part)
    for identity, parts in list(by_pattern.items())[:_ROWS_SHOWN]:
        initiators = [part for part in parts if leads(part.task)]
        rows = [("FROM", "TO", "QUEUE PAIRS", "OPERATIONS", "CPU")]
        for part in initiators[:_ROWS_SHOWN]:
            task = part.task
            peers = Counter(pair.peer for pair in part.pairs if pair.sends)
            rows.append(
                (
                    names([task.follower]),
                    names(list(peers)),
                    f"{peers.total():,}",
                    _work(part),
                    ",".join(map(str, task.cpus)),
                )
            )
        yield from ("", f"Pattern {identity}: {_heading(initiators[0])}")
        yield from table(rows if initiators[0].task.cpus else [row[:-1] for row in rows])
        if len(initiators) > _ROWS_SHOWN:
            yield f"and {len(initiators) - _ROWS_SHOWN:,} more rows, which --json lists"
    if len(by_pattern) > _ROWS_SHOWN:
        yield from ("", f"And {len(by_pattern) - _ROWS_SHOWN:,} more patterns, which --json lists.")
    if unused := [follower for follower, parts in plan.followers.items() if not parts]:
        yield from ("", f"Not used by any pattern: {names(unused)}")


def _heading(part: FollowerPart) -> str:
    task = part.task
    words = [f"{part.kind} on {'UD' if task.datagram else 'RC'}"]
    depth = task.send_depth * sum(pair.sends for pair in part.pairs)
    in_flight = min(task.max_outstanding or depth, depth or task.max_outstanding)
    counts = 0 < task.iterations < presets.NO_END
    words.append(
        f"{task.iterations:,} iterations within {task.duration_s:g} s" if counts else f"{task.duration_s:g} s"
    )
    if task.delay_s:
        words.append(f"starting after {task.delay_s:g} s")
    if task.margin_s:
        words.append(f"{task.margin_s:g} s of warm-up and of cool-down")
    if in_flight and not task.HasField("ping_pong"):
        words.append(f"{counted(in_flight, 'message')} in flight")
    if task.batch > 1:
        words.append(f"batches of {task.batch}")
    if task.validate:
        words.append("validated")
    return ", ".join(words)


def _work(part: FollowerPart) -> str:
    task = part.task
    ops = [f"{op_name(work.operation)} {units.size(work.message_bytes)}" for work in task.work]
    shared = (f"{work.share:.0%} {op}" for work, op in zip(task.work, ops, strict=True))
    mix = ", ".join(shared if len(ops) > 1 else ops)
    if not task.pace.arrivals:
        return mix
    return f"{mix}; {digits(messages_per_s(task))} messages/s at {_arrivals(task)} intervals"
