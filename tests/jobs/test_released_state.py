"""What version 0.1.0 saved for a profile must open whole.

That version wrote the files in released/, with `job strategy --set`, `job import-experts` and
`job experts --layers --dense`, for made-up traces and dumps. Only the folder's path in them was changed.
"""

import hashlib
import json
import shutil
from pathlib import Path

import msgspec
import pytest

from railwatch.jobs.profiles.experts import ModelShape
from railwatch.jobs.profiles.strategy import Strategy
from railwatch.jobs.traces import profile, saved
from tests.support import traces

RELEASED = Path(__file__).with_name("released")


@pytest.fixture
def folder(tmp_path):
    """A profile whose saved files are where 0.1.0 put them."""
    folder = traces.job(tmp_path / "p")
    state = tmp_path / "state/railwatch/profiles"
    state.mkdir(parents=True)
    prefix = hashlib.sha256(bytes(folder.resolve())).hexdigest()[:16]
    for path in RELEASED.iterdir():
        shutil.copy(path, state / f"{prefix}-{path.name}")
    return folder


@pytest.mark.parametrize(
    ("name", "shape"), [("chosen", saved.SavedStrategy), ("imported", saved.SavedExperts)]
)
def test_no_field_is_lost(folder, name, shape):
    written_back = msgspec.json.encode(saved.load(folder, shape))
    assert json.loads(written_back) == json.loads((RELEASED / f"{name}.json").read_text())


def test_the_saved_strategy_is_used(folder):
    layout = profile.Profile(folder).layout
    assert (layout.strategy, layout.source) == (Strategy("mindspeed", tp=2, dp=2, ep=2), "set")


def test_the_imported_expert_data_is_shown(folder):
    last = profile.expert_heat(folder, None, None, ModelShape())
    assert last.versions == {"before": ["decode", "prefill"], "after": ["decode"]}
    assert (last.version, last.layers, last.dense_layers, last.imbalance.worst) == ("after", 4, [0], 1.6)
    first = profile.expert_heat(folder, "before", None, ModelShape())
    assert (first.tokens, first.missing_ranks, len(first.problems)) == (30, [1], 1)
