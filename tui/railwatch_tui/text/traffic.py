"""Traffic runs and background pings in words. The commands and the TUI show the same lines."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from railwatch.fleet.pings import PathState, PingPath, PingPaths
from railwatch.traffic import verdict
from railwatch.traffic.report import common_end, cpu_note
from railwatch.traffic.results import ExperimentResult, FlowResult, NodeResult
from railwatch.traffic.tally import risen_counters
from railwatch.util import hostlist, units
from railwatch.util.text import counted, digits
from railwatch.v1 import fleet_pb2
from railwatch_tui.text.progress import Progress
from railwatch_tui.text.table import table
from railwatch_tui.text.tones import Toned

if TYPE_CHECKING:
    from railwatch.leader.traffic import TrafficReport, TrafficRun

_MAX_ROWS = 16
_MAX_REMARKS = 8
RESULT_TONES: dict[str, str] = {
    verdict.Result.SLOW: "bad",
    verdict.Result.ERRORS: "warn",
    verdict.Result.INCONCLUSIVE: "unknown",
    verdict.Result.GOOD: "good",
}
MEMORIES = {"host": "host memory", "device": "GPU memory"}
# By a flow's `latency_of`, which is a value in the JSON.
_LATENCIES = {
    "half the round trip": "as half the round trip",
    "post to completion": "from posting a message until it completes",
    "post to local send": "from posting a message until the NIC has sent it",
    "due time to completion": "from a message's scheduled time until it completes",
    "due time to local send": "from a message's scheduled time until the NIC has sent it",
}


def rate(gbit_per_s: float | None) -> str:
    return units.bit_rate(None if gbit_per_s is None or not 0 <= gbit_per_s < 1e15 else gbit_per_s / 8e-9)


def micros(value_us: float | None) -> str:
    if value_us is None:
        return "-"
    if value_us >= 1e6:
        return f"{digits(value_us / 1e6)} s"
    if value_us >= 1e3:
        return f"{digits(value_us / 1e3)} ms"
    return f"{digits(value_us)} µs"


def cost(run: "TrafficRun") -> str:
    """How many nodes the run will load, and for how long."""
    return f"{counted(len(run.nodes), 'node')} for up to {units.duration(run.expected_s)}"


def progress(run: fleet_pb2.Run) -> Progress:
    live = run.traffic
    words = []
    if run.rounds > 1 and run.rounds_done < run.rounds:
        words.append(f"experiment {run.rounds_done + 1} of {run.rounds}")
    if not live.expected_s:
        words.append("setting up")
    if live.points and live.cells:
        last = live.points[-1]
        words.append(rate(last.gbit_per_s) + (" sent (losses not counted)" if live.as_sent else ""))
        if last.HasField("p50_us"):
            words.append(f"p50 {micros(last.p50_us)}, p99 {micros(last.p99_us)}")
    doing = ", ".join(words) or "starting"
    if live.HasField("left_s"):
        return Progress.timed(doing, max(0.0, live.total_s - live.left_s), live.left_s)
    # An older leader gives only the times of the present experiment.
    left_s = max(0.0, live.expected_s - live.elapsed_s) if live.expected_s and run.rounds <= 1 else None
    return Progress.timed(doing, live.elapsed_s, left_s)


def counters_text(counters: dict[str, int]) -> str:
    return ", ".join(f"{name} +{rise:,}" for name, rise in sorted(counters.items()))


class Sections(NamedTuple):
    """A run's results as lines, in the order in which a command prints them. Any section may be empty."""

    details: list[str]
    summary: list[str]
    # Of a single experiment that ran without a failure.
    verdict: list[str]
    error: list[str]


def results(report: "TrafficReport") -> Iterator[str]:
    return itertools.chain(*sections(report))


def sections(report: "TrafficReport") -> Sections:
    measured = [each for each in report.experiments if each.gbit_per_s is not None]
    error: list[str] = []
    if report.error:
        error = [Toned(("FAILED", "bad") if report.failed else ("ENDED EARLY", "warn"), f": {report.error}")]
    if not measured:
        return Sections([], [], [], error)
    if report.planned_experiments > 1:
        return Sections(list(_sweep(measured, report.planned_experiments)), [], [], error)
    experiment = measured[0]
    details = [*_flow_table(experiment), *_node_table(experiment), ""]
    summary = list(_summary(experiment, has_verdict=not report.failed))
    return Sections(details, summary, [] if report.failed else _verdict(experiment), error)


def _verdict(experiment: ExperimentResult) -> list[str]:
    result, (first, *rest) = verdict.judge(experiment)
    return [Toned("Verdict: ", (result, RESULT_TONES[result]), f". {first}"), *rest]


def _sweep(measured: list[ExperimentResult], planned: int) -> Iterator[str]:
    rows = []
    for each in measured:
        limit = "CPU" if any(node.cpu_limited for node in each.nodes) else ""
        rows.append((each.name or "", rate(each.gbit_per_s), *_p50_and_p99(each), limit))
    yield from table(rows, heading=("EXPERIMENT", "THROUGHPUT", "P50", "P99", "LIMITED BY"))
    yield f"{len(measured)} of {planned} experiments were measured, in {MEMORIES[measured[0].memory]}."
    for each in measured:
        # The LIMITED BY column says that already.
        shown = cpu_note({node for flow in each.flows for node in flow.cpu_limited})
        notes = [note for note in each.notes if note != shown]
        yield from (f"{each.name}: {line}" for line in _remarks(each, notes))


def _p50_and_p99(result: ExperimentResult | FlowResult | NodeResult) -> tuple[str, str]:
    if result.latency is None:
        return micros(None), micros(None)
    return micros(result.latency.p50_us), micros(result.latency.p99_us)


