"""railwatch fabric show, links and accept."""

import asyncio
from pathlib import Path

import msgspec
from msgspec.structs import replace

from railwatch.config import Config
from railwatch.errors import RailwatchError
from railwatch.links import listing
from railwatch.links.report import FabricReport, LinkState
from railwatch.util.text import counted
from railwatch_tui.commands import output
from railwatch_tui.text import fabric as text

_DEFAULT_ROWS = 40
_HOW_TO_DISCOVER = (
    "For InfiniBand, set monitor.fabric_poll_s on a monitor that has infiniband-diags and an active port. "
    "For Ethernet, run lldpd on the nodes. `railwatch doctor` checks both."
)


def show(config: Config, file: Path | None, part: str | None, limit: int | None, as_json: bool) -> int:
    report = _read(config, file, part)
    if as_json:
        output.print_json(report)
    elif part is not None and report.switches:
        _say(report, part, text.ports(report, part))
    else:
        _say(report, part, text.overview(report, _rows(limit, _DEFAULT_ROWS)))
    return _exit_status(report)


def links(config: Config, file: Path | None, part: str | None, limit: int | None, as_json: bool) -> int:
    report = _read(config, file, part)
    ordered = listing.worst_first(report)
    if as_json:
        listed = ordered[: _rows(limit, None)]
        document = msgspec.to_builtins(replace(report, links=listed, switches=[]))
        del document["switches"], document["nvlink_domains"]
        output.print_json(document | {"left_out": len(ordered) - len(listed)})
    else:
        _say(report, part, text.links(ordered, _rows(limit, _DEFAULT_ROWS)))
    return _exit_status(report)


def accept(config: Config, parts: list[str], everything: bool, as_json: bool) -> int:
    from railwatch.rpc import monitor_client

    if parts and everything:
        raise RailwatchError("name parts or give --all, but not both")
    if not all(part.strip() for part in parts):
        raise RailwatchError("a part is empty: name a switch, a node, or one end of a link as NAME:PORT")
    if not parts and not everything:
        if not as_json:
            report = asyncio.run(monitor_client.fabric(config))
            changed = listing.worst_first(report, (LinkState.DOWN, LinkState.DEGRADED))
            output.say(*text.links(changed, _DEFAULT_ROWS, "`railwatch fabric links`"))
        raise RailwatchError(
            "nothing was accepted: name a switch, a node or a link's end as NAME:PORT, or give --all"
        )
    changes = asyncio.run(monitor_client.accept_fabric(config, parts))
    if as_json:
        output.print_json({"changes": changes})
    elif changes:
        output.say(f"Accepted {counted(len(changes), 'change')}:", *(f"  {line}" for line in changes))
    else:
        output.say("Nothing to accept: no link there is missing, or slower than expected.")
    return 0


def _rows(limit: int | None, default: int | None) -> int | None:
    """None for all."""
    return default if limit is None else limit or None


def _read(config: Config, file: Path | None, part: str | None) -> FabricReport:
    report = _saved(file) if file else _live(config)
    if not report.switches:
        return replace(report, notices=[*report.notices, _HOW_TO_DISCOVER])
    return report if part is None else listing.only(report, part)


def _live(config: Config) -> FabricReport:
    """If the monitor gives no fabric, the config's file stands in."""
    from railwatch.rpc import monitor_client

    try:
        report = asyncio.run(monitor_client.fabric(config))
    except RailwatchError as error:
        if not config.fabric:
            raise RailwatchError(f"{error}. To read a saved ibnetdiscover, give --fabric FILE") from None
        report = FabricReport(notices=[f"No live fabric: {error}"])
    if report.switches or not config.fabric:
        return report
    saved = _saved(config.fabric)
    return replace(saved, notices=[*report.notices, *saved.notices], nvlink_domains=report.nvlink_domains)


def _saved(file: Path) -> FabricReport:
    from railwatch.topology.formats import detect

    topology = detect.load_site(None, file, None)
    if not topology.fabric.switch_names:
        raise RailwatchError(f"{file}: lists no switch. Run ibnetdiscover on a host whose port is active")
    notices = [f"The cabling is from {file}. A file cannot tell which links are up now.", *topology.warnings]
    return replace(listing.unwatched(topology.fabric), notices=notices)


def _say(report: FabricReport, part: str | None, body: list[str]) -> None:
    output.say(*text.heading(report, part))
    if body:
        output.say("", *body)
    if report.simulated:
        output.say(output.SIMULATED)


def _exit_status(report: FabricReport) -> int:
    states = {link.state for link in report.links} | {LinkState(each.state) for each in report.switches}
    if states & listing.BROKEN:
        return 1
    return 2 if not states or report.is_stale or LinkState.UNKNOWN in states else 0
