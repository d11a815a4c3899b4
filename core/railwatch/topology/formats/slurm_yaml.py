"""Reads Slurm's topology.yaml."""

from pathlib import Path

from railwatch.errors import RailwatchError
from railwatch.files.yaml_tree import Item, Map
from railwatch.topology.formats.builder import Budget, Builder, Region
from railwatch.topology.graph import Scheme, Topology
from railwatch.topology.torus import TorusPlacement, Xyz
from railwatch.util.text import quoted

_MAX_TOPOLOGIES = 100
_ORIGIN = (0, 0, 0)


def parse(root: Item, path: Path) -> dict[str, Topology]:
    """The file's topologies by name, the default first."""
    if root.is_mapping or not isinstance(root.value, list) or not 0 < len(root.value) <= _MAX_TOPOLOGIES:
        raise RailwatchError(
            f"{path}:{root.line}: expected a list of 1 to {_MAX_TOPOLOGIES} '- topology:' items"
        )
    items = [Map(item, path, "topology", "cluster_default", *Scheme) for item in root.value]
    budget = Budget()
    topologies: dict[str, Topology] = {}
    for item in items:
        name = item.text("topology")
        if not name:
            raise RailwatchError(f"{item.place}: an item needs a name, as in 'topology: main'")
        if name in topologies:
            raise RailwatchError(f"{item.place}: the topology {quoted(name)} is defined twice")
        topologies[name] = _topology(item, Builder(budget))
    default = next((item for item in items if item.is_set("cluster_default")), items[0]).text("topology")
    return {default: topologies[default]} | topologies


def _topology(item: Map, builder: Builder) -> Topology:
    schemes = [scheme for scheme in Scheme if item.is_set(scheme)]
    if len(schemes) != 1:
        raise RailwatchError(f"{item.place}: a topology needs exactly one of {', '.join(Scheme)}")
    match schemes[0]:
        case Scheme.TREE:
            for switch in item.map("tree", "switches").maps("switches", "switch", "children", "nodes"):
                name = switch.text("switch")
                nodes = switch.optional_text("nodes")
                children = switch.text("children")
                if nodes and children:
                    builder.warn(
                        switch.place, f"the switch {quoted(name)} has nodes, so its children are ignored"
                    )
                # This format has no link speed, and Slurm then prints 0.
                builder.switch(switch.place, name, nodes, "" if nodes else children, link_speed=0)
        case Scheme.BLOCK:
            body = item.map("block", "block_sizes", "blocks")
            builder.block_sizes(body.place_of("block_sizes"), body.texts("block_sizes"))
            for block in body.maps("blocks", "block", "nodes"):
                builder.block(block.place, block.text("block"), block.optional_text("nodes"))
        case Scheme.RING:
            for ring in item.map("ring", "rings").maps("rings", "ring", "nodes"):
                builder.ring(ring.place, ring.text("ring"), ring.text("nodes"))
        case Scheme.TORUS:
            keys = ("name", "dims", "nodes", "regions", "placements")
            for torus in item.map("torus3d", "toruses").maps("toruses", *keys):
                _torus(torus, builder)
    return builder.build(item.place, schemes[0])


def _torus(torus: Map, builder: Builder) -> None:
    dims = _xyz(torus, "dims")
    regions = [
        Region(region.place, _xyz(region, "anchor", _ORIGIN), _xyz(region, "dims"), region.text("nodes"))
        for region in torus.maps("regions", "anchor", "dims", "nodes")
    ]
    if torus.text("nodes"):
        regions.append(Region(torus.place_of("nodes"), _ORIGIN, dims, torus.text("nodes")))
    builder.torus(torus.place, torus.text("name"), dims, regions)
    for each in torus.maps("placements", "dims", "anchor_seed", "anchor_spacing"):
        box = _xyz(each, "dims")
        spacing = _xyz(each, "anchor_spacing", _ORIGIN)
        x, y, z = (given or own for given, own in zip(spacing, box, strict=True))
        builder.placement(
            each.place, torus.text("name"), TorusPlacement(box, _xyz(each, "anchor_seed", _ORIGIN), (x, y, z))
        )


def _xyz(owner: Map, key: str, default: Xyz | None = None) -> Xyz:
    if owner.is_set(key):
        axes = owner.map(key, "x", "y", "z")
        return axes.number("x"), axes.number("y"), axes.number("z")
    if default is None:
        raise RailwatchError(f"{owner.place}: {key} is missing")
    return default
