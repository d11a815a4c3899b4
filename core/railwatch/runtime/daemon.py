"""What the agent and the monitor need of their host: systemd, signals and a state folder."""

import argparse
import asyncio
import contextlib
import fcntl
import logging
import os
import resource
import signal
import socket
import sys
from collections.abc import Callable, Coroutine, Iterator
from pathlib import Path
from typing import Any, NoReturn, get_args

from railwatch import __version__, config
from railwatch.errors import RailwatchError
from railwatch.runtime import logs
from railwatch.util.text import clean

log = logging.getLogger(__name__)


def _notify(message: str) -> None:
    """sd_notify(3). Does nothing outside systemd."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        kind = socket.SOCK_DGRAM | socket.SOCK_NONBLOCK
        with socket.socket(socket.AF_UNIX, kind) as sock, contextlib.suppress(OSError):
            sock.sendto(message.encode(), "\0" + address[1:] if address[0] == "@" else address)


async def keep_watchdog_fed() -> None:
    """Tell systemd that the service is ready, and then that its event loop runs. Neither needs the broker."""
    _notify("READY=1")
    while True:
        _notify("WATCHDOG=1")
        await asyncio.sleep(5)


@contextlib.contextmanager
def own_state_dir(path: Path, owner: str) -> Iterator[Path]:
    """Create the folder if need be, and keep any second process out of it."""
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Lock the folder itself, which works even on a disk that cannot be written.
        lock = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    except OSError as error:
        raise RailwatchError(f"{path}: cannot keep state there: {error.strerror}") from None
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise RailwatchError(
                f"{path}: another {owner} is using this folder: stop it, or give another --state-dir"
            ) from None
        yield path.absolute()
    finally:
        os.close(lock)


def argument_parser(name: str, description: str) -> argparse.ArgumentParser:
    """A parser with the options that every service has. It is argparse, because typer costs memory on every
    node.
    """
    parser = argparse.ArgumentParser(name, description=description)
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    parser.add_argument(
        "--config", type=Path, metavar="FILE", help="the TOML config file (default: $RAILWATCH_CONFIG)"
    )
    parser.add_argument(
        "--broker", metavar="URL", help="the MQTT broker, as mqtt://host:port or mqtts://host:port"
    )
    parser.add_argument(
        "--state-dir",
        type=Path,
        metavar="DIR",
        help="the folder that keeps faults and unsent alerts across restarts",
    )
    parser.add_argument(
        "--log-level",
        choices=get_args(config.LogLevel),
        help="how much to log to stderr (default: log_level in the config, or info)",
    )
    return parser


def add_examples(parser: argparse.ArgumentParser, *examples: str) -> None:
    """End the help with these command lines, each given without the program's name."""
    parser.epilog = "\n".join(["examples:", *(f"  {parser.prog} {example}" for example in examples)])
    parser.formatter_class = argparse.RawDescriptionHelpFormatter


def load_config(arguments: argparse.Namespace) -> tuple[config.Config, Path | None]:
    """The config that the options of `argument_parser` give, and its file. Sets the log level."""
    path = arguments.config or config.find()
    settings = config.load(path, arguments.broker)
    logs.set_level(arguments.log_level or settings.log_level)
    return settings, path


def log_start(service: str, settings: config.Config, config_path: Path | None, state_dir: Path) -> None:
    """Call once the service is set up, so that bad input still gets a single line: its error."""
    source = f"config file {config_path.absolute()}" if config_path else "no config file (using the defaults)"
    log.info(
        "%s %s started: cluster %s, %s, state in %s",
        service,
        __version__,
        settings.cluster,
        source,
        state_dir,
    )


def on_stop_signals(stop: Callable[[], object]) -> None:
    """Ctrl-C; SIGTERM, from systemd, Slurm or `timeout`; and a terminal's hang-up, unless under nohup."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            asyncio.get_running_loop().add_signal_handler(number, stop)


def run(name: str, main: Callable[[asyncio.Event], Coroutine[Any, Any, None]]) -> NoReturn:
    """Run a service until a signal to stop sets the event that it is given."""

    async def with_signals() -> None:
        stop = asyncio.Event()
        on_stop_signals(stop.set)
        await main(stop)

    logs.start()
    os.umask(0o077)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 65536), most_files))
    try:
        asyncio.run(with_signals())
    except RailwatchError as error:
        print(f"{name}: {clean(str(error), 1000)}", file=sys.stderr)
        sys.exit(2)
    sys.exit(0)
