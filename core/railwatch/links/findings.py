"""Words the fabric's faults, and grades each by the uplink capacity that it costs."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import NamedTuple

from msgspec.structs import replace

from railwatch.faults import link_rules
from railwatch.faults.model import Severity
from railwatch.faults.overrides import RuleOverrides
from railwatch.faults.rules import Finding, Rule, Subject, seriousness, span
from railwatch.links.blame import Trouble
from railwatch.links.episodes import RATES
from railwatch.links.expected import LinkKey
from railwatch.links.report import LinkState
from railwatch.links.state import FabricState, Symptom
from railwatch.topology.cabling import ReportedPort
from railwatch.topology.fabric import Cable, guid_text
from railwatch.util.names import FLEET
from railwatch.util.text import counted

_RULES = {
    LinkState.DOWN: link_rules.DOWN,
    LinkState.FLAPPING: link_rules.FLAPPING,
    LinkState.ERRORS: link_rules.ERRORS,
    LinkState.DEGRADED: link_rules.DEGRADED,
    LinkState.CONGESTED: link_rules.CONGESTED,
}
_OF_MANY = {
    LinkState.DOWN: "down",
    LinkState.FLAPPING: "flapping",
    LinkState.ERRORS: "with rising errors",
    LinkState.DEGRADED: "too slow",
    LinkState.CONGESTED: "congested",
}
_SATURATED = f"The counter is saturated, so it cannot show a repair. Afterward, run {link_rules.ACCEPT_LINK}."
# As many as fit in a line of evidence.
_LINKS_NAMED = 6


class LinkFinding(NamedTuple):
    node: str
    subject: Subject
    finding: Finding


class Nodes(NamedTuple):
    # The hosts whose agents have ever reported.
    known: Set[str] = frozenset()
    in_maintenance: Set[str] = frozenset()
    # As the agents report them. An adapter's description may have another name for it, such as HCA-1.
    ports: Mapping[str, Sequence[ReportedPort]] = {}
    # By a fault's subject, the node and adapter that a GUID has shown. Ports come late after a restart.
    proven: Mapping[str, tuple[str, str]] = {}


class _Owner(NamedTuple):
    node: str
    label: str
    is_proven: bool


def findings(state: FabricState, nodes: Nodes, overrides: RuleOverrides) -> Iterator[LinkFinding]:
    """Of a host's link, only errors: its agent reports the rest, and a host may be off on purpose."""
    gone = state.dead | state.unreachable
    by_switch = defaultdict(list)
    for trouble, symptom in state.symptoms.items():
        link = state.links[trouble.link]
        if not state.dead.isdisjoint((link.near.guid, link.far.guid)):
            continue
        if trouble in state.switch_of:
            by_switch[state.switch_of[trouble]].append(trouble)
        elif link.is_trunk:
            yield _of_link(state, trouble, symptom)
        elif trouble.state is LinkState.ERRORS:
            owner = _owner(link, nodes)
            if not owner or owner.node not in nodes.known:
                yield _of_link(state, trouble, symptom)
            elif owner.node not in nodes.in_maintenance:
                yield _of_node(link, owner, symptom, overrides)
    for guid, troubles in by_switch.items():
        yield _of_many(state, guid, troubles)
    for guid in gone:
        yield _of_lost_switch(state, guid)


def grouped_links(state: FabricState) -> dict[str, str]:
    """By link's name, the switch whose fault includes it."""
    names = state.fabric.switch_names
    grouped = {state.links[trouble.link].name: names[guid] for trouble, guid in state.switch_of.items()}
    return grouped | {link.name: names[guid] for guid in state.dead for link in state.fabric.links_of[guid]}


def of_bounce(state: FabricState, guid: int, keys: Set[LinkKey]) -> LinkFinding:
    rule = link_rules.SWITCH_BOUNCED.with_summary(f"{len(keys)} links of the switch went down and came back")
    return _of_switch(state, guid, rule, _named(state, keys))


def _of_link(state: FabricState, trouble: Trouble, symptom: Symptom) -> LinkFinding:
    link = state.links[trouble.link]
    rule = _graded(state, _RULES[trouble.state].with_summary(symptom.text), [trouble])
    if any(episode.is_saturated for episode in symptom.episodes):
        rule = replace(rule, next_step=f"{rule.next_step} {_SATURATED}")
    evidence = f"{link.near} to {link.far}, expected at {state.rates[trouble.link] or 'an unknown rate'}"
    subject = Subject(_link_id(trouble.link), link.name)
    return LinkFinding(FLEET, subject, Finding(rule, evidence))


def _owner(link: Cable, nodes: Nodes) -> _Owner | None:
    """Any host can write any name in its adapter's description, so only the adapter's GUID is proof."""
    near = link.near
    before = nodes.proven.get(_link_id(link.key))
    if before and not nodes.ports.get(before[0]):
        return _Owner(*before, is_proven=True)
    own = [port for port in nodes.ports.get(near.host, ()) if port.id.guid]
    for port in own:
        if (port.id.guid, port.id.number) == (near.guid, near.port):
            return _Owner(near.host, port.label, is_proven=True)
    return None if own else _Owner(near.host, near.name or near.owner, is_proven=False)


