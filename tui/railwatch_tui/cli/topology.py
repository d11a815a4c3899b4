"""The options and help of `railwatch topology`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from railwatch_tui.cli.options import AsJson, BrokerUrl, ConfigFile, given, settings_of

if TYPE_CHECKING:
    from railwatch_tui.commands.site import Site

topology = typer.Typer(
    help="Where nodes sit, where a job fits, and what a fault costs.", no_args_is_help=True
)

File = Annotated[
    Path | None,
    Argument(
        metavar="[FILE]", help="Slurm's, scontrol's, ibnetdiscover's or kubectl's. By default, the cluster's."
    ),
]
Name = Annotated[
    str | None, Option(metavar="TOPOLOGY", help="Of the file's several. By default, its default.")
]
Tpu = Annotated[Path | None, Option(metavar="FILE", help="Slurm's tpu.yaml.")]
Family = Annotated[
    str | None,
    Option(
        "--type", metavar="TYPE", help="Of tpu.yaml's several. By default, the one that the blocks match."
    ),
]
Without = Annotated[list[str] | None, Option(metavar="HOSTLIST", help="Count these nodes as out too.")]
Offline = Annotated[
    bool, Option("--offline", help="Do not ask the fleet: count every node as healthy and free.")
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
    """Print a topology of any format as `scontrol show topology` does."""
    from railwatch_tui.commands import topology

    raise typer.Exit(topology.show(settings_of(context), file, name, offline, as_json))


@topology.command()
def place(
    context: typer.Context,
    file: File = None,
    layout: Annotated[
        str | None, Option(metavar="TYPE=SHAPE", help="Such as tpu7x=2x2x4. It needs --tpu.")
    ] = None,
    tpu: Tpu = None,
    size: Annotated[int | None, Option(metavar="N", help="Or a number of nodes.")] = None,
    segment: Annotated[
        int | None, Option(metavar="S", help="With --size: place it in pieces of this many.")
    ] = None,
    without: Without = None,
    name: Name = None,
    offline: Offline = False,
    as_json: AsJson = False,
    config: ConfigFile = None,
    broker: BrokerUrl = None,
) -> None:
    """Where a job fits by Slurm's rules. If nowhere, it names the nodes in the way, and exits with 1."""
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
    """How many jobs of each size fit, what each node that is out costs, and which repair wins back most."""
    from railwatch_tui.commands import capacity

    raise typer.Exit(capacity.run(_site(context, file, name, offline), family, without or [], as_json))


@topology.command()
def lint(
    context: typer.Context,
    file: File = None,
    tpu: Tpu = None,
    family: Family = None,
    fabric: Annotated[Path | None, Option(metavar="FILE", help="The output of ibnetdiscover.")] = None,
    name: Name = None,
    offline: Offline = False,
    as_json: AsJson = False,
    config: ConfigFile = None,
    broker: BrokerUrl = None,
) -> None:
    """Check a topology against itself, against tpu.yaml, and against what agents report."""
    from railwatch_tui.commands import topology

    raise typer.Exit(topology.lint(_site(context, file, name, offline), family, as_json))
