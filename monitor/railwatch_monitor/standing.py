"""The part of the monitor's status that is about single nodes."""

import functools

from railwatch.fleet.fleet import Fleet
from railwatch.util import hostlist
from railwatch.v1 import fleet_pb2
from railwatch.wire.faults import notice_message
from railwatch_monitor.drainer import Drainer
from railwatch_monitor.evaluator import FleetEvaluator


def of_nodes(fleet: Fleet, evaluator: FleetEvaluator, drainer: Drainer) -> fleet_pb2.Standing:
    notes = drainer.notes
    outages = drainer.outages
    acks = {name: record.acks for name, record in evaluator.known.nodes.items() if record.acks}
    switch_of = evaluator.incidents.switch_of
    states = tuple((name, each.word) for name, each in drainer.states.items() if name in fleet.nodes)
    return fleet_pb2.Standing(
        nodes_by_state=_by_state(states),
        shared_causes={name: _hostlist(nodes) for name, nodes in evaluator.incidents.sharing.nodes.items()},
        nodes=[
            fleet_pb2.Standing.Node(
                name=name,
                drain=notes.get(name, ""),
                out=outages.get(name, ""),
                unreachable=name in outages and not drainer.states[name].needs_no_drain,
                switch_of=switch_of.get(name, {}),
                acks={key: notice_message(ack) for key, ack in acks.get(name, {}).items()},  # type: ignore[misc]
            )
            for name in sorted({*notes, *acks, *outages, *switch_of})
        ],
    )


@functools.lru_cache(maxsize=1)
def _by_state(states: tuple[tuple[str, str], ...]) -> dict[str, str]:
    """A hostlist for each state, which keeps the monitor's status small however many nodes there are."""
    nodes: dict[str, list[str]] = {}
    for name, word in states:
        nodes.setdefault(word, []).append(name)
    return {word: hostlist.ordered(names) for word, names in nodes.items()}


@functools.lru_cache(maxsize=64)
def _hostlist(nodes: frozenset[str]) -> str:
    """Cached, since it can have every node, and the monitor's status is made several times a second."""
    return hostlist.ordered(nodes)
