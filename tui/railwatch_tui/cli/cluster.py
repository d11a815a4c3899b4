"""The options and help of the commands that look after a cluster."""

from typing import Annotated

import typer
from typer import Argument, Option

from railwatch_tui.cli.options import AsJson, BrokerUrl, ConfigFile, SomeNodes, StateDir, settings_of

slurm = typer.Typer(help="What Railwatch does in Slurm, and its hooks.", no_args_is_help=True)


def doctor(
    context: typer.Context,
    nodes: Annotated[str | None, Option(metavar="HOSTLIST", help="Their agents too, or 'all'.")] = None,
    page: Annotated[bool, Option("--page", help="Page everyone with a test incident.")] = False,
    as_json: AsJson = False,
    state_dir: StateDir = None,
    config: ConfigFile = None,
    broker: BrokerUrl = None,
) -> None:
    """What is wrong with the set-up, and how to mend it."""
    from railwatch_tui.commands import doctor

    raise typer.Exit(doctor.run(settings_of(context), nodes, page, as_json))


def inventory(
    context: typer.Context,
    nodes: SomeNodes = None,
    diff: Annotated[bool, Option("--diff", help="Only what differs from most nodes.")] = False,
    as_json: AsJson = False,
    config: ConfigFile = None,
    broker: BrokerUrl = None,
) -> None:
    """Versions of the agent, drivers and firmware, and numbers of devices."""
    from railwatch_tui.commands import inventory

    raise typer.Exit(inventory.run(settings_of(context), nodes, diff, as_json))


def alerts(
    context: typer.Context,
    incidents: Annotated[
        bool, Option("--incidents", help="One for each cause, in place of each fault.")
    ] = False,
    as_json: Annotated[bool, Option("--json", help="Print one JSON document on each line.")] = False,
    config: ConfigFile = None,
    broker: BrokerUrl = None,
) -> None:
    """Print alerts as they come, until interrupted."""
    from railwatch_tui.commands import alerts

    raise typer.Exit(alerts.run(settings_of(context), incidents, as_json))


def history(
    context: typer.Context,
    nodes: SomeNodes = None,
    since: Annotated[str, Option(metavar="TIME", help="How far back.")] = "7d",
    as_json: AsJson = False,
    config: ConfigFile = None,
    broker: BrokerUrl = None,
) -> None:
    """Past faults, repeat offences, checks and drains, as the monitor has kept them."""
    from railwatch_tui.commands import history

    raise typer.Exit(history.run(settings_of(context), nodes, since, as_json))


def retire(
    context: typer.Context,
    nodes: Annotated[str, Argument(metavar="HOSTLIST")],
    config: ConfigFile = None,
    broker: BrokerUrl = None,
) -> None:
    """Forget nodes that have left for good. Stop their agents first."""
    from railwatch_tui.commands import retire

    raise typer.Exit(retire.run(settings_of(context), nodes))


@slurm.command()
def drains(
    context: typer.Context, as_json: AsJson = False, config: ConfigFile = None, broker: BrokerUrl = None
) -> None:
    """What the monitor has drained, would drain, or will not, and why."""
    from railwatch_tui.commands import slurm

    raise typer.Exit(slurm.drains(settings_of(context), as_json))


@slurm.command()
def prolog(context: typer.Context, state_dir: StateDir = None, config: ConfigFile = None) -> None:
    """For the shipped Prolog: stop any probe on this node, then do as health-check does."""
    from railwatch_tui.commands import slurm

    raise typer.Exit(slurm.hook(settings_of(context), evict=True))


@slurm.command("health-check")
def health_check(context: typer.Context, state_dir: StateDir = None, config: ConfigFile = None) -> None:
    """For the shipped HealthCheckProgram: drain this node, if its agent and the limits say so."""
    from railwatch_tui.commands import slurm

    raise typer.Exit(slurm.hook(settings_of(context), evict=False))
