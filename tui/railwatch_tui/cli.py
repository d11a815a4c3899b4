"""The command line: options and help only."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from railwatch import __version__
from railwatch.errors import RailwatchError
from railwatch.text import clean

if TYPE_CHECKING:
    from railwatch.config import Config

app = typer.Typer(rich_markup_mode=None, pretty_exceptions_enable=False, add_completion=False)
probe = typer.Typer(help="Load idle nodes and measure them.", no_args_is_help=True)
faults = typer.Typer(help="List and clear faults.", no_args_is_help=True)
app.add_typer(probe, name="probe")
app.add_typer(faults, name="faults")

ConfigFile = Annotated[
    Path | None, Option("--config", metavar="FILE", help="TOML config.  [default: $RAILWATCH_CONFIG]")
]
BrokerUrl = Annotated[
    str | None, Option("--broker", metavar="URL", help="mqtt://host:port or mqtts://host:port.")
]
TopologyFile = Annotated[
    Path | None, Option("--topology", metavar="FILE", help="Slurm's topology.yaml or topology.conf.")
]
AsJson = Annotated[bool, Option("--json", help="Print one JSON document.")]
SomeNodes = Annotated[str | None, Argument(metavar="[HOSTLIST]", help="Such as node[1-8]. By default, all.")]
Headless = Annotated[bool, Option("--headless", help="No TUI: print 'ready', and run until interrupted.")]
Folder = Annotated[Path | None, Option("--dir", metavar="DIR", help="Where its config, state and logs go.")]


class Backend(StrEnum):
    GLOO = "gloo"
    NCCL = "nccl"
    HCCL = "hccl"


def _given(context: typer.Context, name: str) -> str | None:
    """A common option counts before the command's name as well as after it."""
    value = context.params.get(name)
    value = context.find_root().params.get(name) if value is None else value
    return None if value is None else str(value)


def _path(context: typer.Context, name: str) -> Path | None:
    return Path(text) if (text := _given(context, name)) else None


def _settings(context: typer.Context) -> "Config":
    from railwatch import config

    settings = config.load(_path(context, "config"), _given(context, "broker"))
    settings.topology = _path(context, "topology") or settings.topology
    return settings


