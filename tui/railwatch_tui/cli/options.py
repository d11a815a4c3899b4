"""The options that commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

if TYPE_CHECKING:
    from railwatch.config import Config

ConfigFile = Annotated[
    Path | None, Option("--config", metavar="FILE", help="TOML config.  [default: $RAILWATCH_CONFIG]")
]
BrokerUrl = Annotated[
    str | None, Option("--broker", metavar="URL", help="mqtt://host:port or mqtts://host:port.")
]
TopologyFile = Annotated[
    Path | None,
    Option("--topology", metavar="FILE", help="Slurm's, scontrol's, ibnetdiscover's or kubectl's."),
]
AsJson = Annotated[bool, Option("--json", help="Print one JSON document.")]
SomeNodes = Annotated[str | None, Argument(metavar="[HOSTLIST]", help="Such as node[1-8]. By default, all.")]
Headless = Annotated[bool, Option("--headless", help="No TUI: print 'ready', and run until interrupted.")]
Folder = Annotated[Path | None, Option("--dir", metavar="DIR", help="Where its config, state and logs go.")]


def given(context: typer.Context, name: str) -> str | None:
    """A common option counts before the command's name as well as after it."""
    value = context.params.get(name)
    value = context.find_root().params.get(name) if value is None else value
    return None if value is None else str(value)


def path_of(context: typer.Context, name: str) -> Path | None:
    return Path(text) if (text := given(context, name)) else None


def settings_of(context: typer.Context, joins_up: bool = True) -> "Config":
    """A command that makes a cluster of its own does not join a running `railwatch up`."""
    from railwatch import config
    from railwatch_tui.commands import up_login

    settings = config.load(path_of(context, "config"), given(context, "broker"))
    if joins_up:
        up_login.add_to(settings)
    settings.topology = path_of(context, "topology") or settings.topology
    settings.fabric = path_of(context, "fabric") or settings.fabric
    settings.tpu = path_of(context, "tpu") or settings.tpu
    settings.agent.state_dir = path_of(context, "state_dir") or settings.agent.state_dir
    return settings
