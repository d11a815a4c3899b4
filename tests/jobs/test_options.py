"""The direction of a sort, a choice of the grid's elements, and the model's shape, from the command line."""

import json

import pytest
from typer.testing import CliRunner

from railwatch.errors import RailwatchError
from railwatch_tui.cli.jobs import job
from tests.support import traces


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for rank, own_ms in enumerate((60, 50, 80, 70)):
        step = [("compute", own_ms - 45), ("dp", 4), ("compute", 45), ("dp", 90 - own_ms)]
        traces.kineto(tmp_path / "p", rank, [step], 4, [("dp", [0, 1, 2, 3])])
    traces.dumps(tmp_path / "d", decode=[[[1, 2, 3], [4, 5, 6]]] * 2)

    def run(words):
        output = CliRunner().invoke(job, words.split(), catch_exceptions=False).stdout
        return json.loads(output) if "--json" in words else " ".join(output.split())

    return run


@pytest.mark.parametrize(
    ("options", "ranks"),
    [
        ("", [0, 1, 2, 3]),
        ("--order desc", [3, 2, 1, 0]),
        ("--sort computing", [2, 3, 0, 1]),
        ("--sort computing --order descend", [2, 3, 0, 1]),
        ("--sort computing --order asc", [1, 0, 3, 2]),
    ],
)
def test_ranks_sort_in_both_directions(run, options, ranks):
    assert [row["rank"] for row in run(f"summary p --json {options}")["ranks"]] == ranks


@pytest.mark.parametrize(
    ("words", "first_us"),
    [
        ("compute p 0", 45_000),
        ("compute p 0 --order ascend", 15_000),
        ("communication p 0 --sort start", 4_000),
        ("communication p 0 --sort start --order desc", 30_000),
    ],
)
def test_operations_are_sorted_before_they_are_paged(run, words, first_us):
    assert [row["duration_us"] for row in run(f"{words} --page-size 1 --json")["ops"]] == [first_us]


def test_chosen_elements_keep_their_indexes_values_and_groups(run):
    run("strategy p --set tp=2")
    grid = run("grid p --elements 3,2 --json")
    assert [(each["index"], each["values"]["computing_us"]) for each in grid["elements"]] == [
        (2, 80_000),
        (3, 70_000),
    ]
    assert (grid["groups"]["tp"], grid["groups"]["dp"]) == ([[2, 3]], [[0, 2], [1, 3]])
    (replica,) = run("compare p p --dimension dp --elements 1 --json")["elements"]
    assert (replica["ranks"], replica["difference"]["computing_us"]) == ([2, 3], 0)
    shown = run("grid p --elements 2")
    assert "2 80.0 dp1-tp0" in shown and "dp0" not in shown


def test_the_model_by_itself(run):
    keys = ("layers", "layers_given", "expert_layers", "dense_layers", "experts", "ranks")
    assert [run("model d --json")[key] for key in keys] == [2, False, 2, [], 6, 2]
    assert "layers 2 or more" in run("model d")
    run("experts d --layers 5 --dense 0-2")
    assert [run("model d --json")[key] for key in keys] == [5, True, 2, [0, 1, 2], 6, 2]
    assert run("model d") == "decode stage layers 5 with experts 2 dense layers 0-2 experts 6 ranks 2"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("summary p --order up", "--order 'up': use one of ascending, descending"),
        ("grid p --elements 2-4", "has no element 4: use 0-3"),
        ("grid p --elements ,", "--elements is empty"),
        ("grid p --elements x", "such as 0,4-6"),
        ("model p", "found no expert load dump"),
        ("model d --version v9", "no version 'v9'"),
    ],
)
def test_bad_input_says_what_to_give(run, words, cause):
    with pytest.raises(RailwatchError, match=cause):
        run(words)
