from railwatch_tui.text import history as history_text


def fault(code, first_seen):
    fields = {"node": "node1", "device": "gpu0", "severity": "critical", "cleared": None}
    return fields | {"code": code, "summary": code, "first_seen": first_seen, "evidence": ["sent by ann"]}


def test_history_is_in_the_order_of_its_times_and_a_test_page_is_no_fault():
    faults = [
        fault("second", "2027-01-01T07:03:00Z"),
        fault("unreadable", "yesterday"),
        fault("test-page", "2027-01-01T07:00:00Z"),
        fault("third", "2027-01-01T08:59:00+02:00"),
        fault("first", "2027-01-01T07:04:00Z"),
    ]
    incidents = [{"code": "test-page", "since": "2027-01-01T07:00:00Z"}]
    # As the first release recorded it.
    run = {"id": "r1", "time": "2027-01-01T07:00:00Z", "title": "quick", "outcome": "PASSED", "status": None}
    given = {
        "faults": faults,
        "incidents": incidents,
        "runs": [run],
        "actions": [],
        "repeats": [],
        "readings": [],
    }
    history = history_text.arranged(given)
    assert history["incidents"] == []
    sections = history_text.sections(history, with_nodes=True)
    assert [row.split()[-1] for row in sections["Faults"]] == ["first", "second", "third", "unreadable"]
    assert sections["Test pages"][0].endswith("sent by ann")
    assert sections["Checks and probes"][0].endswith("PASSED  r1")
