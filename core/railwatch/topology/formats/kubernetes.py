"""Reads a topology from the node labels in the output of `kubectl get nodes -o json`."""

import functools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from msgspec import Struct, field

from railwatch.errors import RailwatchError
from railwatch.files import documents
from railwatch.topology.graph import Group, Scheme, Switch, Topology
from railwatch.topology.tpu import parse_shape
from railwatch.util import hostlist
from railwatch.util.names import require_name
from railwatch.util.text import clean

_ZONE = "topology.kubernetes.io/zone"
_NAMED_DEPTHS = {
    "block": 0,
    "subblock": 1,
    "core": 0,
    "spine": 1,
    "leaf": 2,
    "network_block_id": 0,
    "rack_id": 1,
}
# Each family of labels, and how a key gives its depth. The first family that a node has wins.
_FABRICS = (
    (re.compile(r"fabric\.topograph\.run/tier-([0-9]{1,2})"), lambda tier: -int(tier)),
    (re.compile(r"network\.topology\.nvidia\.com/(core|spine|leaf)"), _NAMED_DEPTHS.__getitem__),
    (re.compile(r"cloud\.google\.com/gce-topology-(block|subblock)"), _NAMED_DEPTHS.__getitem__),
    (re.compile(r"topology\.k8s\.aws/network-node-layer-([0-9]{1,2})"), int),
    (re.compile(r"oci\.oraclecloud\.com/host\.(network_block_id|rack_id)"), _NAMED_DEPTHS.__getitem__),
)
# The labels that name an accelerator domain, such as an NVLink rack. The first that a node has wins.
_DOMAINS = (
    "accelerator.topograph.run/sub-domain",
    "accelerator.topograph.run/domain",
    "network.topology.nvidia.com/accelerator",
    "nvidia.com/gpu.clique",
    "cloud.google.com/gke-tpu-partition-4x4x4-id",
    "topology.k8s.aws/ultraserver-id",
    "topology.k8s.aws/capacity-block-id",
)
_TPU_SHAPE = "cloud.google.com/gke-tpu-topology"
_NODE_POOL = "cloud.google.com/gke-nodepool"
_CHIPS = "cloud.google.com/gke-accelerator-count"
_DEFAULT_CHIPS_PER_HOST = 4
_Path = tuple[str, ...]


class _Metadata(Struct):
    name: str
    labels: dict[str, str] = field(default_factory=dict)


class _Node(Struct):
    metadata: _Metadata
    kind: str = "Node"


def parse(document: dict[str, object], path: Path) -> Topology:
    items = documents.convert(
        document.get("items", [document]), list[_Node], str(path), "a list of Kubernetes nodes"
    )
    if not items or any(item.kind != "Node" for item in items):
        raise RailwatchError(f"{path}: not a list of Kubernetes nodes: save `kubectl get nodes -o json`")
    labels: dict[str, dict[str, str]] = {}
    for item in items:
        try:
            name = require_name(item.metadata.name, "node")
        except RailwatchError as error:
            raise RailwatchError(f"{path}: {error}") from None
        if name in labels:
            raise RailwatchError(f"{path}: the node {name} is listed twice")
        labels[name] = item.metadata.labels
    topology = of_labels(labels)
    if not topology.other_nodes:
        return topology
    warning = f"{path}: nodes with no topology label: {hostlist.brief(topology.other_nodes)}"
    return replace(topology, warnings=(warning,))


@functools.lru_cache(4096)
def is_topology_label(key: str) -> bool:
    """Whether `of_labels` may read it."""
    is_of_a_fabric = any(pattern.fullmatch(key) for pattern, _ in _FABRICS)
    return is_of_a_fabric or key in (_ZONE, *_DOMAINS, _TPU_SHAPE, _NODE_POOL, _CHIPS)


def of_labels(labels: Mapping[str, dict[str, str]]) -> Topology:
    """`labels` has each node's, by its name."""
    nodes = hostlist.in_order(labels)
    switches = _switches({node: (labels[node].get(_ZONE, ""), *_fabric_path(labels[node])) for node in nodes})
    blocks = _units({node: _domain_path(labels[node]) for node in nodes})
    sizes = Counter(len(members) for _, members in blocks.values())
    scheme = Scheme.TREE if switches else Scheme.FLAT
    topology = Topology(
        switches,
        tuple(Group(name, tuple(members)) for name, members in blocks.values()),
        # Nothing says which domains are near each other, so there is one size: the commonest.
        (max(sizes, key=lambda size: (sizes[size], size)),) if sizes else (),
        scheme=Scheme.BLOCK if blocks else scheme,
    )
    bare = tuple(hostlist.in_order(labels.keys() - set(topology.nodes)))
    return Topology(switches, topology.blocks, topology.block_sizes, bare, topology.scheme)


def _fabric_path(labels: dict[str, str]) -> _Path:
    for pattern, depth in _FABRICS:
        found = [
            (depth(match[1]), value)
            for key, value in labels.items()
            if value and (match := pattern.fullmatch(key))
        ]
        if found:
            return tuple(value for _, value in sorted(found))
    return ()


def _domain_path(labels: dict[str, str]) -> _Path:
    key = next((key for key in _DOMAINS if labels.get(key)), None)
    outer = labels.get(_DOMAINS[1], "") if key == _DOMAINS[0] else ""
    return tuple(filter(None, (outer, labels[key]))) if key else _slice_path(labels)


def _slice_path(labels: dict[str, str]) -> _Path:
    """A node pool is one TPU slice, unless a slice has one host: then its nodes share no link."""
    shape = parse_shape(labels.get(_TPU_SHAPE, ""))
    pool = labels.get(_NODE_POOL)
    (chips, *_) = parse_shape(labels.get(_CHIPS, "")) or (_DEFAULT_CHIPS_PER_HOST,)
    return (pool,) if pool and shape and math.prod(shape) > chips else ()


def _names(paths: set[_Path]) -> dict[_Path, str]:
    """A unit is identified by its whole path. It is named by the last value, if that is unique."""
    uses = Counter(path[-1] for path in paths)
    return {
        path: re.sub(r"[^\w./-]", "_", clean(path[-1] if uses[path[-1]] == 1 else "/".join(path), 255))
        for path in paths
    }


def _units(paths: dict[str, _Path]) -> dict[_Path, tuple[str, list[str]]]:
    names = _names(set(filter(None, paths.values())))
    units = {path: (names[path], list[str]()) for path in sorted(names)}
    for node, path in paths.items():
        if path:
            units[path][1].append(node)
    return units


def _switches(zoned: dict[str, _Path]) -> tuple[Switch, ...]:
    """A zone becomes a switch only if it joins several switches, or if it is a node's only label."""
    tops: dict[str, set[_Path]] = defaultdict(set)
    for path in zoned.values():
        tops[path[0]].add(path[1:2])
    kept = {zone for zone, below in tops.items() if zone and (len(below) > 1 or () in below)}
    paths = {node: path if path[0] in kept else path[1:] for node, path in zoned.items()}
    names = _names({path[:depth] for path in paths.values() for depth in range(1, len(path) + 1)})
    nodes = defaultdict(list)
    children = defaultdict(list)
    for node, path in paths.items():
        nodes[path].append(node)
    for path in sorted(names):
        children[path[:-1]].append(names[path])
    return tuple(Switch(names[path], tuple(nodes[path]), tuple(children[path])) for path in sorted(names))
