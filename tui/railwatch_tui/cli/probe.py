"""The options and help of `railwatch probe`."""

from enum import StrEnum
from typing import Annotated

import typer
from typer import Argument, Option

from railwatch_tui.cli.options import AsJson, BrokerUrl, ConfigFile, settings_of

probe = typer.Typer(
    help="""Measure RDMA or collective bandwidth on idle nodes.

    A probe reports the speed, and does not judge it. To find slow parts, use `railwatch check`.

    \b
    Examples:
      railwatch probe rdma node1 node2
      railwatch probe collective 'node[1-8]'
    """,
    no_args_is_help=True,
)


class Backend(StrEnum):
    GLOO = "gloo"
    NCCL = "nccl"
    HCCL = "hccl"


@probe.command()
def rdma(
    context: typer.Context,
    initiator: Annotated[str, Argument(metavar="A", help="The node that sends.")],
    target: Annotated[str, Argument(metavar="B", help="The node that receives.")],
    rail: Annotated[
        int | None, Option(metavar="N", help="Test only this rail.  [default: each rail in turn]")
    ] = None,
    size: Annotated[str, Option(metavar="BYTES", help="The size of each RDMA write.")] = "64K",
    seconds: Annotated[
        float, Option(metavar="S", help="How long to measure the bandwidth of each rail.")
    ] = 2.0,
    as_json: AsJson = False,
    config: ConfigFile = None,
    broker: BrokerUrl = None,
) -> None:
    """Measure RDMA bandwidth and latency between two nodes.

    On each rail, it runs RDMA writes from A to B and then a ping-pong, over one RC queue pair. Both nodes
    must be idle.

    \b
    Examples:
      railwatch probe rdma node1 node2
      railwatch probe rdma node1 node2 --rail 3 --size 1M
    """
    from railwatch_tui.commands import probe

    raise typer.Exit(probe.rdma(settings_of(context), initiator, target, rail, size, seconds, as_json))


@probe.command()
def collective(
    context: typer.Context,
    nodes: Annotated[
        str, Argument(metavar="HOSTLIST", help="The nodes that take part, such as 'node[1-8]'.")
    ],
    backend: Annotated[
        Backend | None,
        Option(help="The collective library.  [default: nccl on GPUs, hccl on NPUs, otherwise gloo]"),
    ] = None,
    size: Annotated[str, Option(metavar="BYTES", help="The size of each rank's buffer.")] = "64M",
    iterations: Annotated[int, Option(metavar="N", help="The number of timed all-reduces.")] = 10,
    as_json: AsJson = False,
    config: ConfigFile = None,
    broker: BrokerUrl = None,
) -> None:
    """Run an all-reduce, and measure its bus bandwidth.

    It also verifies the values that the all-reduce computes. The nodes must be idle.

    \b
    Examples:
      railwatch probe collective 'node[1-8]'
      railwatch probe collective node1,node2 --size 1G --iterations 20
    """
    from railwatch_tui.commands import probe

    raise typer.Exit(probe.collective(settings_of(context), nodes, backend, size, iterations, as_json))
