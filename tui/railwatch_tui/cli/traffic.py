"""The options and help of `railwatch traffic`."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from railwatch_tui.cli.options import AsJson, BrokerUrl, ConfigFile, settings_of, shared_options

if TYPE_CHECKING:
    from railwatch_tui.commands.traffic_plan import TrafficRequest

traffic = typer.Typer(help="Plan and run RDMA traffic patterns.", no_args_is_help=True)


class Engine(StrEnum):
    VERBS = "verbs"
    PERFTEST = "perftest"


class Memory(StrEnum):
    HOST = "host"
    GPU = "gpu"


File = Annotated[
    Path | None, Argument(metavar="[FILE]", help="verbsmarks' LeaderConfig or ExperimentConfig.")
]
Nodes = Annotated[
    str | None, Option(metavar="HOSTLIST", help="The followers, in order. A node may come twice.")
]
Template = Annotated[
    Path | None, Option(metavar="FILE", help="For a sweep, in place of the one that it names.")
]


def _patterns() -> list[str]:
    from railwatch.traffic.presets import PATTERNS

    return list(PATTERNS)


Pattern = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="In place of a file: bandwidth, ping-pong, incast, uniform-random or explicit.",
        autocompletion=_patterns,
    ),
]
Sink = Annotated[str | None, Option(metavar="NODE", help="Of an incast.  [default: the first]")]
Flows = Annotated[
    list[str] | None, Option("--flow", metavar="A:B", help="Of explicit. Repeatable.  [default: a ring]")
]
Op = Annotated[str | None, Option(metavar="OP", help="write, read, send, write-immediate or send-immediate.")]
Size = Annotated[str | None, Option(metavar="BYTES", help="[default: 64K; 1K on UD; 2 in a ping-pong]")]
Seconds = Annotated[float | None, Option(metavar="S", help="[default: 10]")]
Gbps = Annotated[float | None, Option(metavar="RATE", help="Offer this load.  [default: all that it takes]")]
Iterations = Annotated[int | None, Option(metavar="N", help="Of bandwidth or ping-pong.")]
QueuePairs = Annotated[int | None, Option(metavar="N", help="For each flow of uniform-random or explicit.")]
TrafficClass = Annotated[int | None, Option(metavar="N", help="On RoCE, the DSCP times four.")]
Ud = Annotated[bool, Option("--ud", help="Datagrams, in place of RC.")]
Bidirectional = Annotated[bool, Option("--bidirectional", help="Of bandwidth or explicit.")]
Validate = Annotated[bool, Option("--validate", help="Check the data as it arrives.")]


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
    """Who would send what to whom. It needs no hardware and no broker."""
    from railwatch_tui.commands import traffic_plan

    raise typer.Exit(traffic_plan.run(*traffic_plan.understand(request), as_json))


@traffic.command()
@shared_options(request=_request)
def run(
    context: typer.Context,
    request: "TrafficRequest",
    rail: Annotated[
        str | None,
        Option(metavar="N,N|all", help="Each runs the whole pattern, at once.  [default: the first]"),
    ] = None,
    engine: Annotated[Engine, Option(help="perftest can run bandwidth and ping-pong.")] = Engine.VERBS,
    memory: Annotated[Memory, Option(help="A GPU's takes perftest, built with CUDA.")] = Memory.HOST,
    as_json: AsJson = False,
    config: ConfigFile = None,
    broker: BrokerUrl = None,
) -> None:
    """Load idle nodes with a pattern, and measure every flow."""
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
    """Loss and latency of the last minute's background pings."""
    from railwatch_tui.commands import paths

    raise typer.Exit(paths.run(settings_of(context), as_json))
