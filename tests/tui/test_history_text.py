from railwatch.wire.history import FaultRecord, History, IncidentRecord, RunRecord
from railwatch_tui.text import history as history_text


def fault(code, first_seen):
    return FaultRecord(
        "node1", code, "gpu0", code, "critical", code, first_seen, False, ["sent by ann"], None
    )


def test_history_is_in_the_order_of_its_times_and_a_test_page_is_no_fault():
    faults = [
        fault("second", "2027-01-01T07:03:00Z"),
        fault("unreadable", "yesterday"),
        fault("test-page", "2027-01-01T07:00:00Z"),
        fault("third", "2027-01-01T08:59:00+02:00"),
        fault("first", "2027-01-01T07:04:00Z"),
    ]
    incident = IncidentRecord(
        "i", "test", "test-page", "critical", "", 0, [], "2027-01-01T07:00:00Z", False, None
    )
    # With no `untested`, as the first release recorded it.
    run = RunRecord("r1", "quick", "ann", "2027-01-01T07:00:00Z", "PASSED", False, None, None, [])
    history = history_text.arranged(History({}, False, faults, [incident], [run], [], [], []))
    assert history.incidents == []
    sections = history_text.sections(history, with_nodes=True)
    assert [row.split()[-1] for row in sections["Faults"]] == ["first", "second", "third", "unreadable"]
    assert sections["Test pages"][0].endswith("sent by ann")
    assert sections["Checks and probes"][0].endswith("PASSED  r1")