def _ends(flow: FlowResult) -> Iterator[tuple[str, int]]:
    """The node and the follower id of the initiator, and then of the target."""
    return zip((flow.initiator, flow.target), flow.followers, strict=True)


def _in_order(flows: list[FlowResult]) -> list[FlowResult]:
    """The slowest first, if there are too many to show."""
    if len(flows) <= _MAX_ROWS:
        return flows
    return sorted(flows, key=lambda flow: (not flow.slow, flow.gbit_per_s or 0))


def _flow_table(experiment: ExperimentResult) -> Iterator[str]:
    flows = _in_order(experiment.flows)
    followers: dict[str, set[int]] = defaultdict(set)
    for flow in flows:
        for node, follower in _ends(flow):
            followers[node].add(follower)
    heading = ("PATTERN", "FLOW", "RAIL", "OP", "THROUGHPUT", "P50", "P99", "")
    rows = []
    for flow in flows[:_MAX_ROWS]:
        ends = (f"{node}#{follower}" if len(followers[node]) > 1 else node for node, follower in _ends(flow))
        ops = "+".join(dict.fromkeys(op.op for op in flow.ops))
        rows.append(
            (
                str(flow.pattern),
                " → ".join(ends),
                str(flow.rail),
                ops,
                rate(flow.gbit_per_s),
                *_p50_and_p99(flow),
                _mark(flow),
            )
        )
    first = 0 if len(experiment.patterns) > 1 else 1
    yield from table([row[first:] for row in rows], heading=heading[first:])
    if len(flows) > _MAX_ROWS:
        yield f"These are the slowest {_MAX_ROWS} of {len(flows):,} flows. The saved run has them all."


def _mark(flow: FlowResult) -> str:
    if flow.slow:
        return Toned(("SLOW", "bad"))
    return "CPU-limited" if flow.cpu_limited else ""


def _node_table(experiment: ExperimentResult) -> list[str]:
    """Empty if the nodes are only paired off, because the table of flows then says the same."""
    nodes = experiment.nodes
    if not 2 < len(nodes) <= _MAX_ROWS or len(experiment.flows) <= len(nodes) // 2:
        return []
    rows = [
        (node.name, rate(node.sent_gbit_per_s), rate(node.received_gbit_per_s), *_p50_and_p99(node))
        for node in nodes
    ]
    return ["", *table(rows, heading=("NODE", "SENT", "RECEIVED", "P50", "P99"))]


def _summary(experiment: ExperimentResult, has_verdict: bool) -> Iterator[str]:
    flows = _in_order(experiment.flows)
    how = [MEMORIES[experiment.memory]]
    if experiment.engine == "perftest":
        how.append("measured by perftest")
    if experiment.validated:
        how.append("data validated")
    yield f"Total throughput {rate(experiment.gbit_per_s)}, with buffers in {', '.join(how)}."
    share = experiment.busiest_port_share or 0
    # Less would be printed as 0%.
    if share >= 0.005:
        yield f"The busiest port carried {share:.0%} of its link rate."
    if experiment.latency:
        p50, p99 = _p50_and_p99(experiment)
        measured = " or ".join(
            dict.fromkeys(_LATENCIES.get(flow.latency_of, flow.latency_of) for flow in flows)
        )
        yield f"Latency p50 {p50}, p99 {p99}, measured {measured}."
    # The verdict names that port.
    in_verdict = common_end(experiment.flows) if has_verdict else None
    yield from _remarks(experiment, [note for note in experiment.notes if note != in_verdict])


def _remarks(experiment: ExperimentResult, notes: list[str]) -> Iterator[str]:
    risen = [(port, risen_counters(port.counters)) for port in experiment.ports]
    risen = sorted((each for each in risen if each[1]), key=lambda each: -sum(each[1].values()))
    for port, own in risen[:_MAX_REMARKS]:
        yield f"Errors or congestion on {port.node}/{port.port}: {counters_text(own)}"
    if len(risen) > _MAX_REMARKS:
        yield f"Error or congestion counters increased on {len(risen) - _MAX_REMARKS:,} more ports."
    yield from (f"Note: {note}." for note in notes[:_MAX_ROWS])


def path_words(path: PingPath) -> tuple[str, str, str]:
    """Three columns: the path, its loss and its latency."""
    where = f"{path.node} → {path.peer}, {path.port}"
    if path.method == "icmp":
        where += " (ICMP)"
    if path.state is PathState.UNKNOWN:
        return where, "too few pings yet" if path.sent < 3 else f"{path.peer} is not answering pings", ""
    return (
        where,
        f"{path.lost} of {path.sent} pings lost",
        f"p50 {micros(path.p50_us)}, max {micros(path.max_us)}",
    )


def paths_summary(paths: PingPaths) -> str:
    counts = Counter(path.state for path in paths.paths)
    words = ", ".join(f"{counts[state]:,} {state}" for state in PathState if counts[state])
    if icmp := sum(path.method == "icmp" for path in paths.paths):
        words += f" ({icmp:,} by ICMP)"
    words = words or ("no results yet" if paths.on else "off; set ping = true under [monitor]")
    if paths.has_tpus:
        words += "; TPU interconnect: not probed"
    return words


def paths_remarks(paths: PingPaths) -> Iterator[str]:
    yield from (
        f"Check {port} of {node}: pings to it and from it are lossy or slow."
        for node, port in paths.suspects[:_MAX_REMARKS]
    )
    by_cause: dict[str, list[str]] = defaultdict(list)
    for node, cause in paths.troubles.items():
        by_cause[cause].append(node)
    yield from (
        f"{hostlist.brief(nodes, 40)}: {cause}" for cause, nodes in list(by_cause.items())[:_MAX_REMARKS]
    )
