"""Dumps of experts' load from MindIE and SGLang, and deployments from MindIE and vllm-ascend."""

import re
import statistics
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from railwatch.errors import RailwatchError
from railwatch.jobs.profiles.experts import MAX_CELLS, STAGES, ExpertLoad
from railwatch.jobs.traces import tables
from railwatch.util.text import counted

_DUMP = re.compile(r"(prefill|decode)_([0-9]{1,4})\.csv")
_Count = Annotated[int, Meta(ge=0, le=2**62)]


class _Device(Struct):
    device_id: int
    device_expert: list[Annotated[int, Meta(ge=0, lt=MAX_CELLS)]]


class _Layer(Struct):
    layer_id: int
    device_list: list[_Device]


class _Document(Struct):
    layer_list: list[_Layer] = []
    logical_count: list[list[_Count | list[_Count]]] = []
    num_moe_layers: Annotated[int, Meta(gt=0)] | None = None


def find(source: Path) -> list[Path]:
    """The dumps and deployments in a folder. A single file is accepted under any name."""
    if not source.is_dir():
        return [source]
    known = re.compile(rf"{_DUMP.pattern}|.*(deployment|expert).*\.json|expert_distribution.*\.pt")
    return sorted(
        path for pattern in ("*", "*/*") for path in source.glob(pattern) if known.fullmatch(path.name)
    )


def read(paths: Sequence[Path], stage: str | None) -> dict[str, ExpertLoad]:
    """By stage. A file whose name has none is of `stage`, or else of both."""
    loads: dict[str, ExpertLoad] = defaultdict(ExpertLoad)
    for name in (name for name in STAGES if stage in (None, name)):
        own = [path for path in paths if path.name.startswith(name) or not path.name.startswith(STAGES)]
        for path in (path for path in own if path.suffix != ".csv"):
            with tables.reading(path):
                if path.suffix not in (".pt", ".pkl", ".pickle"):
                    _add_document(loads[name], path)
                elif path.with_suffix(".json") not in paths:
                    raise RailwatchError(
                        "a pickle is never loaded, since it could run code: save its logical_count as JSON"
                    )
        if dumps := [path for path in own if path.suffix == ".csv"]:
            _add_dumps(loads[name], dumps)
    if not loads:
        raise RailwatchError(f"found no {stage or 'prefill or decode'} dump and no deployment")
    for name, load in loads.items():
        if mismatch := load.mismatch():
            raise RailwatchError(f"the {name} files do not match each other: {mismatch}")
    return dict(loads)


def _add_dumps(load: ExpertLoad, paths: list[Path]) -> None:
    """A dump grows by one block of layers at a time, so a short dump's last rows may be the wrong layers."""
    found = {}
    for path in paths:
        try:
            with tables.reading(path):
                found[path] = _dump(path)
        except RailwatchError as error:
            load.problems.append(str(error))
    if not found:
        raise RailwatchError(load.problems[0])
    expected = max(statistics.multimode(length for _, length, _ in found.values()))
    for path, (rank, length, rows) in found.items():
        if length == expected:
            load.by_slot[rank] = rows
        else:
            load.problems.append(
                f"{path}: may be truncated: it has {counted(length, 'row')}, but most dumps have {expected:,}"
            )


def _dump(path: Path) -> tuple[int, int, list[list[int]]]:
    """The dump's rank, its number of rows, and its last block of layers."""
    named = _DUMP.fullmatch(path.name)
    if not named:
        raise RailwatchError("a dump must be named prefill_RANK.csv or decode_RANK.csv")
    rows = [[tables.whole(cell) for cell in row if cell.strip()] for row in tables.cells(path)]
    if min(map(min, rows)) < 0 or len(set(map(len, rows))) > 1:
        raise RailwatchError("a token count is missing or negative")
    settings = path.with_name("model_gen_config.json")
    if not settings.exists():
        raise RailwatchError(f"the dump needs {settings.name} in the same folder, for the number of layers")
    with tables.reading(settings):
        layers = tables.document(settings, _Document).num_moe_layers
        if not layers:
            raise RailwatchError("the key num_moe_layers is missing")
    return int(named[2]), len(rows), rows[-layers:]


def _add_document(load: ExpertLoad, path: Path) -> None:
    document = tables.document(path, _Document)
    if counts := document.logical_count:
        if isinstance(counts[0][0], list):
            counts = [list(map(sum, zip(*steps, strict=True))) for steps in zip(*counts, strict=True)]
        if len(set(map(len, counts))) > 1 or not any(map(sum, counts)):  # type: ignore[arg-type]
            raise RailwatchError("the layers of logical_count differ in length, or have no tokens")
        load.dense = [layer for layer, row in enumerate(counts) if not any(row)]
        load.by_expert = [row for row in counts if any(row)]  # type: ignore[misc]
    elif layers := sorted(document.layer_list, key=lambda layer: layer.layer_id):
        load.deployment = [
            [each.device_expert for each in sorted(layer.device_list, key=lambda each: each.device_id)]
            for layer in layers
        ]
        shapes = {(len(layer), len(own)) for layer in load.deployment for own in layer or [[]]}
        if len(shapes) > 1 or 0 in shapes.pop():
            raise RailwatchError(
                "every layer must have equally many devices, and every device equally many experts"
            )
    else:
        raise RailwatchError("neither a deployment nor a dump: it has no layer_list and no logical_count")