def _of_node(link: Cable, owner: _Owner, symptom: Symptom, overrides: RuleOverrides) -> LinkFinding:
    rules = [RATES[episode.code].rule for episode in symptom.episodes]
    own = max(map(overrides.graded, rules) if owner.is_proven else rules, key=seriousness)
    rule = replace(
        link_rules.NODE_ERRORS,
        severity=own.severity,
        action=own.action,
        summary=symptom.text,
        next_step=own.next_step,
        never_drains=not owner.is_proven,
    )
    if own.severity is Severity.CRITICAL:
        rule = replace(rule, recovery=f"the errors have stopped for {span(own.quiet_s)}")
    if any(episode.is_saturated for episode in symptom.episodes):
        rule = replace(rule, next_step=f"{rule.next_step} {_SATURATED}")
    subject = Subject(_link_id(link.key), owner.label)
    return LinkFinding(owner.node, subject, Finding(rule, f"{link.near} to {link.far}"))


def _of_many(state: FabricState, guid: int, troubles: list[Trouble]) -> LinkFinding:
    counts = Counter(trouble.state for trouble in troubles)
    parts = [f"{counted(counts[each], 'link')} {words}" for each, words in _OF_MANY.items() if counts[each]]
    rule = link_rules.SWITCH_LINKS.with_summary(f"The switch has {' and '.join(parts)}")
    if counts.keys() == {LinkState.CONGESTED}:
        rule = replace(rule, next_step=link_rules.CONGESTED.next_step)
    return _of_switch(state, guid, _graded(state, rule, troubles), _named(state, {t.link for t in troubles}))


def _of_lost_switch(state: FabricState, guid: int) -> LinkFinding:
    losses = {link.key: 1.0 for link in state.fabric.links_of[guid] if link.is_trunk}
    if guid in state.dead:
        rule = _with_loss(state, link_rules.SWITCH_DOWN, losses)
    else:
        rule = _with_stake(state, link_rules.SWITCH_UNREACHABLE, losses.keys())
    return _of_switch(state, guid, rule, f"GUID {guid_text(guid)}; {_named(state, losses.keys())}")


def _of_switch(state: FabricState, guid: int, rule: Rule, evidence: str) -> LinkFinding:
    subject = Subject(guid_text(guid), state.fabric.switch_names[guid])
    return LinkFinding(FLEET, subject, Finding(rule, evidence))


def _graded(state: FabricState, rule: Rule, troubles: list[Trouble]) -> Rule:
    losses: dict[LinkKey, float] = {}
    for trouble in troubles:
        if loss := state.symptoms[trouble].loss:
            losses[trouble.link] = max(loss, losses.get(trouble.link, 0))
    if losses:
        return _with_loss(state, rule, losses)
    return _with_stake(state, rule, {trouble.link for trouble in troubles})


def _with_loss(state: FabricState, rule: Rule, losses: Mapping[LinkKey, float]) -> Rule:
    """Small losses add up, so a leaf at one of these links is judged by all that it has lost."""
    leaves = _leaves(state, losses)
    if not leaves:
        return rule
    worst = max(leaves, key=leaves.__getitem__)
    text = f"{rule.summary}. That costs {_share_text(state, leaves, worst)}"
    ends = {end.guid for key in losses for end in state.links[key][:2]} & leaves.keys() - state.dead
    hardest = max(sorted(ends), key=lambda guid: state.lost.get(guid, 0), default=worst)
    total = max(leaves[worst], state.lost.get(hardest, 0) if ends else 0)
    if _percent(total) != _percent(leaves[worst]) or total > link_rules.CRITICAL_ABOVE >= leaves[worst]:
        text += f". With other faults, {state.fabric.switch_names[hardest]} has lost {_percent(total)}"
    severity = Severity.CRITICAL if total > link_rules.CRITICAL_ABOVE else rule.severity
    return replace(rule, summary=text, severity=severity)


def _with_stake(state: FabricState, rule: Rule, keys: Set[LinkKey]) -> Rule:
    """For links that still carry traffic."""
    leaves = _leaves(state, dict.fromkeys(keys, 1.0))
    if not leaves:
        return rule
    worst = max(leaves, key=leaves.__getitem__)
    return rule.with_summary(f"{rule.summary}. That could cost {_share_text(state, leaves, worst)}")


def _leaves(state: FabricState, losses: Mapping[LinkKey, float]) -> dict[int, float]:
    """What each leaf that has adapters loses."""
    fabric = state.fabric
    return {
        guid: share
        for guid, share in sorted(state.capacity.lost(losses).items())
        if fabric.tiers[guid] == 0 and fabric.host_links[guid] and share
    }


def _share_text(state: FabricState, leaves: Mapping[int, float], worst: int) -> str:
    text = f"leaf {state.fabric.switch_names[worst]} {_percent(leaves[worst])} of its uplink capacity"
    return text if len(leaves) == 1 else f"{text}, the most of {len(leaves):,} leaves"


def _percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.01 else "under 1%"


def _named(state: FabricState, keys: Set[LinkKey]) -> str:
    names = ", ".join(state.links[key].name for key in sorted(keys)[:_LINKS_NAMED])
    return f"{counted(len(keys), 'link')}: {names}{', ...' if len(keys) > _LINKS_NAMED else ''}"


def _link_id(key: LinkKey) -> str:
    """It outlasts a new name of a switch or a host."""
    return "{:x}:{}-{:x}:{}".format(*key)
