"""Slurm's topology.yaml.

It is read as a tree of YAML nodes and not loaded, so that every error has a line and a name
such as `01` or `no` stays the text that it is to Slurm.
"""

from pathlib import Path

import yaml

from railwatch.errors import RailwatchError
from railwatch.text import clean, quoted
from railwatch.topology.builder import Builder
from railwatch.topology.graph import Topology

_KINDS = ("tree", "block", "flat", "ring", "torus3d")
_MAX_TOPOLOGIES = 100


def parse(text: str, path: Path) -> Topology:
    """Switches come from one tree and blocks from one block topology: the default, else the first."""
    try:
        root = yaml.compose(text, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        cause = "indent with spaces, not tabs" if "'\\t'" in str(error.problem) else str(error.problem)
        raise RailwatchError(f"{path}:{line}: not valid YAML: {clean(cause)}") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise RailwatchError(f"{path}: not valid YAML: {clean(str(error).partition(chr(10))[0])}") from None
    if not isinstance(root, yaml.SequenceNode) or not 0 < len(root.value) <= _MAX_TOPOLOGIES:
        line = root.start_mark.line + 1 if root else 1
        raise RailwatchError(f"{path}:{line}: expected a list of 1 to {_MAX_TOPOLOGIES} '- topology:' items")
    items = [_Map(item, path, "topology", "cluster_default", *_KINDS) for item in root.value]
    items.sort(key=lambda item: not item.is_set("cluster_default"))
    each = [_topology(item) for item in items]
    tree = next((topology for topology in each if topology.switches), Topology())
    block = next((topology for topology in each if topology.blocks), Topology())
    placed = {*tree.nodes, *block.nodes}
    others = dict.fromkeys(node for topology in each for node in topology.nodes if node not in placed)
    return Topology(tree.switches, block.blocks, block.block_sizes, tuple(others))


class _Map:
    def __init__(self, node: yaml.Node, path: Path, *allowed: str) -> None:
        self._path = path
        self.place = self._at(node)
        if not isinstance(node, yaml.MappingNode):
            raise RailwatchError(f"{self.place}: expected a mapping with the keys {', '.join(allowed)}")
        self._values: dict[str, yaml.Node] = {}
        for key, value in node.value:
            name = key.value if isinstance(key, yaml.ScalarNode) else "?"
            if name not in allowed:
                raise RailwatchError(
                    f"{self._at(key)}: unknown key {quoted(name)}; the keys here are {', '.join(allowed)}"
                )
            if name in self._values:
                raise RailwatchError(f"{self._at(key)}: {name} is given twice (is a '-' missing?)")
            self._values[name] = value
        self._values = {key: value for key, value in self._values.items() if not value.tag.endswith(":null")}

    def _at(self, node: yaml.Node) -> str:
        return f"{self._path}:{node.start_mark.line + 1}"

    def place_of(self, key: str) -> str:
        return self._at(self._values[key]) if key in self._values else self.place

    def is_set(self, key: str) -> bool:
        """`scontrol show topoconf` prints {} or false under the kinds that a topology is not."""
        value = self._values[key].value if key in self._values else ""
        return bool(value) and not (isinstance(value, str) and value.lower() in ("false", "no", "off"))

    def text(self, key: str) -> str:
        return self._scalar(self._values[key], key) if key in self._values else ""

    def texts(self, key: str) -> list[str]:
        return [self._scalar(node, f"each of {key}") for node in self._list(key)]

    def maps(self, key: str, *allowed: str) -> list["_Map"]:
        return [_Map(node, self._path, *allowed) for node in self._list(key)]

    def map(self, key: str, *allowed: str) -> "_Map":
        return _Map(self._values[key], self._path, *allowed)

    def _scalar(self, node: yaml.Node, what: str) -> str:
        if not isinstance(node, yaml.ScalarNode):
            raise RailwatchError(f"{self._at(node)}: {what} must be one value, not a list or a mapping")
        return str(node.value)

    def _list(self, key: str) -> list[yaml.Node]:
        node = self._values.get(key)
        return [] if node is None else node.value if isinstance(node, yaml.SequenceNode) else [node]


def _topology(item: _Map) -> Topology:
    kinds = [kind for kind in _KINDS if item.is_set(kind)]
    if not item.text("topology"):
        raise RailwatchError(f"{item.place}: an item needs a name, as in 'topology: main'")
    if len(kinds) != 1:
        raise RailwatchError(f"{item.place}: a topology needs exactly one of {', '.join(_KINDS)}")
    builder = Builder()
    match kinds[0]:
        case "tree":
            for switch in item.map("tree", "switches").maps("switches", "switch", "children", "nodes"):
                nodes = switch.text("nodes")
                # Given both, Slurm keeps the nodes.
                children = "" if nodes else switch.text("children")
                builder.switch(switch.place_of("nodes"), switch.text("switch"), nodes, children)
        case "block":
            body = item.map("block", "block_sizes", "blocks")
            builder.block_sizes(body.place_of("block_sizes"), body.texts("block_sizes"))
            for block in body.maps("blocks", "block", "nodes"):
                builder.block(block.place_of("nodes"), block.text("block"), block.text("nodes"))
        case "ring":
            for ring in item.map("ring", "rings").maps("rings", "ring", "nodes"):
                builder.other_nodes(ring.place_of("nodes"), ring.text("nodes"))
        case "torus3d":
            keys = ("name", "dims", "nodes", "regions", "placements")
            for torus in item.map("torus3d", "toruses").maps("toruses", *keys):
                for part in (torus, *torus.maps("regions", "anchor", "dims", "nodes")):
                    builder.other_nodes(part.place_of("nodes"), part.text("nodes"))
    return builder.build()
