"""The load on each expert of a mixture-of-experts model, and on the devices that hold the experts."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from msgspec import Struct

from railwatch.errors import RailwatchError

STAGES = ("prefill", "decode")
MAX_CELLS = 2_000_000
_HOT_SHOWN = 20


class ExpertLoad(Struct):
    """The token counts of one inference stage. It is stored, so its fields keep their names.

    A slot holds one expert on one rank. Every list of layers has only the layers with experts.
    """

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
        """Why the dumps and the deployment do not belong together. Empty if they do."""
        shapes = {(len(rows), len(row)) for rows in self.by_slot.values() for row in rows}
        ranks, slots = self.shape
        if self.layers * ranks * slots > MAX_CELLS:
            return f"{self.layers:,} layers × {ranks * slots:,} slots is more than the limit of {MAX_CELLS:,}"
        if shapes - {(self.layers, slots)} or max(self.by_slot, default=0) >= ranks:
            other = max(shapes - {(self.layers, slots)} or shapes)
            return (
                f"a dump has {other[0]} layers of {other[1]} slots (highest rank: {max(self.by_slot)}), "
                f"but {'the deployment' if self.deployment else 'another dump'} has "
                f"{self.layers} layers of {slots} slots on {ranks} ranks"
            )
        placed = max((max(own) for layer in self.deployment for own in layer), default=0)
        if self.by_expert and (len(self.by_expert) != self.layers or placed >= self.experts):
            return (
                f"the dump has {len(self.by_expert)} layers of {self.experts} experts, "
                f"but the deployment has {self.layers} layers and experts up to number {placed}"
            )
        return ""


class ModelShape(Struct):
    """What the user has said about the model. It is stored, so its fields keep their names."""

    layers: int | None = None
    experts: int | None = None
    dense: list[int] | None = None


class ExpertCell(Struct):
    """One slot of one layer. In a layer without experts, `expert` is -1."""

    layer: int
    index: int
    expert: int
    rank: int | None
    tokens: float | None


class HotExpert(Struct):
    layer: int
    expert: int
    tokens: float
    times_mean: float


class LayerImbalance(Struct):
    """The tokens of the layer's busiest device, divided by the mean of its devices."""

    layer: int
    imbalance: float


class Imbalance(Struct):
    mean: float
    worst: float
    worst_layer: int
    busiest_rank: int
    by_layer: list[LayerImbalance]


class ExpertHeat(Struct):
    """The answer of `job experts`."""

    version: str
    stage: str
    # By version, the stages that it has data for.
    versions: dict[str, list[str]]
    layers: int
    experts: int
    dense_layers: list[int]
    ranks: int | None
    # Of one layer, on all ranks together.
    slots: int
    missing_ranks: list[int]
    tokens: float | None
    hot_experts: list[HotExpert]
    imbalance: Imbalance | None
    problems: list[str]
    cells: list[ExpertCell]


class ModelInfo(Struct):
    """The answer of `job model`."""

    version: str
    stage: str
    layers: int
    # Whether the user gave `layers`. Otherwise it is the least that fits the data and the dense layers.
    layers_given: bool
    expert_layers: int
    dense_layers: list[int]
    experts: int
    ranks: int | None
    problems: list[str]


def model_info(load: ExpertLoad, version: str, stage: str, given: ModelShape) -> ModelInfo:
    layers, dense = _layers(load, given)
    return ModelInfo(
        version=version,
        stage=stage,
        layers=layers,
        layers_given=given.layers is not None,
        expert_layers=load.layers,
        dense_layers=dense,
        experts=load.experts,
        ranks=load.shape[0] if load.deployment or load.by_slot else None,
        problems=load.problems,
    )


def _layers(load: ExpertLoad, given: ModelShape) -> tuple[int, list[int]]:
    """The model's number of layers, and which of them are dense."""
    dense = sorted(set(load.dense if given.dense is None else given.dense))
    least = load.layers + len(dense)
    layers = least if given.layers is None else given.layers
    if given.experts not in (None, load.experts):
        raise RailwatchError(f"the data has {load.experts} experts, but --experts is {given.experts}")
    if layers < least:
        raise RailwatchError(
            f"the model needs at least {least} layers ({load.layers} with experts and {len(dense)} dense), "
            f"but --layers is {layers}"
        )
    if dense and not 0 <= dense[0] <= dense[-1] < layers:
        raise RailwatchError(f"--dense: layer numbers must be from 0 to {layers - 1}")
    slots = load.shape[0] * load.shape[1]
    if layers * slots > MAX_CELLS:
        raise RailwatchError(
            f"{layers:,} layers × {slots:,} slots is more than the limit of {MAX_CELLS:,}: lower --layers"
        )
    return layers, dense


def _slots(load: ExpertLoad, row: int) -> Iterator[tuple[int, int, float | None]]:
    """Each slot's rank, expert and tokens. An expert's copies share its tokens evenly."""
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


def heat(
    versions: Mapping[str, Mapping[str, ExpertLoad]], version: str, stage: str, given: ModelShape
) -> ExpertHeat:
    """The load of one stage of one version."""
    load = versions[version][stage]
    layers, dense = _layers(load, given)
    ranks, slots = load.shape
    is_placed = bool(load.deployment or load.by_slot)
    row_of = dict(zip((n for n in range(layers) if n not in dense), range(load.layers), strict=False))
    cells = []
    hot = []
    imbalances = []
    device_totals: dict[int, float] = defaultdict(float)
    for layer in range(layers):
        if layer in row_of:
            contents = list(_slots(load, row_of[layer]))
        else:
            contents = [(index // slots, -1, 0) for index in range(ranks * slots)]
        by_expert: dict[int, float] = defaultdict(float)
        by_device: dict[int, float] = defaultdict(float)
        for index, (rank, expert, tokens) in enumerate(contents):
            cells.append(ExpertCell(layer, index, expert, rank if is_placed else None, tokens))
            if tokens is not None and expert >= 0:
                by_expert[expert] += tokens
                by_device[rank] += tokens
                device_totals[rank] += tokens
        if not sum(by_expert.values()):
            continue
        mean = statistics.fmean(by_expert.values())
        for expert, tokens in by_expert.items():
            hot.append(HotExpert(layer, expert, tokens, round(tokens / mean, 3)))
        if len(by_device) > 1:
            ratio = max(by_device.values()) / statistics.fmean(by_device.values())
            imbalances.append(LayerImbalance(layer, round(ratio, 3)))
    return ExpertHeat(
        version=version,
        stage=stage,
        versions={name: sorted(stages) for name, stages in versions.items()},
        layers=layers,
        experts=load.experts,
        dense_layers=dense,
        ranks=ranks if is_placed else None,
        slots=ranks * slots,
        missing_ranks=[n for n in range(ranks) if n not in load.by_slot] if load.by_slot else [],
        tokens=sum(device_totals.values()) if device_totals else None,
        hot_experts=sorted(hot, key=lambda each: -each.times_mean)[:_HOT_SHOWN],
        imbalance=_imbalance(imbalances, device_totals) if imbalances else None,
        problems=load.problems,
        cells=cells,
    )


def _imbalance(by_layer: list[LayerImbalance], device_totals: dict[int, float]) -> Imbalance:
    worst = max(by_layer, key=lambda each: each.imbalance)
    return Imbalance(
        mean=round(statistics.fmean(each.imbalance for each in by_layer), 3),
        worst=worst.imbalance,
        worst_layer=worst.layer,
        busiest_rank=max(device_totals, key=device_totals.__getitem__),
        by_layer=by_layer,
    )
