"""A three-dimensional torus, and the boxes in it that a job may have."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

Xyz = tuple[int, int, int]


class TorusPlacement(NamedTuple):
    """A box shape that jobs may have. Its anchors start at `seed`, and are `spacing` apart."""

    dims: Xyz
    seed: Xyz
    spacing: Xyz


@dataclass(frozen=True)
class Torus:
    name: str
    dims: Xyz
    # With x fastest, then y, then z. Empty where there is no node.
    cells: tuple[str, ...]
    placements: tuple[TorusPlacement, ...] = ()

    def anchors(self, placement: TorusPlacement) -> list[Xyz]:
        x, y, z = (
            [(seed + step * spacing) % size for step in range(max(1, size // spacing))]
            for size, seed, spacing in zip(self.dims, placement.seed, placement.spacing, strict=True)
        )
        return [(i, j, k) for k, j, i in itertools.product(z, y, x)]

    def boxes(self, volume: int) -> Iterator[tuple[str, ...]]:
        """The nodes of each box of this volume that has no empty cell."""
        for placement in self.placements:
            if math.prod(placement.dims) != volume:
                continue
            for anchor in self.anchors(placement):
                nodes = tuple(self.cells[cell] for cell in cells_of(self.dims, anchor, placement.dims))
                if all(nodes):
                    yield nodes


def cells_of(torus: Xyz, anchor: Xyz, box: Xyz) -> list[int]:
    """The indexes of a box's cells, in the order in which nodes fill it. The box may wrap around."""
    x, y, z = (
        [(at + step) % size for step in range(n)] for size, at, n in zip(torus, anchor, box, strict=True)
    )
    return [i + torus[0] * (j + torus[1] * k) for k, j, i in itertools.product(z, y, x)]


def shape_text(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))
