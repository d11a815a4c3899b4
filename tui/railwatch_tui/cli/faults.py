"""The options and help of the commands that act on faults."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from railwatch_tui.cli.options import AsJson, BrokerUrl, ConfigFile, SomeNodes, StateDir, settings_of

faults = typer.Typer(help="List, silence and clear faults.", no_args_is_help=True)
maintenance = typer.Typer(help="Let go of nodes' drivers, and send no alerts for them.", no_args_is_help=True)

OneNode = Annotated[str, Argument(metavar="NODE")]
WhichFault = Annotated[str, Argument(metavar="FAULT", help="Its id, its code, or DEVICE/CODE.")]
Duration = Annotated[str, Option("--for", metavar="TIME", help="Such as 30m, 2h or 1d; at most 30 days.")]
ThisOrSome = Annotated[str | None, Argument(metavar="[HOSTLIST]", help="By default, this node.")]


class Stage(StrEnum):
    RESULT = "result"
    DEVICES = "devices"
    JOBS = "jobs"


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

    raise typer.Exit(faults.list_faults(settings_of(context), nodes, as_json))


@faults.command()
def ack(
    context: typer.Context,
    node: OneNode,
    fault: WhichFault,
    note: Annotated[str, Option(metavar="TEXT", help="Such as a ticket's number.")] = "",
    duration: Duration = "24h",
    state_dir: StateDir = None,
    config: ConfigFile = None,
    broker: BrokerUrl = None,
) -> None:
    """Silence a fault for a time, unless it gets worse. A node that should be drained still should."""
    from railwatch_tui.commands import faults

    raise typer.Exit(faults.ack(settings_of(context), node, fault, note, duration))


@faults.command()
def clear(
    context: typer.Context,
    node: OneNode,
    fault: WhichFault,
    forget: Annotated[
        bool, Option("--forget", help="The port, device or link is meant to stay as it is now.")
    ] = False,
    state_dir: StateDir = None,
    config: ConfigFile = None,
    broker: BrokerUrl = None,
) -> None:
    """Clear a fault after a reset or a repair. One that is still there comes back."""
    from railwatch_tui.commands import faults

    raise typer.Exit(faults.clear(settings_of(context), node, fault, forget))


@faults.command("filter")
def filter_faults(
    context: typer.Context,
    device_info: Annotated[Path, Option(metavar="FILE", help="clusterd's form, or the ConfigMap's JSON.")],
    at: Annotated[int, Option(metavar="MILLISECONDS", help="The time, on the faults' clock.")],
    jobs: Annotated[
        Path | None, Option(metavar="FILE", help="Each job_register's devices on each node.")
    ] = None,
    tolerant: Annotated[list[str] | None, Option(metavar="JOB,...", help="The jobs that can retry.")] = None,
    reports: Annotated[Path | None, Option(metavar="FILE", help="The jobs' reports: a RetryMap.")] = None,
    node: Annotated[
        str | None, Option(metavar="NAME", help="Whose it is, if the device info does not say.")
    ] = None,
    stage: Annotated[
        Stage, Option(help="For --json: the result, or the retryable devices of each node or job_register.")
    ] = Stage.RESULT,
    as_json: AsJson = False,
    config: ConfigFile = None,
) -> None:
    """Apply the hold rule to MindCluster's documents, with no agent and no broker."""
    from railwatch_tui.commands import faults_filter

    options = faults_filter.FilterOptions(device_info, jobs, tolerant or [], reports, at, node, stage)
    raise typer.Exit(faults_filter.run(settings_of(context), options, as_json))


@maintenance.command()
def start(
    context: typer.Context,
    nodes: ThisOrSome = None,
    duration: Duration = "2h",
    reason: Annotated[str, Option(metavar="TEXT")] = "",
    state_dir: StateDir = None,
    config: ConfigFile = None,
    broker: BrokerUrl = None,
) -> None:
    """Once this returns, a GPU can be reset or a driver unloaded. It lasts through reboots."""
    from railwatch.util import units
    from railwatch_tui.commands import maintenance

    raise typer.Exit(maintenance.run(settings_of(context), nodes, reason, units.parse_duration_s(duration)))


@maintenance.command("end")
def end_maintenance(
    context: typer.Context,
    nodes: ThisOrSome = None,
    state_dir: StateDir = None,
    config: ConfigFile = None,
    broker: BrokerUrl = None,
) -> None:
    """Watch the nodes again, and alert on what is still wrong."""
    from railwatch_tui.commands import maintenance

    raise typer.Exit(maintenance.run(settings_of(context), nodes, "", 0))


def evidence(
    context: typer.Context,
    node: OneNode,
    path: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Or a folder. [default: here]")
    ] = None,
    as_json: AsJson = False,
    state_dir: StateDir = None,
    config: ConfigFile = None,
    broker: BrokerUrl = None,
) -> None:
    """Save what a vendor asks for in a return: serials, versions, logs, counters and history."""
    from railwatch_tui.commands import evidence

    raise typer.Exit(evidence.run(settings_of(context), node, path, as_json))
