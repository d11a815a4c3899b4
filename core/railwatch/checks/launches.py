"""Splits a check on Kubernetes into launches, and says what each is told about its nodes."""

import ipaddress
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from railwatch.checks import groups
from railwatch.checks.plan import Check, GroupLevel
from railwatch.checks.search.layout import Layout
from railwatch.checks.search.planner import Reach
from railwatch.topology.formats import kubernetes
from railwatch.topology.graph import Topology
from railwatch.util import hostlist

_HOSTNAME = "kubernetes.io/hostname"
# From `topology_key` in the scanner's checker_common.py.
_LEVEL_LABELS = {
    GroupLevel.RACK: "cloud.google.com/gce-topology-subblock",
    GroupLevel.BLOCK: "cloud.google.com/gce-topology-block",
    GroupLevel.CLUSTER: "cloud.google.com/gce-topology-cluster",
}


class Node(NamedTuple):
    """As Kubernetes knows it."""

    name: str
    labels: Mapping[str, str]
    gpus: int = 0

    @property
    def hostname(self) -> str:
        """What a pod's node selector must match. On some clouds it differs from the name."""
        return self.labels.get(_HOSTNAME, self.name)


class Share(NamedTuple):
    """The nodes of one launch, by Railwatch's names."""

    nodes: tuple[str, ...]
    # For a launch that is one of several, what it is told beyond the names of its nodes.
    variables: Mapping[str, str]
    # For a whole group, its name and the benchmark or model.
    group: str = ""
    workload: str = ""
    # Those of `nodes` that only fill the launch. They have their results already.
    partners: tuple[str, ...] = ()


def match_nodes(names: Sequence[str], known: Sequence[Node]) -> tuple[dict[str, Node], dict[str, str]]:
    """By name, its node in Kubernetes. And by name, why it has none: a name that fits two is not guessed."""
    exact = {node.name: node for node in known}
    aliases = defaultdict(list)
    for node in known:
        for alias in {node.name, _short(node.name), node.hostname.lower()}:
            aliases[alias].append(node)
    fits = {name: [exact[name]] if name in exact else aliases[name.lower()] for name in names}
    claims = Counter(nodes[0].name for nodes in fits.values() if len(nodes) == 1)
    matched = {}
    unmatched = {}
    for name, nodes in fits.items():
        if not nodes:
            unmatched[name] = "Kubernetes has no such node"
        elif len(nodes) > 1:
            unmatched[name] = f"in Kubernetes it could be {' or '.join(node.name for node in nodes[:3])}"
        elif claims[nodes[0].name] > 1 and name not in exact:
            unmatched[name] = f"another node of this check is also {nodes[0].name} in Kubernetes"
        else:
            matched[name] = nodes[0]
    return matched, unmatched


def _short(name: str) -> str:
    try:
        return str(ipaddress.ip_address(name))
    except ValueError:
        return name.partition(".")[0]


def rounds_of(
    check: Check, nodes: Mapping[str, Node], topology: Topology, seed: int, has_passed: Callable[[str], bool]
) -> tuple[Iterable[list[Share]], dict[str, str]]:
    """The launches of each round, which share no node. And by node, why it is in none.

    Take a round only when the one before it has ended: its partners are the nodes that have passed by then.
    """
    if not check.launch.is_split:
        return [[Share(tuple(nodes), {})]], {}
    if not topology.switches and not topology.blocks:
        items = [{"metadata": {"name": name, "labels": dict(node.labels)}} for name, node in nodes.items()]
        topology = kubernetes.parse({"items": items}, Path("kubectl"))
    layout = Layout(topology, nodes)
    if check.launch.workloads:
        return _whole_groups(check, nodes, layout, seed)
    return _fixed_size(check, nodes, layout, has_passed)


def _whole_groups(
    check: Check, nodes: Mapping[str, Node], layout: Layout, seed: int
) -> tuple[list[list[Share]], dict[str, str]]:
    """As in the scanner's performance runner: one workload after another, each on all groups at once."""
    key = _LEVEL_LABELS[check.level]
    is_labeled = all(node.labels.get(key) for node in nodes.values())
    if is_labeled:
        pools = defaultdict(list)
        for name, node in nodes.items():
            pools[node.labels[key]].append(name)
        found, skipped = groups.draw(check, pools, seed)
    else:
        found, skipped = groups.groups_of(check, layout, seed)
    rounds = []
    for workload in check.launch.workloads:
        shares = []
        for group, names in found.items():
            members = [nodes[name] for name in names]
            variables = _hosts(members) | {"MODEL" if check.models else "BENCHMARK": workload}
            if is_labeled:
                variables |= {"TOPOLOGY_KEY": key, "TOPOLOGY_VALUE": group}
            if gpus := sum(member.gpus for member in members):
                variables["GPU_COUNT"] = str(gpus)
                if check.models:
                    variables["workload.gpus"] = str(gpus)
            shares.append(Share(tuple(names), variables, group, workload))
        rounds.append(shares)
    return rounds, skipped


def _fixed_size(
    check: Check, nodes: Mapping[str, Node], layout: Layout, has_passed: Callable[[str], bool]
) -> tuple[Iterable[list[Share]], dict[str, str]]:
    """The nodes that are left over get a second round, with partners from the first."""

    def share(names: Sequence[str], partners: Sequence[str] = ()) -> Share:
        members = (*names, *partners)
        return Share(members, _hosts([nodes[name] for name in members]), partners=tuple(partners))

    size = check.launch.nodes_per_launch
    units = layout.blocks if check.reach is Reach.BETWEEN_BLOCKS else layout.racks
    pools = [hostlist.in_order(own) for own in units.values()]
    where = "rack"
    if check.reach is not Reach.WITHIN_RACKS:
        pools = [[name for pool in pools for name in pool]]
        where = "check"
    too_few = f"the {where} has fewer than the {size} nodes of a launch"
    skipped = {name: too_few for pool in pools if len(pool) < size for name in pool}
    # Each pool, split into the nodes that fill whole launches and the rest.
    parts = [(pool[: len(pool) // size * size], pool[len(pool) // size * size :]) for pool in pools]

    def rounds() -> Iterator[list[Share]]:
        first = []
        for main, _ in parts:
            count = len(main) // size
            # A pool is in the order of its racks, so a launch's nodes are as far apart as they can be.
            first += [share(main[start::count]) for start in range(count)]
        yield first
        second = []
        for main, rest in parts:
            # A partner that failed could fail the others.
            partners = list(filter(has_passed, main))[: size - len(rest)]
            if rest and len(rest) + len(partners) == size:
                second.append(share(rest, partners))
        yield second

    return rounds(), skipped


def _hosts(members: Sequence[Node]) -> dict[str, str]:
    """The names are those of the scanner's charts."""
    numbered = {f"NODE{index}": member.hostname for index, member in enumerate(members)}
    return numbered | {"NHOSTS": str(len(members))}
