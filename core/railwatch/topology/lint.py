"""A topology against itself, against tpu.yaml, and against what agents report."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from railwatch.topology import blocks
from railwatch.topology.fabric import Cable, PortId
from railwatch.topology.graph import Group, Scheme, Topology
from railwatch.topology.placement.placer import default_family
from railwatch.topology.torus import shape_text
from railwatch.topology.tpu import Family
from railwatch.util import hostlist
from railwatch.util.text import quoted

_T = TypeVar("_T")
_V = TypeVar("_V", bound=Hashable)


class Problem(NamedTuple):
    code: str
    message: str
    nodes: tuple[str, ...] = ()


class ReportedPort(NamedTuple):
    """An RDMA port, as its agent reports it."""

    label: str
    id: PortId
    rail: int | None
    gbit_per_s: float | None


def lint(
    topology: Topology,
    reported: Mapping[str, Sequence[ReportedPort]] | None = None,
    each: Mapping[str, Topology] | None = None,
) -> list[Problem]:
    """`reported` has each node that an agent has spoken for; None if there is no fleet to ask.

    `each` has the file's topologies by name, of which `topology` is the merger.
    """
    problems = [Problem("file", warning) for warning in topology.warnings]
    parts = each or {scheme.value: part for scheme, part in topology.by_scheme().items()}
    for name, part in parts.items():
        prefix = f"topology {quoted(name)}: " if each and len(each) > 1 else ""
        problems += (problem._replace(message=prefix + problem.message) for problem in _alone(part))
    problems += _side_by_side(list(parts.values()), topology.scheme)
    if family := default_family(topology):
        problems += against_tpus(topology, family)
    problems += _cables(topology)
    problems += _rails(topology, reported or {})
    if reported is not None:
        problems += _fleet(topology, reported)
    return problems


def _about(code: str, message: str, nodes: Iterable[str]) -> Iterator[Problem]:
    if listed := hostlist.in_order(set(nodes)):
        yield Problem(code, f"{message}: {hostlist.brief(listed)}", tuple(listed))


def _outliers(
    items: Iterable[_T], kin: Callable[[_T], Hashable], value: Callable[[_T], _V]
) -> Iterator[tuple[_T, _V]]:
    """Each item that differs from three quarters of its kin, at least three, with their value."""
    groups: dict[Hashable, list[_T]] = defaultdict(list)
    for item in items:
        groups[kin(item)].append(item)
    for group in groups.values():
        ((usual, count),) = Counter(map(value, group)).most_common(1)
        if count >= max(3, 0.75 * len(group)):
            yield from ((item, usual) for item in group if value(item) != usual)


def _listed(groups: Iterable[Group]) -> Counter[str]:
    return Counter(node for group in groups for node in group.nodes)


def _alone(topology: Topology) -> Iterator[Problem]:
    for code, message, homes in (
        ("two-blocks", "in more than one block, which Slurm does not check", _listed(topology.blocks)),
        ("two-rings", "in more than one ring", _listed(topology.rings)),
    ):
        yield from _about(code, message, (node for node in homes if homes[node] > 1))
    base = blocks.base_size(topology)
    if small := [block.name for block in topology.blocks if 0 < len(block.nodes) < base]:
        yield Problem(
            "small-block",
            f"fewer nodes than the base size of {base}, so no job of that size fits: {hostlist.brief(small)}",
        )
    if (least := min((len(b.nodes) for b in topology.blocks if b.nodes), default=0)) >= 2 * base > 0:
        text = f"the base size is {base}, and every block has {least} or more"
        yield Problem("base-size", f"{text}: a job of {least} may be spread over blocks")


def _side_by_side(parts: list[Topology], scheme: Scheme) -> Iterator[Problem]:
    """Topologies that share no node are separate partitions, and neither lacks the other's nodes."""
    leaves = [leaf for part in parts for leaf in part.leaves]
    wired, in_blocks = _listed(leaves).keys(), (_listed(part.blocks).keys() for part in parts)
    shared = {node for nodes in in_blocks if not wired.isdisjoint(nodes) for node in nodes}
    yield from _about("no-switch", "in a block, and on no switch", shared - wired)
    if scheme is Scheme.BLOCK:
        # One tree often serves a partition without blocks too, whose nodes have other names and leaves.
        shapes = set(map(_shape_of_name, shared))
        akin = {node for node in wired if _shape_of_name(node) in shapes}
        akin.update(_listed(leaf for leaf in leaves if not shared.isdisjoint(leaf.nodes)))
        placed = _listed(group for part in parts for group in (*part.blocks, *part.rings, *part.torus_groups))
        yield from _about("no-block", "on a switch, and in no block", akin - placed.keys())


def against_tpus(topology: Topology, family: Family) -> Iterator[Problem]:
    segment, shape = family.nodes_per_segment, shape_text(family.segment)
    if not topology.blocks:
        yield Problem("tpu-blocks", f"{family.name} layouts need a block topology, and this has no block")
        return
    sizes = list(topology.block_sizes) or [
        blocks.base_size(topology) * span for span in blocks.spans(topology)
    ]
    if sizes[-1] != segment:
        text = f"the largest block size is {sizes[-1]}, and a {family.name} segment ({shape}) takes {segment}"
        yield Problem("tpu-segment", f"{text}: Slurm may give a layout parts of segments")
    if unsized := [
        size for size in family.sizes_within_a_segment() if 1 < size < segment and size not in sizes
    ]:
        layouts = ", ".join(f"{shape_text(family.shape_for(size) or ())} ({size} nodes)" for size in unsized)
        yield Problem(
            "tpu-sizes", f"no block size matches {layouts}, which may get nodes that are not wired together"
        )


