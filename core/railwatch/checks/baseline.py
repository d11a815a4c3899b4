"""Baselines: the results of healthy hardware by test, size and hardware, which later checks compare with."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec

from railwatch.checks import kinds
from railwatch.checks.targets import Target
from railwatch.errors import RailwatchError
from railwatch.files import disk, documents

_FORMAT = 1
# Recording a result below this share of the one that it replaces gives a warning. Our choice: it is well
# beyond the noise between runs.
_WARN_BELOW_SHARE = 0.85


class BaselineKey(NamedTuple):
    test: str
    hardware: str
    # In one test.
    nodes: int
    message_bytes: int = 0
    between_racks: bool = False


class _Entry(msgspec.Struct, forbid_unknown_fields=True):
    test: str
    hardware: str
    nodes: int
    value: Annotated[float, msgspec.Meta(gt=0, lt=1e15)]
    message_bytes: int = 0
    between_racks: bool = False


class _File(msgspec.Struct):
    format: int
    entries: list[_Entry]


Baseline = dict[BaselineKey, float]


def default_path() -> Path:
    return disk.user_state_dir() / "baseline.json"


def load(path: Path) -> Baseline:
    document = documents.read(path)
    if isinstance(document, dict) and document.get("format", _FORMAT) not in (_FORMAT, str(_FORMAT)):
        raise RailwatchError(
            f"{path}: this version of Railwatch cannot read the format of this baseline: record a new one"
        )
    return {
        BaselineKey(each.test, each.hardware, each.nodes, each.message_bytes, each.between_racks): each.value
        for each in documents.convert(document, _File, str(path), "a baseline").entries
    }


def load_if_present(path: Path) -> Baseline:
    return load(path) if disk.exists(path) else {}


def with_todays_names(known: Baseline, targets: Iterable[Target]) -> Baseline:
    """An entry that names only the models stands in for a missing entry of any hardware that has them."""
    renamed = {}
    for target in {each.hardware: each for each in targets}.values():
        capacity = max((port.capacity_gbit_per_s for port in target.ports.values()), default=0.0)
        # Between nodes, it may have been measured on faster links of the same model.
        had_faster_links = known.get(BaselineKey(kinds.RAIL, target.models, 2), 0.0) > capacity
        for key, value in known.items():
            if key.hardware == target.models and not (had_faster_links and key.nodes > 1):
                renamed[key._replace(hardware=target.hardware)] = value
    return renamed | known


def record(path: Path, results: Mapping[BaselineKey, float]) -> list[str]:
    """Adds these results to the file. Returns the tests that are now much slower than the file had them.

    A file that cannot be read is never replaced.
    """
    before = load_if_present(path)
    merged = before | dict(results)
    entries = [_Entry(**key._asdict(), value=float(f"{value:.5g}")) for key, value in sorted(merged.items())]
    text = msgspec.json.format(msgspec.json.encode(_File(_FORMAT, entries))).decode() + "\n"
    try:
        disk.write_through_links(path, text)
    except OSError as error:
        raise RailwatchError(f"{path}: cannot save the baseline: {error.strerror}") from None
    return sorted(
        {key.test for key, value in results.items() if value < _WARN_BELOW_SHARE * before.get(key, 0)}
    )
