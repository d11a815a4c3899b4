"""The command line: options and help only."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from railwatch import __version__
from railwatch.errors import RailwatchError
from railwatch.util.text import clean
from railwatch_tui.cli import check, faults, jobs, traffic
from railwatch_tui.cli import cluster as cluster_cli
from railwatch_tui.cli import topology as topology_cli
from railwatch_tui.cli.options import (
    AsJson,
    BrokerUrl,
    ConfigFile,
    Folder,
    Headless,
    SomeNodes,
    TopologyFile,
    given,
    path_of,
    settings_of,
)
from railwatch_tui.commands import streams

app = typer.Typer(rich_markup_mode=None, pretty_exceptions_enable=False, add_completion=True)
probe = typer.Typer(help="Load idle nodes and measure them.", no_args_is_help=True)
app.add_typer(probe, name="probe")
app.add_typer(faults.faults, name="faults")
app.add_typer(faults.maintenance, name="maintenance")
app.add_typer(jobs.job, name="job")
app.add_typer(topology_cli.topology, name="topology")
app.add_typer(traffic.traffic, name="traffic")
app.add_typer(check.check, name="check")
app.add_typer(cluster_cli.slurm, name="slurm")
app.command()(faults.evidence)
app.command()(cluster_cli.alerts)
app.command()(cluster_cli.history)
app.command()(cluster_cli.doctor)
app.command()(cluster_cli.inventory)
app.command()(cluster_cli.retire)


class Backend(StrEnum):
    GLOO = "gloo"
    NCCL = "nccl"
    HCCL = "hccl"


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

        raise typer.Exit(watch.run(settings_of(context)))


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

    settings = settings_of(context, joins_up=False)
    named = path_of(context, "topology")
    raise typer.Exit(up.run(settings, given(context, "broker"), named, headless, folder))


@app.command()
def demo(
    context: typer.Context,
    nodes: Annotated[int, Option(metavar="N", help="How many, up to 20,000.")] = 64,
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

    options = demo.DemoOptions(nodes, seed, fault or [], headless, folder)
    raise typer.Exit(demo.run(settings_of(context, joins_up=False), given(context, "broker"), options))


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

    raise typer.Exit(scan.run(path_of(context, "config"), root, kernel_log, as_json))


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

    raise typer.Exit(status.run(settings_of(context), nodes, as_json))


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

    raise typer.Exit(probe.rdma(settings_of(context), initiator, target, rail, size, seconds, as_json))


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

    raise typer.Exit(probe.collective(settings_of(context), nodes, backend, size, iterations, as_json))


@app.command()
def init(
    context: typer.Context,
    nodes: Annotated[str, Option(metavar="HOSTLIST")],
    broker_host: Annotated[str, Option(metavar="HOST[:PORT]", help="As the nodes reach it.")],
    cluster: Annotated[str | None, Option(metavar="NAME", help="[default: default]")] = None,
    folder: Annotated[Path, Option("--dir", metavar="DIR")] = Path("railwatch-cluster"),
    topology: TopologyFile = None,
    slurm: Annotated[
        bool, Option("--slurm", help="Have the monitor follow Slurm. It drains nothing yet.")
    ] = False,
    config: ConfigFile = None,
) -> None:
    """Write certificates, Mosquitto's config and ACL, and each role's config for a real cluster.

    Run it again to add nodes, or to renew certificates in their last year. It overwrites no key.
    """
    from railwatch_tui.commands import init

    raise typer.Exit(
        init.run(settings_of(context, joins_up=False), cluster, nodes, broker_host, folder, slurm)
    )


@app.command()
def revoke(
    name: Annotated[str, Argument(metavar="NAME", help="A node, or operator, viewer or monitor.")],
    folder: Annotated[Path, Option("--dir", metavar="DIR", help="The folder that init wrote.")] = Path(
        "railwatch-cluster"
    ),
    config: ConfigFile = None,
) -> None:
    """Withdraw every certificate that a node or a role has had, on the broker and over gRPC.

    It prints which files to copy where. Example: railwatch revoke node7 --dir cluster
    """
    from railwatch_tui.commands import revoke

    raise typer.Exit(revoke.run(name, folder))


def _narrow(group: typer.Typer, words: list[str]) -> None:
    """Drop every command but the one that is named, since Typer would build them all at each start."""
    name = next(iter(words), None)
    groups = [each for each in group.registered_groups if each.name == name]
    commands = [
        c for c in group.registered_commands if c.callback and (c.name or c.callback.__name__) == name
    ]
    if groups or commands:
        group.registered_groups = groups
        group.registered_commands = commands
    if groups and groups[0].typer_instance:
        _narrow(groups[0].typer_instance, words[1:])


def main() -> None:
    streams.install()
    _narrow(app, sys.argv[1:])
    sys.exit(streams.final_status(_run()))


def _run() -> int:
    """Every error gives status 2. Python's own status, 1, here means that a node should be drained."""
    try:
        app(prog_name="railwatch")
    except SystemExit as end:
        return int(end.code or 0)
    except (RailwatchError, OSError) as error:
        print(f"railwatch: {clean(str(error), 1000)}", file=sys.stderr)
    except MemoryError:
        print("railwatch: out of memory", file=sys.stderr)
    except Exception as error:
        sys.__excepthook__(type(error), error, error.__traceback__)
    return 2
