"""The monitor's log lines about its config, its nodes and its incidents. Each is bounded for any fleet."""

import logging
from collections.abc import Iterable, Sequence, Set

from railwatch.config import Config, SchedulerConfig
from railwatch.fleet.fleet import Fleet
from railwatch.schedulers.base import setting
from railwatch.util import hostlist
from railwatch.util.text import counted
from railwatch.wire.incidents import IncidentEvent

log = logging.getLogger(__name__)

_MAX_INCIDENTS_AT_ONCE = 20


def log_config(config: Config, fleet: Fleet, webhooks: Iterable[str], scheduler_name: str) -> None:
    """`webhooks` has their names, which hold no secret."""
    own = config.monitor
    topology = "no topology"
    if fleet.topology.nodes:
        topology = f"a topology of {counted(len(fleet.topology.nodes), 'node')}"
    expected = f"{counted(len(fleet.expected), 'node')} expected" if fleet.expected else "no node list"
    log.info("broker %s; %s; %s", config.broker.address, expected, topology)
    log.info("webhooks: %s", ", ".join(webhooks) or "none, so incidents go only to the broker")
    if scheduler_name:
        log.info("%s: %s", scheduler_name, _mode(config.scheduler, scheduler_name))
    else:
        log.info("no scheduler: slurm.enabled and kubernetes.enabled are false")
    log.info(
        "heartbeat URL: %s; metrics: %s; background pings: %s; scheduled checks: %d; history: %g days",
        "set" if own.heartbeat_url else "none",
        own.metrics or "off",
        "on" if own.ping else "off",
        len(own.schedules),
        own.keep_days,
    )


def _mode(config: SchedulerConfig, scheduler_name: str) -> str:
    drains = f"a dry run, which drains no node ({setting(scheduler_name, 'drain')} is false)"
    if config.drain:
        drains = f"drains up to {100 * config.most_drained_share:g}% of its nodes"
    returns = f"resumes no node ({setting(scheduler_name, 'undrain')} is false)"
    if config.undrain:
        returns = "resumes repaired nodes"
    return f"polled every {config.poll_s:g} s; {drains}; {returns}"


def log_incidents(events: Sequence[IncidentEvent]) -> None:
    for event in events[:_MAX_INCIDENTS_AT_ONCE]:
        log.info(
            "incident %s %s (%s, %s): %s", event.id, event.event, event.severity, event.code, event.summary
        )
    if rest := events[_MAX_INCIDENTS_AT_ONCE:]:
        log.info("and %s: see `railwatch history`", counted(len(rest), "more incident event"))


class NodeLog:
    """Logs the nodes that have appeared, been lost or come back since the last call, in a line for each."""

    def __init__(self, seen: Set[str], lost: Set[str]) -> None:
        self._seen = set(seen)
        self._lost = set(lost)

    def follow(self, seen: Set[str], lost: Set[str]) -> None:
        _log_nodes("seen for the first time", seen - self._seen)
        _log_nodes("lost", lost - self._lost)
        # A node that is retired is no longer lost either, but it has left `seen`.
        _log_nodes("reporting again", seen & (self._lost - lost))
        self._seen = set(seen)
        self._lost = set(lost)


def _log_nodes(what: str, names: Set[str]) -> None:
    if names:
        log.info("%s %s: %s", counted(len(names), "node"), what, hostlist.brief(names))
