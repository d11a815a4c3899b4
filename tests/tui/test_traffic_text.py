import msgspec

from railwatch.leader.traffic import TrafficReport
from railwatch.traffic.report import cpu_note
from railwatch_tui.text import traffic
from tests.support import check_reports

# A simulated incast with one slow NIC, as the first release saved it.
RELEASED = check_reports.RELEASED / "traffic.json"


def released():
    return msgspec.json.decode(RELEASED.read_bytes(), type=TrafficReport)


def test_a_released_run_decodes_whole_and_names_its_slow_flow():
    report = released()
    assert report.to_json() == RELEASED.read_text()
    (slow,) = (line for line in traffic.results(report) if line.endswith("SLOW"))
    assert slow.split()[:7] == ["node3", "→", "node1", "0", "write", "50.7", "Gb/s"]


def test_a_sweep_leaves_out_only_the_note_that_its_limit_column_gives():
    unpinned = "node2: cannot pin a worker to CPU 3: Invalid argument"
    report = released()
    report.planned_experiments = 2
    (experiment,) = report.experiments
    experiment.name = "small"
    experiment.ports = []
    experiment.nodes[1].cpu_limited = True
    experiment.flows[0].cpu_limited = ["node2"]
    experiment.notes = [cpu_note({"node2"}), unpinned]
    _, row, _, *remarks = traffic.results(report)
    assert row.split()[-1] == "CPU" and remarks == [f"small: Note: {unpinned}."]
