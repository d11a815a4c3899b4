"""The options and help of `railwatch slurm` and `railwatch kubernetes`."""

from typing import Annotated

import typer
from typer import Argument, Option

from railwatch.wire.meanings import KUBERNETES, SLURM
from railwatch_tui.cli.options import AsJson, BrokerUrl, ConfigFile, StateDir, settings_of
from railwatch_tui.text.schedulers import Terms, terms_of

_Nodes = Annotated[str, Argument(metavar="HOSTLIST", help="The nodes, such as node7 or 'node[1-4]'.")]
_Yes = Annotated[bool, Option("--yes", help="Do not ask before acting on more than one node.")]


def _group(terms: Terms, summary: str) -> typer.Typer:
    """The commands that every scheduler has. They act in whichever one the monitor uses."""
    command = f"railwatch {terms.keyword}"
    group = typer.Typer(
        help=f"""{summary}

        \b
        Examples:
          {command} drains
          {command} drain node7 --reason 'Xid 79, ticket 4711'
        """,
        no_args_is_help=True,
    )

    @group.command(
        help=f"""List the nodes that Railwatch has drained, or would drain.

        It also says why a node that should be drained has not been. Railwatch drains nodes by itself only if
        {terms.keyword}.drain is set in the monitor's config.

        \b
        Example:
          {command} drains
        """
    )
    def drains(
        context: typer.Context, as_json: AsJson = False, config: ConfigFile = None, broker: BrokerUrl = None
    ) -> None:
        from railwatch_tui.commands import drains

        raise typer.Exit(drains.show(settings_of(context), terms, as_json))

    @group.command(
        help=f"""Drain nodes in {terms.name}, through the monitor.

        {terms.drain_effect} The nodes stay drained until a person returns them. The exit status is 1 if a
        node was not drained.

        \b
        Example:
          {command} drain node7 --reason 'Xid 79, ticket 4711'
        """
    )
    def drain(
        context: typer.Context,
        nodes: _Nodes,
        reason: Annotated[str, Option(metavar="TEXT", help=f"The reason, for {terms.name} and the history.")],
        yes: _Yes = False,
        as_json: AsJson = False,
        config: ConfigFile = None,
        broker: BrokerUrl = None,
    ) -> None:
        from railwatch_tui.commands import drains

        raise typer.Exit(drains.drain(settings_of(context), nodes, reason, yes, as_json))

    @group.command(
        "return",
        help=f"""Return drained nodes to service, through the monitor.

        {terms.return_effect}

        It refuses a node that has a fault which calls for a drain, is in maintenance, lacks a device, or
        whose health is unknown. The exit status is then 1.

        \b
        Example:
          {command} return node7 --note 'reseated gpu3'
        """,
    )
    def return_to_service(
        context: typer.Context,
        nodes: _Nodes,
        note: Annotated[str, Option(metavar="TEXT", help="What was done, for the history.")] = "",
        yes: _Yes = False,
        as_json: AsJson = False,
        config: ConfigFile = None,
        broker: BrokerUrl = None,
    ) -> None:
        from railwatch_tui.commands import drains

        raise typer.Exit(drains.return_to_service(settings_of(context), nodes, note, yes, as_json))

    return group


slurm = _group(terms_of(SLURM), "Drain and return nodes, and run the hooks that Slurm calls.")
kubernetes = _group(terms_of(KUBERNETES), "Drain and return nodes in Kubernetes, with a taint.")


@slurm.command()
def prolog(context: typer.Context, state_dir: StateDir = None, config: ConfigFile = None) -> None:
    """Stop any probe on this node before a job starts.

    It then does the same as `railwatch slurm health-check`. Slurm runs it through the prolog.sh that
    `railwatch init` writes.

    \b
    Example:
      railwatch slurm prolog --config /etc/railwatch/agent/railwatch.toml
    """
    from railwatch_tui.commands import slurm

    raise typer.Exit(slurm.hook(settings_of(context), evict=True))


@slurm.command("health-check")
def health_check(context: typer.Context, state_dir: StateDir = None, config: ConfigFile = None) -> None:
    """Drain this node if its agent reports a critical fault.

    It drains only if slurm.drain is set, and within the limit on drained nodes. Slurm runs it through the
    health-check.sh that `railwatch init` writes.

    \b
    Example:
      railwatch slurm health-check --config /etc/railwatch/agent/railwatch.toml
    """
    from railwatch_tui.commands import slurm

    raise typer.Exit(slurm.hook(settings_of(context), evict=False))