def _cables(topology: Topology) -> Iterator[Problem]:
    cables = topology.fabric.cables
    ends = Counter(end for cable in cables for end in cable[:2])
    for end in (end for end, count in ends.items() if count > 1):
        yield Problem("two-cables", f"{end} is claimed by more than one cable", (end.host,) * bool(end.host))
    # A host's peers are the adapters on its switch. A trunk's are the other trunks of its two switches.
    rated = [cable for cable in cables if cable.gbit_per_s]
    sides = [(cable, end) for cable in rated for end in cable[:2] if end.is_switch]
    outliers = _outliers(
        sides, lambda side: (side[1].guid, side[0].near.is_switch), lambda side: side[0].gbit_per_s or 0
    )
    fastest: dict[int, float] = defaultdict(float)
    for cable, end in sides:
        fastest[end.guid] = max(fastest[end.guid], cable.gbit_per_s or 0)
    for cable, usual in {cable: usual for (cable, _), usual in outliers}.items():
        # A trunk to an older switch is as fast as that switch can be.
        if (cable.gbit_per_s or 0) < min(usual, *(fastest[end.guid] for end in cable[:2] if end.is_switch)):
            text = f"{cable.near} to {cable.far} runs at {cable.rate}"
            text += f" ({cable.gbit_per_s:g} Gb/s), and its peers at {usual:g}"
            yield Problem("slow-cable", text, (cable.near.host,) * bool(cable.near.host))
    if cabled := {cable.near.host for cable in cables if cable.near.host}:
        listed = set(topology.nodes)
        counts = Counter(cable.near.host for cable in cables if cable.near.host in listed)
        yield from _about("no-cable", "the fabric names no adapter of", listed - cabled)
        few = [
            (host, usual)
            for host, usual in _outliers(counts, _shape_of_name, counts.__getitem__)
            if counts[host] < usual
        ]
        for usual in sorted({usual for _, usual in few}):
            text = f"fewer named adapters in the fabric than the {usual} of like nodes"
            yield from _about("few-cables", text, (host for host, own in few if own == usual))


def _shape_of_name(name: str) -> str:
    return "".join(character for character in name if not character.isdigit())


def _rails(topology: Topology, reported: Mapping[str, Sequence[ReportedPort]]) -> Iterator[Problem]:
    """A switch is a rail's if most of its hosts have that rail on it. A fabric may have no such switch."""
    fabric = topology.fabric
    # Where no agent says, the adapter's name stands for its rail. Names compare only within one style.
    rails: dict[Cable, tuple[str, str, str]] = {
        cable: (_shape_of_name(cable.near.name), cable.near.name, str(cable.near))
        for cable in fabric.cables
        if cable.near.host and cable.near.name and cable.far.is_switch
    }
    owners = {cable: cable.near.host for cable in rails}
    for node, ports in reported.items():
        for port in ports:
            if port.rail is not None and (cable := fabric.cable_at(node, port.id)):
                rails[cable], owners[cable] = ("", f"rail {port.rail}", f"{node}/{port.label}"), node
    fitted = {(owners[cable], rail) for cable, (_, rail, _) in rails.items()}
    for cable, usual in _outliers(rails, lambda c: (c.far.guid, rails[c][0]), lambda c: rails[c][1]):
        _, own, adapter = rails[cable]
        # A host that does not have the switch's rail only names or numbers its adapters in another way.
        if (owners[cable], usual) in fitted:
            role = "" if own == cable.near.name else f" ({own})"
            yield Problem(
                "wrong-rail", f"{adapter}{role} is on {cable.far}, the switch of {usual}", (owners[cable],)
            )


def _fleet(topology: Topology, reported: Mapping[str, Sequence[ReportedPort]]) -> Iterator[Problem]:
    if topology.nodes:
        yield from _about(
            "unknown-node", "report, and are not in the topology", reported.keys() - set(topology.nodes)
        )
    yield from _about(
        "missing-node", "in the topology, and have never reported", set(topology.nodes) - reported.keys()
    )
    rated = [
        (node, port)
        for node, ports in reported.items()
        for port in ports
        if port.gbit_per_s and port.rail is not None
    ]
    outliers = _outliers(
        rated, lambda each: (_shape_of_name(each[0]), each[1].rail), lambda each: each[1].gbit_per_s or 0
    )
    for (node, port), usual in outliers:
        if (port.gbit_per_s or 0) < usual:
            cable = topology.fabric.cable_at(node, port.id)
            far = f" to {cable.far}" if cable else ""
            text = f"{node}/{port.label}{far} runs at {port.gbit_per_s:g} Gb/s now"
            text += f", and rail {port.rail} elsewhere at {usual:g}"
            yield Problem("slow-port", text, (node,))
