"""The options and help of the commands that look after a cluster."""

from typing import Annotated

import typer
from typer import Argument, Option

from railwatch_tui.cli.options import (
    AsJson,
    BrokerUrl,
    ConfigFile,
    Since,
    SomeNodes,
    StateDir,
    Until,
    settings_of,
)


def doctor(
    context: typer.Context,
    nodes: Annotated[
        str | None, Option(metavar="HOSTLIST", help="Also check the agents of these nodes, or of 'all'.")
    ] = None,
    page: Annotated[
        bool, Option("--page", help="Send a test incident to every webhook. This pages whoever is on call.")
    ] = False,
    as_json: AsJson = False,
    state_dir: StateDir = None,
    config: ConfigFile = None,
    broker: BrokerUrl = None,
) -> None:
    """Check the installation, and say how to fix each problem.

    It checks the certificates, the broker and its ACL, the monitor, which nodes are reporting, and this
    node's agent. The exit status is 1 if there is a problem. Otherwise, it is 2 if
    something could not be checked.

    \b
    Examples:
      railwatch doctor
      railwatch doctor --nodes all
    """
    from railwatch_tui.commands import doctor

    raise typer.Exit(doctor.run(settings_of(context), nodes, page, as_json))


def inventory(
    context: typer.Context,
    nodes: SomeNodes = None,
    diff: Annotated[
        bool,
        Option(
            "--diff", help="Show only the values that differ from most nodes. Exit with 1 if there are any."
        ),
    ] = False,
    as_json: AsJson = False,
    config: ConfigFile = None,
    broker: BrokerUrl = None,
) -> None:
    """List driver and firmware versions, and device counts.

    \b
    Examples:
      railwatch inventory
      railwatch inventory 'node[1-8]' --diff
    """
    from railwatch_tui.commands import inventory

    raise typer.Exit(inventory.run(settings_of(context), nodes, diff, as_json))


def alerts(
    context: typer.Context,
    incidents: Annotated[
        bool,
        Option(
            "--incidents",
            help="Print incidents instead of alerts. An incident groups the faults that have one cause.",
        ),
    ] = False,
    as_json: Annotated[bool, Option("--json", help="Print one JSON document per line.")] = False,
    config: ConfigFile = None,
    broker: BrokerUrl = None,
) -> None:
    """Print alerts as they arrive, until interrupted.

    \b
    Examples:
      railwatch alerts
      railwatch alerts --incidents --json
    """
    from railwatch_tui.commands import alerts

    raise typer.Exit(alerts.run(settings_of(context), incidents, as_json))


def history(
    context: typer.Context,
    nodes: SomeNodes = None,
    since: Since = None,
    until: Until = None,
    job: Annotated[
        str | None, Option(metavar="ID", help="Show this job's nodes during its run, and how it ended.")
    ] = None,
    code: Annotated[
        str | None,
        Option("--code", metavar="CODE", help="Show only the faults with this code, such as xid-79."),
    ] = None,
    switch: Annotated[
        str | None, Option(metavar="NAME", help="Show this switch and its links, in place of nodes.")
    ] = None,
    as_json: AsJson = False,
    config: ConfigFile = None,
    broker: BrokerUrl = None,
) -> None:
    """Show what happened: incidents, faults, acts, checks and jobs.

    It lists the incidents first, and then a timeline in which repeats are grouped. The history comes from
    the monitor.

    \b
    Examples:
      railwatch history --since 22:00 --until 06:00
      railwatch history node7 --since 30d --code xid-79
      railwatch history --job 4312
      railwatch history --switch leaf3
    """
    from railwatch_tui.commands import history

    query = history.query_of(nodes, since, until, switch, job, code)
    raise typer.Exit(history.run(settings_of(context), query, as_json))


def retire(
    context: typer.Context,
    nodes: Annotated[str, Argument(metavar="HOSTLIST", help="The nodes to remove, such as 'node[63-64]'.")],
    config: ConfigFile = None,
    broker: BrokerUrl = None,
) -> None:
    """Remove nodes that have left the cluster permanently.

    The monitor stops expecting them to report. Stop their agents first: a node that reports again is added
    back.

    \b
    Example:
      railwatch retire node8
    """
    from railwatch_tui.commands import retire

    raise typer.Exit(retire.run(settings_of(context), nodes))
