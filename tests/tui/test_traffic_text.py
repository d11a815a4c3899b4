from types import SimpleNamespace

from railwatch.traffic.report import cpu_note
from railwatch_tui.text import traffic


def test_a_sweep_leaves_out_only_the_note_that_its_limit_column_gives():
    unpinned = "a: cannot pin a worker to CPU 3: Invalid argument"
    experiment = {
        "name": "small",
        "gbit_per_s": 1.0,
        "latency": None,
        "memory": "host",
        "nodes": [{"cpu_limited": True}],
        "flows": [{"cpu_limited": ["a"]}],
        "ports": [],
        "notes": [cpu_note({"a"}), unpinned],
    }
    _, row, _, *remarks = traffic.results(
        SimpleNamespace(experiments=[experiment], planned_experiments=2, error=None)
    )
    assert row.split()[-1] == "CPU" and remarks == [f"small: Note: {unpinned}."]
