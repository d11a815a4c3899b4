"""The command line of railwatch-authority."""

import argparse
import asyncio
import sys
from pathlib import Path

from railwatch.config import KubernetesConfig
from railwatch.errors import RailwatchError
from railwatch.runtime import daemon, logs
from railwatch.runtime.tasks import first_of

NAME = "railwatch-authority"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        NAME, description="Issue and revoke certificates on Kubernetes. Run it in the monitor's pod."
    )
    for option, metavar, default, meaning in (
        ("--settings", "FILE", "/etc/railwatch/authority.json", "what the chart wrote"),
        ("--dir", "DIR", "/var/lib/railwatch", "the monitor's volume"),
    ):
        help_text = f"{meaning} (default: {default})"
        parser.add_argument(option, type=Path, default=Path(default), metavar=metavar, help=help_text)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    operator = commands.add_parser("operator", help="write a person's config and new key, as a tar archive")
    operator.add_argument("name", metavar="NAME")
    commands.add_parser("viewer", help="the same, for someone who may only watch")
    commands.add_parser("broker", help="the same, for the site's own broker")
    revoke = commands.add_parser("revoke", help="revoke the certificates of a node, a person or `viewer`")
    revoke.add_argument("name", metavar="NAME")
    readmit = commands.add_parser("readmit", help="let a revoked node enroll again")
    readmit.add_argument("name", metavar="NODE")
    commands.add_parser("prepare", help="for the chart: create the CA and the monitor's certificate")
    commands.add_parser("serve", help="for the chart: give pods their certificates")
    daemon.add_examples(parser, "operator alice | tar -x -C ~/.config/railwatch", "revoke node7")
    return parser


async def _run(arguments: argparse.Namespace) -> None:
    if arguments.command in ("operator", "viewer", "broker") and sys.stdout.isatty():
        raise RailwatchError("this writes an archive: run it without -t, and pipe it to `tar -x -C DIR`")
    try:
        from railwatch.schedulers.kubernetes.api import connect
    except ModuleNotFoundError:
        raise RailwatchError("this command runs only in the monitor's pod on Kubernetes") from None
    from railwatch_monitor.enrollment import settings
    from railwatch_monitor.enrollment.cluster import Cluster
    from railwatch_monitor.enrollment.commands import Commands
    from railwatch_monitor.enrollment.volume import Volume

    given = settings.load(arguments.settings)
    commands = Commands(
        given, Volume(arguments.dir, given.cluster), Cluster(connect(KubernetesConfig()), given)
    )
    match arguments.command:
        case "prepare":
            await commands.prepare()
        case "serve":
            await commands.serve()
        case "operator":
            sys.stdout.buffer.write(await commands.client_folder(arguments.name))
        case "viewer":
            sys.stdout.buffer.write(await commands.client_folder(None))
        case "broker":
            sys.stdout.buffer.write(await commands.broker_folder())
        case "revoke":
            await commands.revoke(arguments.name)
        case "readmit":
            await commands.readmit(arguments.name)


def main() -> None:
    arguments = _parser().parse_args()

    async def run(stop: asyncio.Event) -> None:
        logs.set_level("info")
        try:
            await first_of(_run(arguments), stop.wait())
        except OSError as error:
            raise RailwatchError(str(error)) from None

    daemon.run(NAME, run)


if __name__ == "__main__":
    main()
