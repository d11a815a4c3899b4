"""How tokens fall on a mixture's experts, and on the devices that hold them."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator

from msgspec import Struct

from railwatch.errors import RailwatchError
from railwatch.jobs.profiles.summary import Json

STAGES = ("prefill", "decode")
MAX_CELLS = 2_000_000
_HOT_SHOWN = 20


class Load(Struct):
    """Of one stage. Every list of layers has only those with experts."""

    # By rank, layer and slot, its tokens.
    by_slot: dict[int, list[list[int]]] = {}
    # By layer and expert, from an engine that does not say where each is.
    by_expert: list[list[int]] = []
    # By layer, rank and slot, its expert.
    deployment: list[list[list[int]]] = []
    # The layers without experts, if the dump has them.
    dense: list[int] = []
    # Each names a rank's dump that was left out.
    problems: list[str] = []

    @property
    def layers(self) -> int:
        return len(self.deployment or self.by_expert or next(iter(self.by_slot.values()), ()))

    @property
    def shape(self) -> tuple[int, int]:
        """Ranks, and slots on each."""
        if self.deployment:
            return len(self.deployment[0]), len(self.deployment[0][0])
        if self.by_slot:
            return max(self.by_slot) + 1, len(next(iter(self.by_slot.values()))[0])
        return 1, len(self.by_expert[0])

    @property
    def experts(self) -> int:
        ranks, slots = self.shape
        placed = (max(own) + 1 for layer in self.deployment for own in layer)
        return len(self.by_expert[0]) if self.by_expert else max(placed, default=ranks * slots)

    def mismatch(self) -> str:
        shapes = {(len(rows), len(row)) for rows in self.by_slot.values() for row in rows}
        ranks, slots = self.shape
        if self.layers * ranks * slots > MAX_CELLS:
            return f"it has more than the limit of {MAX_CELLS:,} layers × slots"
        if shapes - {(self.layers, slots)} or max(self.by_slot, default=0) >= ranks:
            other = max(shapes - {(self.layers, slots)} or shapes)
            return (
                f"a dump has {other[0]} layers of {other[1]} slots and ranks up to {max(self.by_slot)}, "
                f"and {'the deployment' if self.deployment else 'another'} "
                f"{self.layers} of {slots} on {ranks} ranks"
            )
        placed = max((max(own) for layer in self.deployment for own in layer), default=0)
        if self.by_expert and (len(self.by_expert) != self.layers or placed >= self.experts):
            return (
                f"the dump has {len(self.by_expert)} layers of {self.experts} experts, unlike the deployment"
            )
        return ""


class Model(Struct):
    layers: int | None = None
    experts: int | None = None
    dense: list[int] | None = None


def model_of(load: Load, given: Model) -> tuple[int, list[int]]:
    """Its layers, and the dense ones."""
    dense = sorted(set(load.dense if given.dense is None else given.dense))
    least = load.layers + len(dense)
    layers = least if given.layers is None else given.layers
    if given.experts not in (None, load.experts):
        raise RailwatchError(f"the data has {load.experts} experts, and not {given.experts}")
    if layers < least:
        raise RailwatchError(
            f"{load.layers} layers with experts and {len(dense)} dense ones are more than {layers}"
        )
    if dense and not 0 <= dense[0] <= dense[-1] < layers:
        raise RailwatchError(f"dense layers count from 0 to {layers - 1}")
    if layers * load.shape[0] * load.shape[1] > MAX_CELLS:
        raise RailwatchError(f"that is more than the limit of {MAX_CELLS:,} layers × slots")
    return layers, dense


def _slots(load: Load, row: int) -> Iterator[tuple[int, int, float | None]]:
    """Each one's rank, expert and tokens. An expert's copies share its tokens evenly."""
    ranks, slots = load.shape
    placed = (
        load.deployment[row] if load.deployment else [range(n * slots, (n + 1) * slots) for n in range(ranks)]
    )
    copies = Counter(expert for own in placed for expert in own)
    for rank, own in enumerate(placed):
        for slot, expert in enumerate(own):
            if load.by_expert:
                yield rank, expert, load.by_expert[row][expert] / copies[expert]
            else:
                yield rank, expert, load.by_slot[rank][row][slot] if rank in load.by_slot else None


def heat(load: Load, given: Model) -> Json:
    (layers, dense), (ranks, slots) = model_of(load, given), load.shape
    rows = dict(zip((n for n in range(layers) if n not in dense), range(load.layers), strict=False))
    cells, hot, imbalances, placed = list[Json](), list[Json](), {}, bool(load.deployment or load.by_slot)
    device_totals: dict[int, float] = defaultdict(float)
    for layer in range(layers):
        own = (
            list(_slots(load, rows[layer]))
            if layer in rows
            else [(n // slots, -1, 0) for n in range(ranks * slots)]
        )
        by_expert, by_device = defaultdict[int, float](float), defaultdict[int, float](float)
        for index, (rank, expert, tokens) in enumerate(own):
            cells.append(
                {
                    "layer": layer,
                    "index": index,
                    "expert": expert,
                    "rank": rank if placed else None,
                    "tokens": tokens,
                }
            )
            if tokens is not None and expert >= 0:
                by_expert[expert] += tokens
                by_device[rank] += tokens
                device_totals[rank] += tokens
        if sum(by_expert.values()):
            mean = statistics.fmean(by_expert.values())
            hot += (
                {"layer": layer, "expert": expert, "tokens": tokens, "times_mean": round(tokens / mean, 3)}
                for expert, tokens in by_expert.items()
            )
            if len(by_device) > 1:
                imbalances[layer] = round(max(by_device.values()) / statistics.fmean(by_device.values()), 3)
    worst = max(imbalances, key=imbalances.__getitem__, default=None)
    return {
        "layers": layers,
        "experts": load.experts,
        "dense_layers": dense,
        "ranks": ranks if placed else None,
        "slots": ranks * slots,
        "missing_ranks": [n for n in range(ranks) if n not in load.by_slot] if load.by_slot else [],
        "tokens": sum(device_totals.values()) if device_totals else None,
        "hot_experts": sorted(hot, key=lambda each: -each["times_mean"])[:_HOT_SHOWN],
        "imbalance": None
        if worst is None
        else {
            "mean": round(statistics.fmean(imbalances.values()), 3),
            "worst": imbalances[worst],
            "worst_layer": worst,
            "busiest_rank": max(device_totals, key=device_totals.__getitem__),
            "by_layer": [{"layer": layer, "imbalance": value} for layer, value in imbalances.items()],
        },
        "problems": load.problems,
        "cells": cells,
    }
