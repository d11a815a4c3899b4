"""Writes the report's switches and links."""

from collections.abc import Mapping, Set

from railwatch.links.expected import LinkKey
from railwatch.links.report import STATE_RANK, LinkEntry, LinkState, SwitchEntry
from railwatch.links.state import FabricState
from railwatch.topology.fabric import Fabric, gbit_per_s, guid_text
from railwatch.util import hostlist

_BLIND = "The counter of symbol errors is saturated, and shows no more until it is reset"


def entries(state: FabricState) -> tuple[list[SwitchEntry], list[LinkEntry]]:
    troubles: dict[LinkKey, tuple[LinkState, str]] = {}
    # The worst of a link's troubles is the last to be written.
    for trouble in sorted(state.symptoms, key=lambda each: -STATE_RANK[each.state]):
        troubles[trouble.link] = trouble.state, state.symptoms[trouble].text
    for guid in state.dead:
        text = f"Switch {state.fabric.switch_names[guid]} is down"
        for link in state.fabric.links_of[guid]:
            troubles[link.key] = LinkState.DOWN if link.is_trunk else LinkState.UNKNOWN, text
    interval = state.interval
    links = []
    sent = {}
    for key, link in state.links.items():
        near, far, _ = link
        seen = state.seen.get(key)
        own, summary = troubles.get(key) or (LinkState.UP if seen else LinkState.UNKNOWN, "")
        rate = seen.rate if seen else ""
        entry = LinkEntry(
            near.owner, near.port, far.name, far.port, own, rate, state.rates[key], near.is_switch
        )
        entry.summary = summary
        links.append(entry)
        if not interval or not interval.covers(key):
            continue
        if interval.is_blind(key) and key not in interval.error_totals:
            entry.summary = summary or _BLIND
        else:
            entry.errors_per_min = round(60 * interval.error_totals.get(key, 0) / interval.elapsed_s, 2)
        speed = gbit_per_s(rate)
        if speed and (both := interval.sent_gbit_per_s(link)):
            sent[key] = both
            entry.load = round(min(max(both) / speed, 1.0), 4)
    return [_switch(state, guid, sent) for guid in state.fabric.switch_names], links


def _switch(state: FabricState, guid: int, sent: Mapping[LinkKey, tuple[float, float]]) -> SwitchEntry:
    fabric = state.fabric
    own = "up" if guid in state.answered else "unknown"
    measured = [key for key in state.capacity.uplinks[guid] if key in sent]
    load = None
    if measured:
        busier = max(sum(sent[key][way] for key in measured) for way in (0, 1))
        load = round(min(busier / sum(gbit_per_s(state.seen[key].rate) for key in measured), 1.0), 4)
    return SwitchEntry(
        name=fabric.switch_names[guid],
        tier=fabric.tiers[guid],
        guid=guid_text(guid),
        state="down" if guid in state.dead else own,
        hosts=_hosts(fabric, guid),
        uplinks=len(fabric.uplinks[guid]),
        uplinks_lost=state.lost.get(guid, 0.0),
        uplinks_load=load,
    )


def of_neighbors(fabric: Fabric, down: Set[tuple[int, str]]) -> tuple[list[SwitchEntry], list[LinkEntry]]:
    """LLDP shows only the nodes' own cables. `down` has switches' GUIDs and their ports' names."""
    switches = [
        SwitchEntry(name, 0, guid_text(guid), "up", _hosts(fabric, guid), 0, 0.0)
        for guid, name in fabric.switch_names.items()
    ]
    links = []
    for near, far, rate in fabric.links:
        entry = LinkEntry(near.owner, near.port, far.name, far.port, LinkState.UP, rate, rate, False)
        entry.b_port_name = far.port_name
        if (far.guid, far.port_name) in down:
            entry.state = LinkState.DOWN
            entry.rate = ""
            entry.summary = "The node reports that its port is down"
        links.append(entry)
    return switches, links


def _hosts(fabric: Fabric, guid: int) -> str:
    return hostlist.ordered(fabric.hosts_on[guid])
