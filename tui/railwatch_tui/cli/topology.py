"""The options and help of `railwatch topology`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from railwatch_tui.cli.options import AsJson, BrokerUrl, ConfigFile, given, settings_of

if TYPE_CHECKING:
    from railwatch_tui.commands.site import Site

topology = typer.Typer(
    help="""Show the topology, where a job fits, and lost capacity.

    \b
    Examples:
      railwatch topology show
      railwatch topology capacity
    """,
    no_args_is_help=True,
)

File = Annotated[
    Path | None,
    Argument(
        metavar="[FILE]",
        help="A topology: Slurm's topology.conf or topology.yaml, or the output of scontrol, ibnetdiscover, "
        "iblinkinfo or kubectl.  [default: the cluster's]",
    ),
]
Name = Annotated[
    str | None,
    Option(
        metavar="TOPOLOGY",
        help="Which topology to use, if the file has several.  [default: the file's default]",
    ),
]
Tpu = Annotated[
    Path | None,
    Option(metavar="FILE", help="Slurm's tpu.yaml, which defines the TPU types and their shapes."),
]
Family = Annotated[
    str | None,
    Option(
        "--type",
        metavar="TYPE",
        help="Which TPU type of tpu.yaml to use.  [default: the type that matches the block size]",
    ),
]
Without = Annotated[
    list[str] | None, Option(metavar="HOSTLIST", help="Treat these nodes as out of service too. Repeatable.")
]
Offline = Annotated[
    bool, Option("--offline", help="Ignore the fleet's live state, and treat every node as healthy and free.")
]


def _site(context: typer.Context, file: Path | None, name: str | None, offline: bool) -> "Site":
    from railwatch_tui.commands import site

    return site.load(settings_of(context), file, name, given(context, "broker") is not None, offline)


@topology.command()
def show(
    context: typer.Context,
    file: File = None,
    name: Name = None,
    offline: Offline = False,
    as_json: AsJson = False,
    config: ConfigFile = None,
    broker: BrokerUrl = None,
) -> None:
    """Print a topology as `scontrol show topology` does.

    \b
    Examples:
      railwatch topology show
      railwatch topology show topology.conf --offline
    """
    from railwatch_tui.commands import topology

    raise typer.Exit(topology.show(settings_of(context), file, name, offline, as_json))


@topology.command()
def place(
    context: typer.Context,
    file: File = None,
    layout: Annotated[
        str | None,
        Option(metavar="TYPE=SHAPE", help="The job's TPU layout, such as tpu7x=2x2x4. Needs --tpu."),
    ] = None,
    tpu: Tpu = None,
    size: Annotated[
        int | None, Option(metavar="N", help="The job's size in nodes. Give this or --layout.")
    ] = None,
    segment: Annotated[
        int | None, Option(metavar="S", help="Place the job in segments of this many nodes. Needs --size.")
    ] = None,
    without: Without = None,
    name: Name = None,
    offline: Offline = False,
    as_json: AsJson = False,
    config: ConfigFile = None,
    broker: BrokerUrl = None,
) -> None:
    """Show where a job would fit, by Slurm's rules.

    If the job fits nowhere, it names the unavailable nodes that keep it from fitting, and exits with 1.

    \b
    Examples:
      railwatch topology place --size 4
      railwatch topology place --size 4 --segment 2 --without node1
    """
    from railwatch_tui.commands import place

    job = place.JobShape(layout, size, segment)
    raise typer.Exit(place.run(_site(context, file, name, offline), job, without or [], as_json))


@topology.command()
def capacity(
    context: typer.Context,
    file: File = None,
    tpu: Tpu = None,
    family: Family = None,
    without: Without = None,
    name: Name = None,
    offline: Offline = False,
    as_json: AsJson = False,
    config: ConfigFile = None,
    broker: BrokerUrl = None,
) -> None:
    """Show how many jobs of each size fit.

    It also shows the impact of each node that is out of service, and which repair would regain the most
    capacity.

    \b
    Examples:
      railwatch topology capacity
      railwatch topology capacity topology.conf --offline --without node5
    """
    from railwatch_tui.commands import capacity

    raise typer.Exit(capacity.run(_site(context, file, name, offline), family, without or [], as_json))


@topology.command()
def lint(
    context: typer.Context,
    file: File = None,
    tpu: Tpu = None,
    family: Family = None,
    fabric: Annotated[
        Path | None,
        Option(metavar="FILE", help="The output of ibnetdiscover or iblinkinfo, to compare with."),
    ] = None,
    name: Name = None,
    offline: Offline = False,
    as_json: AsJson = False,
    config: ConfigFile = None,
    broker: BrokerUrl = None,
) -> None:
    """Check a topology for mistakes.

    It checks the topology itself, and compares it with tpu.yaml, the cabling and what the agents report. The
    exit status is 1 if it finds a problem.

    \b
    Examples:
      railwatch topology lint
      railwatch topology lint topology.conf --offline
    """
    from railwatch_tui.commands import topology

    raise typer.Exit(topology.lint(_site(context, file, name, offline), family, as_json))


@topology.command()
def export(
    context: typer.Context,
    fabric: Annotated[
        Path | None,
        Option(
            metavar="FILE", help="The output of ibnetdiscover or iblinkinfo.  [default: the cluster's fabric]"
        ),
    ] = None,
    nodes: Annotated[
        str | None, Option(metavar="HOSTLIST", help="The nodes to list.  [default: the cluster's]")
    ] = None,
    offline: Annotated[bool, Option("--offline", help="Do not ask the broker. Needs --fabric.")] = False,
    as_json: AsJson = False,
    config: ConfigFile = None,
    broker: BrokerUrl = None,
) -> None:
    """Print a topology.conf for Slurm from the discovered fabric.

    Leaves that hold the same nodes become one switch, so that each node is under one leaf. Hosts that are not
    the cluster's nodes are left out.

    \b
    Examples:
      railwatch topology export
      railwatch topology export --fabric ibnetdiscover.txt --offline
    """
    from railwatch_tui.commands import topology_export

    broker_given = given(context, "broker") is not None
    raise typer.Exit(topology_export.run(settings_of(context), nodes, broker_given, offline, as_json))
