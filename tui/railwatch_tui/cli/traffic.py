"""The options and help of `railwatch traffic`."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from railwatch_tui.cli.options import AsJson, BrokerUrl, ConfigFile, settings_of, shared_options

if TYPE_CHECKING:
    from railwatch_tui.commands.traffic_plan import TrafficRequest

traffic = typer.Typer(
    help="""Run RDMA traffic patterns, such as an incast.

    \b
    Examples:
      railwatch traffic run --pattern incast --nodes 'node[1-4]'
      railwatch traffic paths
    """,
    no_args_is_help=True,
)


class Engine(StrEnum):
    VERBS = "verbs"
    PERFTEST = "perftest"


class Memory(StrEnum):
    HOST = "host"
    GPU = "gpu"


File = Annotated[
    Path | None,
    Argument(
        metavar="[FILE]",
        help="A traffic file: a verbsmarks LeaderConfig, or an ExperimentConfig for a sweep. Give this or "
        "--pattern.",
    ),
]
Nodes = Annotated[
    str | None,
    Option(metavar="HOSTLIST", help="The nodes that take part, in order. A node can be named twice."),
]
Template = Annotated[
    Path | None,
    Option(metavar="FILE", help="A sweep's template file.  [default: the one that the sweep names]"),
]


def _patterns() -> list[str]:
    from railwatch.traffic.presets import PATTERNS

    return list(PATTERNS)


Pattern = Annotated[
    str | None,
    Option(
        metavar="NAME",
        autocompletion=_patterns,
        help="A built-in pattern, instead of a file: bandwidth, ping-pong, incast, "
        "uniform-random or explicit.",
    ),
]
Sink = Annotated[
    str | None, Option(metavar="NODE", help="The node that receives an incast.  [default: the first node]")
]
Flows = Annotated[
    list[str] | None,
    Option(
        "--flow",
        metavar="A:B",
        help="A flow from node A to node B, for the explicit pattern. Repeatable.  [default: a ring]",
    ),
]
Op = Annotated[
    str | None,
    Option(
        metavar="OP",
        help="The RDMA operation: write, read, send, write-immediate or send-immediate.  [default: write; "
        "send with --ud or ping-pong]",
    ),
]
Size = Annotated[
    str | None,
    Option(metavar="BYTES", help="The message size.  [default: 64K; 1K with --ud; 2 for ping-pong]"),
]
Seconds = Annotated[float | None, Option(metavar="S", help="How long the pattern runs.  [default: 10]")]
Gbps = Annotated[
    float | None,
    Option(
        metavar="RATE",
        help="The rate that each node sends at, in Gb/s. For an incast, the total of all senders.  "
        "[default: unlimited]",
    ),
]
Iterations = Annotated[
    int | None, Option(metavar="N", help="Stop a bandwidth or ping-pong pattern after this many iterations.")
]
QueuePairs = Annotated[
    int | None,
    Option(metavar="N", help="The number of queue pairs per flow, for uniform-random or explicit."),
]
TrafficClass = Annotated[
    int | None,
    Option(metavar="N", help="The traffic class, from 0 to 255. On RoCE, it is the DSCP times four."),
]
Ud = Annotated[
    bool, Option("--ud", help="Use unreliable datagrams (UD) instead of reliable connections (RC).")
]
Bidirectional = Annotated[
    bool, Option("--bidirectional", help="Send in both directions, for bandwidth or explicit.")
]
Validate = Annotated[bool, Option("--validate", help="Verify the data as it arrives.")]


def _request(
    file: File = None,
    nodes: Nodes = None,
    template: Template = None,
    pattern: Pattern = None,
    sink: Sink = None,
    flows: Flows = None,
    op: Op = None,
    size: Size = None,
    seconds: Seconds = None,
    gbps: Gbps = None,
    iterations: Iterations = None,
    queue_pairs: QueuePairs = None,
    traffic_class: TrafficClass = None,
    ud: Ud = False,
    bidirectional: Bidirectional = False,
    validate: Validate = False,
) -> "TrafficRequest":
    """The options of both `plan` and `run`."""
    from railwatch_tui.commands.traffic_plan import PatternOptions, TrafficRequest

    options = PatternOptions(
        sink=sink,
        flow=tuple(flows or ()),
        op=op,
        size=size,
        seconds=seconds,
        gbps=gbps,
        iterations=iterations,
        queue_pairs=queue_pairs,
        traffic_class=traffic_class,
        ud=ud,
        bidirectional=bidirectional,
        validate=validate,
    )
    return TrafficRequest(file, nodes, template, pattern, options)


@traffic.command()
@shared_options(request=_request)
def plan(request: "TrafficRequest", as_json: AsJson = False, config: ConfigFile = None) -> None:
    """List a pattern's flows, without sending any traffic.

    It needs no hardware and no broker.

    \b
    Examples:
      railwatch traffic plan --pattern incast --nodes 'node[1-8]'
      railwatch traffic plan --pattern explicit --flow node1:node2 --size 1M
    """
    from railwatch_tui.commands import traffic_plan

    raise typer.Exit(traffic_plan.run(*traffic_plan.understand(request), as_json))


@traffic.command()
@shared_options(request=_request)
def run(
    context: typer.Context,
    request: "TrafficRequest",
    rail: Annotated[
        str | None,
        Option(
            metavar="N,N|all",
            help="The rails to use. Each runs the whole pattern, all at the same time. "
            " [default: the first rail]",
        ),
    ] = None,
    engine: Annotated[
        Engine, Option(help="What sends the traffic. perftest runs only bandwidth and ping-pong.")
    ] = Engine.VERBS,
    memory: Annotated[
        Memory, Option(help="Where the buffers are. gpu needs --engine perftest, built with CUDA.")
    ] = Memory.HOST,
    as_json: AsJson = False,
    config: ConfigFile = None,
    broker: BrokerUrl = None,
) -> None:
    """Send traffic between idle nodes, and measure each flow.

    It reports throughput and latency. Ctrl-C ends the run, and keeps the results so far.

    \b
    Examples:
      railwatch traffic run --pattern bandwidth --nodes node1,node2 --rail all
      railwatch traffic run --pattern incast --nodes 'node[1-4]' --sink node4
    """
    from railwatch.leader.traffic import TrafficSettings
    from railwatch.util.units import parse_rails
    from railwatch_tui.commands import traffic_plan, traffic_run

    setting = TrafficSettings(parse_rails(rail), engine is Engine.PERFTEST, memory is Memory.GPU)
    raise typer.Exit(
        traffic_run.run(settings_of(context), *traffic_plan.understand(request), setting, as_json)
    )


@traffic.command()
def paths(
    context: typer.Context, as_json: AsJson = False, config: ConfigFile = None, broker: BrokerUrl = None
) -> None:
    """Show the packet loss and latency of the background pings.

    The results cover the last minute. Pings run only if monitor.ping is set in the monitor's config.

    \b
    Example:
      railwatch traffic paths
    """
    from railwatch_tui.commands import paths

    raise typer.Exit(paths.run(settings_of(context), as_json))
