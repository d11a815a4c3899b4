"""Input that once took minutes or gigabytes, or ended in a traceback, is refused with its cause."""

from pathlib import Path

import pytest

from railwatch import config
from railwatch.checks import plan_file
from railwatch.errors import RailwatchError
from railwatch.files import documents
from railwatch.jobs.profiles import grid, layout
from railwatch.jobs.traces import folder, kineto, steps
from railwatch.traffic import script
from railwatch.util import hostlist
from tests.support import traces

# Hours, if the time grew with its square.
BLANK = "\n" * 1_000_000
FILES = {
    "long number": (config.load, "a.toml", "[agent]\nnvlinks = " + "9" * 5000, "too many digits"),
    "dotted key": (config.load, "a.toml", "\n" + "a." * 2000 + "a = 1", ":2: a key has more than 32"),
    "quoted key": (config.load, "a.toml", "[" + "\"a\" . 'b'." * 1000 + "a]", "a key has more than 32"),
    "blank plan": (plan_file.load, "a.textpb", BLANK, "the file is empty"),
    "blank end": (plan_file.load, "a.textpb", "x: 1" + BLANK, "unknown field 'x'"),
    "blank traffic": (script.load, "a.textpb", BLANK, "the file is empty"),
    "escape": (documents.read, "a.yaml", 'a: "\\U99999999"', ":1: not valid YAML"),
    "nesting": (documents.read, "a.yaml", "a: " + "[" * 500 + "]" * 500, "nested too deeply"),
    "tab": (documents.read, "a.yaml", "a:\n\tb: 1", ":2: .* not tabs"),
    "key twice": (documents.read, "a.yaml", "a:\n  b: 1\n  b: 2", ":2: the key 'b' is given twice"),
}


@pytest.mark.parametrize("case", FILES)
def test_a_file_is_refused_with_its_cause(tmp_path, case):
    read, name, text, cause = FILES[case]
    (tmp_path / name).write_text(text)
    with pytest.raises(RailwatchError, match=cause):
        read(tmp_path / name)


def test_many_dots_in_a_configs_values_are_no_key():
    nodes = ",".join(f"n{number}.rack1.example" for number in range(100))
    assert config.parse(f'nodes = "{nodes}"', Path("a.toml")).nodes == nodes


def test_yaml_scalars_stay_text(tmp_path):
    (path := tmp_path / "a.yaml").write_text("---\na:\n- {b: 80E01801, c: [no, ~, 011]}\n- []\nd:\n---\n")
    assert documents.read(path) == {"a": [{"b": "80E01801", "c": ["no", "~", "011"]}, []], "d": ""}


def test_a_bracket_counts_as_its_widest_number():
    assert len(hostlist.expand("[000000000000000001]" * 14)[0]) == 252
    for bracket in ("[000000000000000001]", "[999999999999999999]"):
        with pytest.raises(RailwatchError, match="too long for a name"):
            hostlist.expand(bracket * 15 + "[1-9]")


def test_a_trace_past_the_limit_is_refused_before_its_operations_are_kept(tmp_path, monkeypatch):
    path = traces.kineto(tmp_path, 0, [[("compute", 1)] * 10_000])
    monkeypatch.setattr(kineto, "_COUNTED_FROM_OPS", 100)
    assert folder.load(path).ranks.keys() == {0}
    batches = []
    take = kineto._Reader.take
    monkeypatch.setattr(kineto._Reader, "take", lambda *arguments: batches.append(take(*arguments)))
    monkeypatch.setattr(steps, "MAX_OPS", 19_999)
    with pytest.raises(RailwatchError, match="limit of 19,999 operations"):
        folder.load(path)
    assert len(batches) == 1


def test_a_trace_that_does_not_fit_in_memory_is_named(tmp_path, monkeypatch):
    def take(*_):
        raise MemoryError

    monkeypatch.setattr(kineto._Reader, "take", take)
    with pytest.raises(RailwatchError, match=r"w0\.pt\.trace\.json: too large for the free memory"):
        folder.load(traces.kineto(tmp_path, 0, [[("compute", 1)]]))


def test_one_trace_cannot_claim_a_grid_of_a_million_cells(tmp_path):
    job = folder.load(traces.kineto(tmp_path, 0, [[("compute", 1)]], world=1_000_000))
    with pytest.raises(RailwatchError, match="1,000,000 cells"):
        grid.arrange(job, layout.of(job, None), grid.dimension_named("tp"), None)
