"""The options and help of `railwatch check`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from railwatch_tui.cli.options import AsJson, BrokerUrl, ConfigFile, settings_of

check = typer.Typer(help="Load idle nodes, and name what is slow or wrong.", no_args_is_help=True)

PlanName = Annotated[
    str,
    Argument(
        metavar="[PLAN]",
        help="quick, burn-in, or a HealthRunnerConfig as a text proto, JSON or YAML.",
        autocompletion=lambda: ["quick", "burn-in"],
    ),
]
Nodes = Annotated[str | None, Option(metavar="HOSTLIST", help="[default: all]")]
Yes = Annotated[bool, Option("--yes", "-y", help="Do not ask first.")]
Force = Annotated[bool, Option("--force", help="Load busy nodes too. Their jobs will suffer.")]
RunId = Annotated[str, Argument(metavar="RUN", help="As --detach or `railwatch history` gave it.")]
Seed = Annotated[int | None, Option(metavar="S", help="For the pairs.  [default: drawn, and reported]")]


@check.command()
def run(
    context: typer.Context,
    plan: PlanName = "quick",
    nodes: Nodes = None,
    duration: Annotated[str | None, Option(metavar="TIME", help="Of burn-in.  [default: 1h]")] = None,
    baseline: Annotated[
        Path | None, Option(metavar="FILE", help="[default: the plan's, or the one recorded]")
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Show the rounds and their time, and load nothing.")
    ] = False,
    detach: Annotated[bool, Option("--detach", help="Have the monitor lead it, and return at once.")] = False,
    yes: Yes = False,
    force: Force = False,
    seed: Seed = None,
    as_json: AsJson = False,
    config: ConfigFile = None,
    broker: BrokerUrl = None,
) -> None:
    """Run health checks. Each culprit becomes a fault, which a later pass clears."""
    from railwatch.leader.checks import request
    from railwatch_tui.commands import check

    wanted = request.plan_named(plan, duration)
    options = request.options_of(nodes, force, seed, baseline)
    raise typer.Exit(
        check.run(settings_of(context), wanted, options, check.Manner(yes, dry_run, as_json, detach))
    )


@check.command("baseline")
def record(
    context: typer.Context,
    plan: PlanName = "quick",
    nodes: Nodes = None,
    output: Annotated[Path | None, Option(metavar="FILE", help="[default: the one that checks read]")] = None,
    yes: Yes = False,
    seed: Seed = None,
    as_json: AsJson = False,
    config: ConfigFile = None,
    broker: BrokerUrl = None,
) -> None:
    """Run a plan, and record what its sound nodes measure, for later runs to be judged by."""
    from railwatch.leader.checks import request
    from railwatch_tui.commands import check

    options = request.options_of(nodes, False, seed, output)._replace(recording=True)
    raise typer.Exit(
        check.run(
            settings_of(context), request.plan_named(plan, None), options, check.Manner(yes, False, as_json)
        )
    )


@check.command()
def link(
    context: typer.Context,
    port: Annotated[str, Argument(metavar="NODE/NIC", help="Such as node7/mlx5_3.")],
    duration: Annotated[str, Option(metavar="TIME")] = "1m",
    partners: Annotated[
        str | None, Option(metavar="HOSTLIST", help="[default: idle nodes of its rack]")
    ] = None,
    yes: Yes = False,
    force: Force = False,
    as_json: AsJson = False,
    config: ConfigFile = None,
    broker: BrokerUrl = None,
) -> None:
    """Prove a swapped cable under load. If it passes, the port's faults and their history go."""
    from railwatch.leader.checks import request
    from railwatch_tui.commands import check

    wanted = request.link_plan(port, duration)
    options = request.options_of(partners, force, 0, None)
    raise typer.Exit(check.run(settings_of(context), wanted, options, check.Manner(yes, False, as_json)))


@check.command()
def report(
    context: typer.Context,
    run_id: RunId,
    wait: Annotated[bool, Option("--wait", help="Until it has ended.")] = False,
    as_json: AsJson = False,
    config: ConfigFile = None,
    broker: BrokerUrl = None,
) -> None:
    """The results of a check that the monitor has led. A burn-in's CSV is saved too."""
    from railwatch_tui.commands import detached

    raise typer.Exit(detached.report(settings_of(context), run_id, wait, as_json))


@check.command()
def cancel(
    context: typer.Context, run_id: RunId, config: ConfigFile = None, broker: BrokerUrl = None
) -> None:
    """Stop a check that the monitor leads, and keep its results."""
    from railwatch_tui.commands import detached

    raise typer.Exit(detached.cancel(settings_of(context), run_id))
