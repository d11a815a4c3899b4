"""The `railwatch` command: its entry point, its list of commands, and those that belong to no group."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from railwatch import __version__
from railwatch.errors import RailwatchError
from railwatch.util.text import clean
from railwatch_tui.cli import check, fabric, faults, jobs, probe, schedulers, traffic, trials
from railwatch_tui.cli import cluster as cluster_cli
from railwatch_tui.cli import report as report_cli
from railwatch_tui.cli import topology as topology_cli
from railwatch_tui.cli.options import (
    AsJson,
    BrokerUrl,
    ConfigFile,
    SomeNodes,
    TopologyFile,
    path_of,
    settings_of,
)
from railwatch_tui.cli.sections import listed_by_task
from railwatch_tui.cli.simulate import simulate
from railwatch_tui.commands import streams

_TASKS = {
    "Try Railwatch": ("demo", "up", "simulate"),
    "Watch the fleet": ("status", "alerts", "history", "report", "inventory", "topology", "fabric"),
    "Repair a node": ("faults", "scan", "maintenance", "evidence"),
    "Test hardware": ("check", "probe", "traffic"),
    "Jobs and schedulers": ("job", "slurm", "kubernetes"),
    "Set up a cluster": ("init", "doctor", "revoke", "retire"),
}

# A command's docstring is its help. The first line is its summary, and a paragraph after \b is not wrapped.
app = typer.Typer(
    cls=listed_by_task(_TASKS), rich_markup_mode=None, pretty_exceptions_enable=False, add_completion=True
)
app.add_typer(probe.probe, name="probe")
app.add_typer(faults.faults, name="faults")
app.add_typer(faults.maintenance, name="maintenance")
app.add_typer(jobs.job, name="job")
app.add_typer(topology_cli.topology, name="topology")
app.add_typer(fabric.fabric, name="fabric")
app.add_typer(traffic.traffic, name="traffic")
app.add_typer(check.check, name="check")
app.add_typer(schedulers.slurm, name="slurm")
app.add_typer(schedulers.kubernetes, name="kubernetes")
app.add_typer(simulate, name="simulate")
app.command()(trials.up)
app.command()(trials.demo)
app.command()(faults.evidence)
app.command()(cluster_cli.alerts)
app.command()(cluster_cli.history)
app.command()(report_cli.report)
app.command()(cluster_cli.doctor)
app.command()(cluster_cli.inventory)
app.command()(cluster_cli.retire)


@app.callback(invoke_without_command=True)
def tui(
    context: typer.Context,
    config: ConfigFile = None,
    broker: BrokerUrl = None,
    topology: TopologyFile = None,
    version: Annotated[bool, Option("--version", help="Print the version and exit.")] = False,
) -> None:
    """Railwatch watches GPU, NPU and TPU clusters. It shows which part is broken, and what to do next.

    With no command, it opens the live view. Start with `railwatch demo`, which needs no hardware. For a
    command's options and examples, run `railwatch COMMAND --help`.

    \b
    Exit status:
      0  Success. Nodes are healthy, or only degraded.
      1  A node is unhealthy or should be drained, or a test failed.
      2  Invalid input, the command could not run, or the answer is unknown.

    \b
    Examples:
      railwatch demo            # explore a simulated cluster
      railwatch up              # watch this machine
      railwatch status          # is any node unhealthy?
      railwatch faults list     # what is wrong, and what to do
    """
    if version:
        print(f"railwatch {__version__}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        from railwatch_tui.commands import watch

        raise typer.Exit(watch.run(settings_of(context)))


@app.command()
def scan(
    context: typer.Context,
    root: Annotated[
        Path, Option(metavar="DIR", help="The folder that holds sys/, proc/ and dev/kmsg.")
    ] = Path("/"),
    kernel_log: Annotated[
        Path | None,
        Option(metavar="FILE", help="Read this saved log, plain or gzip, instead of dev/kmsg."),
    ] = None,
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """Check this node once, with no agent or broker.

    It lists the node's devices and faults, and stores nothing. Run it as root, so that it can read the kernel
    log.

    \b
    Examples:
      railwatch scan
      railwatch scan --kernel-log dmesg.txt --json
      railwatch scan --kernel-log nvidia-bug-report.log.gz
    """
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
    """Show the health of every node, worst first.

    It waits up to 6.5 s for a heartbeat from each node. The exit status is 1 if a node is unhealthy or should
    be drained. Otherwise, it is 2 if a node's health is unknown.

    \b
    Examples:
      railwatch status
      railwatch status 'node[1-8]' --json
    """
    from railwatch_tui.commands import status

    raise typer.Exit(status.run(settings_of(context), nodes, as_json))


@app.command()
def init(
    context: typer.Context,
    nodes: Annotated[
        str | None,
        Option(metavar="HOSTLIST", help="The nodes to issue certificates for, such as 'node[1-64]'."),
    ] = None,
    broker_host: Annotated[
        str | None,
        Option(
            metavar="HOST[:PORT]",
            help="The broker's host name or address, as the nodes reach it. The default port is 8883.",
        ),
    ] = None,
    persons: Annotated[
        list[str] | None,
        Option(
            "--operator",
            metavar="NAME",
            help="Give this person an operator's certificate, so that the history proves who acted. "
            "You can repeat it.",
        ),
    ] = None,
    cluster: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="The cluster's name, which is part of every MQTT topic. "
            " [default: from the config, or 'default']",
        ),
    ] = None,
    folder: Annotated[Path, Option("--dir", metavar="DIR", help="The folder to write to.")] = Path(
        "railwatch-cluster"
    ),
    topology: TopologyFile = None,
    slurm: Annotated[
        bool,
        Option(
            "--slurm",
            help="Let the monitor read jobs and node states from Slurm. Draining stays off until you set "
            "slurm.drain.",
        ),
    ] = False,
    config: ConfigFile = None,
) -> None:
    """Write the certificates and config files for a cluster.

    It writes a folder for the Mosquitto broker, the monitor, operators, viewers and each node, and prints
    where to copy each one. Run it again to add nodes, or to renew certificates that expire within a year. It
    never overwrites a private key that is still valid. It needs --nodes and --broker-host, unless it only
    adds operators to an existing folder.

    \b
    Examples:
      railwatch init --nodes 'node[1-64]' --broker-host head1 --slurm
      railwatch init --operator "$USER"
    """
    from railwatch.identity import holders
    from railwatch_tui.commands import init

    holders.require_persons(persons or [])
    if not persons or (nodes, broker_host, cluster, topology, slurm) != (None, None, None, None, False):
        if nodes is None or broker_host is None:
            missing = "--nodes" if nodes is None else "--broker-host"
            context.fail(f"Missing option '{missing}'.")
        init.run(settings_of(context, joins_up=False), cluster, nodes, broker_host, folder, slurm)
    if persons:
        init.add_operators(folder, persons)


@app.command()
def revoke(
    name: Annotated[
        str,
        Argument(metavar="NAME", help="A node's or a person's name, or a role: operator, viewer or monitor."),
    ],
    folder: Annotated[
        Path, Option("--dir", metavar="DIR", help="The folder that `railwatch init` wrote.")
    ] = Path("railwatch-cluster"),
    config: ConfigFile = None,
) -> None:
    """Revoke the certificates of a node, a person or a role.

    It prints which files to copy where. Once you have copied them, the broker, the agents and the monitor
    refuse every certificate that NAME has had.

    \b
    Examples:
      railwatch revoke node7
      railwatch revoke operator --dir railwatch-cluster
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
