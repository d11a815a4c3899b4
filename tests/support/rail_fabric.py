"""A small rail-optimized fabric, as the monitor would have discovered it."""

import zlib
from collections import Counter
from dataclasses import replace

from railwatch.topology.fabric import Cable, End, Fabric
from railwatch.topology.graph import Topology


def guid(name):
    return zlib.crc32(name.encode())


def cabled(site=None, racks=3, size=4, rails=4, spines=2, moved=None, spines_of=None):
    """Node n5's port mlx5_2 is on leaf1-r2, unless `moved` has another leaf for "n5/mlx5_2"."""
    used = Counter()

    def next_port(switch):
        used[switch] += 1
        return End(guid(switch), used[switch], switch, True)

    cables = []
    for number in range(racks * size):
        for rail in range(rails):
            port = f"n{number}/mlx5_{rail}"
            leaf = (moved or {}).get(port, f"leaf{number // size}-r{rail}")
            cables.append(
                Cable(End(guid(port), 1, f"mlx5_{rail}", False, f"n{number}"), next_port(leaf), "4xNDR")
            )
    for leaf in list(used):
        above = spines_of(leaf) if spines_of else [f"s{number}" for number in range(spines)]
        cables += [Cable(next_port(leaf), next_port(spine), "4xNDR") for spine in above]
    nodes = tuple(f"n{number}" for number in range(racks * size))
    return replace(site or Topology(other_nodes=nodes), fabric=Fabric(tuple(cables)))