@app.callback(invoke_without_command=True)
def tui(
    context: typer.Context,
    config: ConfigFile = None,
    broker: BrokerUrl = None,
    topology: TopologyFile = None,
    version: Annotated[bool, Option("--version", help="Print the version.")] = False,
) -> None:
    """Which part of the cluster is broken, and what to do next. With no command, the live view.

    Exit status: 0 fine, 1 something should be drained or a probe failed, 2 bad input, or it could
    not be done or known.
    """
    if version:
        print(f"railwatch {__version__}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        from railwatch_tui.commands import watch

        raise typer.Exit(watch.run(_settings(context)))


@app.command()
def up(
    context: typer.Context,
    config: ConfigFile = None,
    broker: BrokerUrl = None,
    topology: TopologyFile = None,
    headless: Headless = False,
    folder: Folder = None,
) -> None:
    """Watch this machine: a broker, an agent, a monitor and the live view."""
    from railwatch_tui.commands import up

    raise typer.Exit(up.run(_settings(context), _given(context, "broker"), headless, folder))


@app.command()
def demo(
    context: typer.Context,
    nodes: Annotated[int, Option(metavar="N", help="How many, up to 256.")] = 64,
    seed: Annotated[int, Option(metavar="S")] = 0,
    fault: Annotated[
        list[str] | None,
        Option(
            metavar="KIND:TARGET", help="Such as xid79:node7/gpu3, flap:node2/nic0 or lost:node9. Repeatable."
        ),
    ] = None,
    headless: Headless = False,
    folder: Folder = None,
    config: ConfigFile = None,
    broker: BrokerUrl = None,
) -> None:
    """Real agents on a simulated fleet, with faults that come and go."""
    from railwatch_tui.commands import demo

    options = demo.Options(nodes, seed, fault or [], headless, folder)
    raise typer.Exit(demo.run(_settings(context), _given(context, "broker"), options))


@app.command()
def scan(
    context: typer.Context,
    root: Annotated[Path, Option(metavar="DIR", help="Where to find sys/, proc/ and dev/kmsg.")] = Path("/"),
    kernel_log: Annotated[
        Path | None, Option(metavar="FILE", help="A saved log, in place of dev/kmsg.")
    ] = None,
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """One look at this node, with no broker and no stored state."""
    from railwatch_tui.commands import scan

    raise typer.Exit(scan.run(_path(context, "config"), root, kernel_log, as_json))


@app.command()
def status(
    context: typer.Context,
    nodes: SomeNodes = None,
    as_json: AsJson = False,
    config: ConfigFile = None,
    broker: BrokerUrl = None,
    topology: TopologyFile = None,
) -> None:
    """The fleet now. Waits for a heartbeat from each node, which takes up to seven seconds."""
    from railwatch_tui.commands import status

    raise typer.Exit(status.run(_settings(context), nodes, as_json))


@faults.command("list")
def list_faults(
    context: typer.Context,
    nodes: SomeNodes = None,
    as_json: AsJson = False,
    config: ConfigFile = None,
    broker: BrokerUrl = None,
) -> None:
    """Every open fault, worst first, with its evidence and next step."""
    from railwatch_tui.commands import faults

    raise typer.Exit(faults.list_faults(_settings(context), nodes, as_json))


@faults.command()
def clear(
    context: typer.Context,
    node: Annotated[str, Argument(metavar="NODE")],
    fault: Annotated[
        str, Argument(metavar="FAULT", help="Its id, or its code if the node has only one such.")
    ],
    config: ConfigFile = None,
    broker: BrokerUrl = None,
) -> None:
    """Clear a fault after a reset or a repair. One that is still there comes back."""
    from railwatch_tui.commands import faults

    raise typer.Exit(faults.clear(_settings(context), node, fault))


@probe.command()
def rdma(
    context: typer.Context,
    initiator: Annotated[str, Argument(metavar="A", help="The node that writes.")],
    target: Annotated[str, Argument(metavar="B")],
    rail: Annotated[int | None, Option(metavar="N", help="By default, each rail in turn.")] = None,
    size: Annotated[str, Option(metavar="BYTES", help="Of each write.")] = "64K",
    seconds: Annotated[float, Option(metavar="S", help="For each measurement.")] = 2.0,
    as_json: AsJson = False,
    config: ConfigFile = None,
    broker: BrokerUrl = None,
) -> None:
    """RC write bandwidth and ping-pong latency from A to B."""
    from railwatch_tui.commands import probe

    raise typer.Exit(probe.rdma(_settings(context), initiator, target, rail, size, seconds, as_json))


@probe.command()
def collective(
    context: typer.Context,
    nodes: Annotated[str, Argument(metavar="HOSTLIST")],
    backend: Annotated[
        Backend | None, Option(help="By default the accelerators' own, or gloo without any.")
    ] = None,
    size: Annotated[str, Option(metavar="BYTES", help="Of each rank's buffer.")] = "64M",
    iterations: Annotated[int, Option(metavar="N")] = 10,
    as_json: AsJson = False,
    config: ConfigFile = None,
    broker: BrokerUrl = None,
) -> None:
    """An all-reduce with checked values, and its bus bandwidth."""
    from railwatch_tui.commands import probe

    raise typer.Exit(probe.collective(_settings(context), nodes, backend, size, iterations, as_json))


@app.command()
def init(
    context: typer.Context,
    nodes: Annotated[str, Option(metavar="HOSTLIST")],
    broker_host: Annotated[str, Option(metavar="HOST[:PORT]", help="As the nodes reach it.")],
    cluster: Annotated[str | None, Option(metavar="NAME", help="[default: default]")] = None,
    folder: Annotated[Path, Option("--dir", metavar="DIR")] = Path("railwatch-cluster"),
    topology: TopologyFile = None,
    config: ConfigFile = None,
) -> None:
    """Write certificates, Mosquitto's config and ACL, and each role's config for a real cluster.

    Run it again to add nodes. It overwrites nothing that it wrote before.
    """
    from railwatch_tui.commands import init

    raise typer.Exit(init.run(_settings(context), cluster, nodes, broker_host, folder))


def main() -> None:
    # A terminal that cannot show a glyph should still get the verdict.
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        app(prog_name="railwatch")
    except RailwatchError as error:
        print(f"railwatch: {clean(str(error), 1000)}", file=sys.stderr)
        sys.exit(2)
