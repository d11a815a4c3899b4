"""The options and help of `railwatch fabric`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from railwatch_tui.cli.options import AsJson, BrokerUrl, ConfigFile, settings_of

fabric = typer.Typer(
    help="""Show the switches and links, and accept changes.

    \b
    Exit status of show and links:
      0  Every link is up, or only congested.
      1  A switch is down, or a link is down, flapping, degraded or has errors.
      2  A state is unknown or out of date, or the command could not run.

    \b
    Examples:
      railwatch fabric show
      railwatch fabric links
    """,
    no_args_is_help=True,
)

Part = Annotated[
    str | None,
    Argument(metavar="[NAME]", help="A switch's name or GUID, or a node's name.  [default: all]"),
]
SavedFabric = Annotated[
    Path | None,
    Option("--fabric", metavar="FILE", help="Read this saved output of ibnetdiscover, and not the monitor."),
]
Limit = Annotated[
    int | None,
    Option(
        metavar="N",
        min=0,
        help="Show at most N rows of a list, or all with 0.  [default: 40; all with --json]",
    ),
]


@fabric.command()
def show(
    context: typer.Context,
    name: Part = None,
    limit: Annotated[
        int | None,
        Option(
            metavar="N",
            min=0,
            help="Show at most N rows of each list, or all with 0. JSON always has all.  [default: 40]",
        ),
    ] = None,
    file: SavedFabric = None,
    as_json: AsJson = False,
    config: ConfigFile = None,
    broker: BrokerUrl = None,
) -> None:
    """Show the switches by tier, and the faulty links.

    With the name of a switch or a node, it shows each of its ports. The fabric comes from the monitor. With
    no monitor, it comes from the config's `fabric` file, and every state is unknown.

    \b
    Examples:
      railwatch fabric show
      railwatch fabric show leaf3
      railwatch fabric show --fabric ibnetdiscover.txt
    """
    from railwatch_tui.commands import fabric

    raise typer.Exit(fabric.show(settings_of(context), file, name, limit, as_json))


@fabric.command()
def links(
    context: typer.Context,
    name: Part = None,
    limit: Limit = None,
    file: SavedFabric = None,
    as_json: AsJson = False,
    config: ConfigFile = None,
    broker: BrokerUrl = None,
) -> None:
    """List the links: the worst first, and then the busiest.

    \b
    Examples:
      railwatch fabric links
      railwatch fabric links node7
      railwatch fabric links --limit 0 --json
    """
    from railwatch_tui.commands import fabric

    raise typer.Exit(fabric.links(settings_of(context), file, name, limit, as_json))


@fabric.command()
def accept(
    context: typer.Context,
    parts: Annotated[
        list[str] | None,
        Argument(metavar="[PART]...", help="A switch, a node, or one end of a link as NAME:PORT."),
    ] = None,
    everything: Annotated[bool, Option("--all", help="Accept every change in the fabric.")] = False,
    as_json: AsJson = False,
    config: ConfigFile = None,
    broker: BrokerUrl = None,
) -> None:
    """Accept a planned change, such as a removed cable.

    The monitor stops expecting the part's missing links and switches, and takes its present rates as the
    expected ones. Their faults clear. It needs the operator's certificate. With no PART and no --all, it
    changes nothing, lists the links that differ from the expected fabric, and exits with 2.

    \b
    Examples:
      railwatch fabric accept leaf3:41
      railwatch fabric accept spine4 node7
      railwatch fabric accept --all
    """
    from railwatch_tui.commands import fabric

    raise typer.Exit(fabric.accept(settings_of(context), parts or [], everything, as_json))
