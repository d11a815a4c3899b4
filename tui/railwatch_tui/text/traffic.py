"""Traffic runs and background pings in words. The commands and the TUI show the same lines."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from railwatch.fleet.pings import PathState, PingPath, PingPaths
from railwatch.traffic.live import troubles
from railwatch.traffic.report import cpu_note
from railwatch.util import hostlist, units
from railwatch.util.text import counted, digits
from railwatch.v1 import fleet_pb2
from railwatch_tui.text.table import table

if TYPE_CHECKING:
    from railwatch.leader.traffic import TrafficReport, TrafficRun

_Json = dict[str, Any]
_ROWS = 16
MEMORIES = {"host": "host memory", "device": "GPU memory"}


def rate(gbit_per_s: float | None) -> str:
    return units.bit_rate(None if gbit_per_s is None or not 0 <= gbit_per_s < 1e15 else gbit_per_s / 8e-9)


def micros(value_us: float | None) -> str:
    if value_us is None:
        return "-"
    scale, unit = (1e6, "s") if value_us >= 1e6 else (1e3, "ms") if value_us >= 1e3 else (1, "µs")
    return f"{digits(value_us / scale)} {unit}"


def cost(run: "TrafficRun") -> str:
    return f"{counted(len(run.nodes), 'node')} for up to {units.duration(run.expected_s)}"


def progress(run: fleet_pb2.Run) -> str:
    live = run.traffic
    words = [f"{run.rounds_done + 1} of {run.rounds}"] * (run.rounds_done < run.rounds > 1)
    if 0 <= live.elapsed_s <= live.expected_s > 0:
        words.append(f"{digits(live.elapsed_s // 1)} of {digits(live.expected_s)} s")
    else:
        words.append("finishing" if live.expected_s else "setting up")
    if live.points and live.cells:
        last = live.points[-1]
        words.append(rate(last.gbit_per_s) + " as sent" * live.as_sent)
        words += [f"p50 {micros(last.p50_us)}, p99 {micros(last.p99_us)}"] * last.HasField("p50_us")
    return "  ".join(words)


def counters_text(counters: dict[str, int]) -> str:
    return ", ".join(f"{name} +{rise:,}" for name, rise in sorted(counters.items()))


class Results(NamedTuple):
    """In the order in which a command prints them. Any may be empty."""

    details: list[str]
    summary: list[str]
    error: list[str]


def results(report: "TrafficReport") -> Iterator[str]:
    return itertools.chain(*sections(report))


def sections(report: "TrafficReport") -> Results:
    measured = [each for each in report.experiments if each["gbit_per_s"] is not None]
    error = [f"{'FAILED' if report.failed else 'ENDED'}: {report.error}"] if report.error else []
    if not measured:
        return Results([], [], error)
    if report.planned_experiments > 1:
        return Results(list(_sweep(measured, report.planned_experiments)), [], error)
    return Results([*_tables(measured[0]), ""], list(_summary(measured[0])), error)


def _sweep(measured: list[_Json], planned: int) -> Iterator[str]:
    rows = [
        (each["name"] or "", *_figures(each), "CPU" * any(n["cpu_limited"] for n in each["nodes"]))
        for each in measured
    ]
    yield from table([("EXPERIMENT", "THROUGHPUT", "P50", "P99", "LIMIT"), *rows])
    yield f"{len(measured)} of {planned} experiments, in {MEMORIES[measured[0]['memory']]}."
    for each in measured:
        # The LIMIT column says that already.
        shown = cpu_note({node for flow in each["flows"] for node in flow["cpu_limited"]})
        notes = [note for note in each["notes"] if note != shown]
        yield from (f"{each['name']}: {line}" for line in _remarks(each | {"notes": notes}))


def _figures(of: _Json) -> tuple[str, str, str]:
    latency = of["latency"] or {}
    return rate(of["gbit_per_s"]), micros(latency.get("p50_us")), micros(latency.get("p99_us"))


def _ends(flow: _Json) -> Iterator[tuple[str, int]]:
    return zip((flow["initiator"], flow["target"]), flow["followers"], strict=True)


def _in_order(flows: list[_Json]) -> list[_Json]:
    """The slowest first, if there are too many to show."""
    if len(flows) <= _ROWS:
        return flows
    return sorted(flows, key=lambda flow: (not flow["slow"], flow["gbit_per_s"] or 0))


def _tables(experiment: _Json) -> Iterator[str]:
    flows, nodes = _in_order(experiment["flows"]), experiment["nodes"]
    followers: dict[str, set[int]] = defaultdict(set)
    for node, follower in (end for flow in flows for end in _ends(flow)):
        followers[node].add(follower)
    several = len(experiment["patterns"]) > 1
    rows = [
        (
            *[str(flow["pattern"])] * several,
            " → ".join(
                f"{node}#{follower}" if len(followers[node]) > 1 else node for node, follower in _ends(flow)
            ),
            str(flow["rail"]),
            "+".join(dict.fromkeys(op["op"] for op in flow["ops"])),
            *_figures(flow),
            "SLOW" if flow["slow"] else "CPU-limited" * bool(flow["cpu_limited"]),
        )
        for flow in flows[:_ROWS]
    ]
    yield from table([(*["PATTERN"] * several, "FLOW", "RAIL", "OP", "THROUGHPUT", "P50", "P99", ""), *rows])
    if len(flows) > _ROWS:
        yield f"The slowest {_ROWS} of {len(flows):,} flows. The saved run has them all."
    if 2 < len(nodes) <= _ROWS and len(flows) > len(nodes) // 2:
        moved = [
            (n["name"], rate(n["sent_gbit_per_s"]), rate(n["received_gbit_per_s"]), *_figures(n)[1:])
            for n in nodes
        ]
        yield from ("", *table([("NODE", "SENT", "RECEIVED", "P50", "P99"), *moved]))


def _summary(experiment: _Json) -> Iterator[str]:
    flows = _in_order(experiment["flows"])
    total, p50, p99 = _figures(experiment)
    how = [MEMORIES[experiment["memory"]], *["by perftest"] * (experiment["engine"] == "perftest")]
    yield f"Total {total} in {', '.join(how + ['validated'] * experiment['validated'])}."
    if slow := sorted((flow for flow in flows if flow["slow"]), key=lambda flow: flow["gbit_per_s"] or 0):
        worst = "{initiator} → {target} on rail {rail}".format(**slow[0])
        more = f", and {len(slow) - 1:,} more" * (len(slow) > 1)
        yield f"The slow flow{'s' * bool(more)}: {worst}, at {rate(slow[0]['gbit_per_s'])}{more}."
    if (share := experiment["busiest_port_share"] or 0) >= 0.005:
        yield f"The busiest port carried {share:.0%} of its rate."
    if experiment["latency"]:
        yield f"Latency p50 {p50}, p99 {p99}: {' or '.join(dict.fromkeys(f['latency_of'] for f in flows))}."
    yield from _remarks(experiment)


def _remarks(experiment: _Json) -> Iterator[str]:
    risen = [(port, troubles(port["counters"])) for port in experiment["ports"]]
    risen = sorted((each for each in risen if each[1]), key=lambda each: -sum(each[1].values()))
    yield from (f"{port['node']}/{port['port']}: {counters_text(own)}" for port, own in risen[: _ROWS // 2])
    if len(risen) > _ROWS // 2:
        yield f"Counters rose on {len(risen) - _ROWS // 2:,} more ports."
    yield from (f"Note: {note}." for note in experiment["notes"][:_ROWS])


def path_words(path: PingPath) -> tuple[str, str, str]:
    where = f"{path.node} → {path.peer}, {path.port}{' (ICMP)' * (path.method == 'icmp')}"
    if path.state is PathState.UNKNOWN:
        return where, "too few pings yet" if path.sent < 3 else "its peer is not answering pings", ""
    return where, f"{path.lost} of {path.sent} lost", f"p50 {micros(path.p50_us)}, max {micros(path.max_us)}"


def paths_summary(paths: PingPaths) -> str:
    counts = Counter(path.state for path in paths.paths)
    words = ", ".join(f"{counts[state]:,} {state}" for state in PathState if counts[state])
    if icmp := sum(path.method == "icmp" for path in paths.paths):
        words += f" ({icmp:,} by ICMP)"
    words = words or ("no path yet" if paths.on else "off; set ping = true under [monitor]")
    return words + "; TPU interconnect: not probed" * paths.has_tpus


def paths_remarks(paths: PingPaths) -> Iterator[str]:
    yield from (
        f"Suspect {node}'s {port}: its paths in and out are both bad." for node, port in paths.suspects[:8]
    )
    by_cause: dict[str, list[str]] = defaultdict(list)
    for node, cause in paths.troubles.items():
        by_cause[cause].append(node)
    yield from (f"{hostlist.brief(nodes, 40)}: {cause}" for cause, nodes in list(by_cause.items())[:8])
