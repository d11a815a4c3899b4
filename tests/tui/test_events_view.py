"""The Events view: what it has seen, what the monitor recorded, and its periods."""

import re
import time

from railwatch.util.units import DAY_S, HOUR_S
from railwatch.wire.history import ActRecord, Unseen
from railwatch_tui.text.events import Event, events_of
from railwatch_tui.views import event_lines
from railwatch_tui.views.event_incidents import incident_events
from railwatch_tui.views.event_lines import Period
from railwatch_tui.views.feed import merged, placed_line
from railwatch_tui.views.recorded import answer_of
from railwatch_tui.views.seen import Sighting
from railwatch_tui.widgets.lines import wrapped
from tests.support.racks import fail, racks
from tests.support.recorded import ago, answer_with, fault, history, incident
from tests.support.roots import xid
from tests.support.tui import machine, words_of

LINK = "leaf3-r2:37 to spine3:37"


def test_what_the_view_saw_is_listed_once_whether_or_not_the_monitor_has_it():
    def seen(node, seen_s):
        event = Event(time.time() - 5, "critical", node, "seen", nodes=(node,), code="xid-79")
        return Sighting(event, seen_s, {})

    faults = [fault("node1", "xid-79", "recorded", 6), fault("node2", "xid-79", "an older one", 9000, 8000)]
    answer = answer_of(history(faults), asked_s=100)
    events = merged(answer, [seen("node3", 50), seen("node1", 99), seen("node2", 101)])
    assert [(each.place, each.what) for each in events] == [
        ("node2", "seen"),
        ("node1/gpu0", "recorded"),
        ("node2/gpu0", "Cleared after 17 min: an older one"),
        ("node2/gpu0", "an older one"),
    ]


def test_a_start_of_the_monitor_is_no_event_but_an_outage_and_many_starts_are_shown():
    def shown(*lengths_s):
        gaps = [Unseen(ago(1000 * at), ago(1000 * at - each)) for at, each in enumerate(lengths_s, 1)]
        past = history(unseen=gaps)
        totals = event_lines.totals([], past, Period(0, time.time()))
        return [each.what.split(",")[0] for each in events_of(past)], [text for text, _ in totals[1:]]

    assert shown(8) == ([], [])
    assert shown(8, 8, 8, 8, 8) == ([], ["40 s not watched"])
    assert shown(600) == (["The monitor saw nothing for 10 min"], ["10 min not watched"])


def test_a_new_monitor_does_not_vouch_for_the_whole_period():
    totals = event_lines.totals([], history(watched_since=ago(60)), Period(0, time.time()))
    assert [text[:20] for text, _ in totals] == ["No incident recorded", "recorded only since "]


def test_an_incident_has_words_its_whole_name_and_the_age_that_faults_gives():
    fleet = racks()
    fail(fleet, "node1", 79)
    snapshot = fleet.snapshot(0, 0)
    past = history(
        [fault("node2", "node-lost", "", 600, 300, device="")],
        [
            incident("node1", "xid-79", "node1/gpu0: Xid 79", 29),
            incident("node2", "node-lost", "node2: No heartbeat for 15 s", 540, 300),
            incident(LINK, "link-down", f"{LINK}: The link is down. That costs", 9000, 5400, "node[1-16]"),
        ],
    )
    events = {each.code: each for each in incident_events(past, snapshot)}
    until_unix_s = snapshot.problems[0].since_unix_s + 49
    lines = {code: words_of(event_lines.incident_line(events[code], until_unix_s, 66, 10)) for code in events}
    assert lines == {
        "xid-79": "X node1/gpu0 Xid 79 open 49 s",
        "node-lost": "? node2 The node stopped reporting ended 5 min",
        "link-down": f"X {LINK} The link is down ended 60 min",
    }
    assert [(events[code].nodes, events[code].device) for code in ("xid-79", "link-down")] == [
        (("node1",), "gpu0"),
        ((), LINK),
    ]


def test_many_places_become_a_count_and_a_number_stays_with_its_unit():
    links = Event(0, "warning", f"{LINK}, {LINK}", "Down", code="link-down", places=2)
    assert words_of(placed_line(links, 12)) == "2 links Down"
    assert [words_of(line) for line in wrapped("cleared after 42 s", 16)] == ["cleared after", "42 s"]


async def test_with_no_monitor_it_shows_what_it_has_seen_and_says_so(open_tui):
    async with open_tui() as tui:
        await tui.press("7")
        await tui.shows("Only what this view has seen", "1 critical fault", "node3/gpu1")
        tui.say("node2", "status", machine("node2").status(sequence=2))
        tui.say("node5", "status", machine("node5").log(xid(48)).status(sequence=2))
        await tui.shows("Cleared: Xid 92", "2 critical faults")
        assert len(re.findall(r"X +node5/gpu0 +Xid 48", tui.text)) == 1
        await tui.press("tab")
        await tui.shows("Only the monitor records incidents")


async def test_last_night_the_day_before_and_one_nodes_history(open_tui, monkeypatch):
    def answer(query):
        if query.nodes:
            return history([fault("node3", "xid-48", "Last month's", 30 * DAY_S, 29 * DAY_S)])
        if not query.window.until.is_ago:
            return history([fault("node1", "xid-48", "Yesterday's", 30 * HOUR_S)], is_past=True)
        return history(
            [fault("node4", "xid-79", "[b]Fell off", 5 * HOUR_S, 4 * HOUR_S, ending="reboot")],
            [incident("node4", "xid-79", "node4/gpu0: [b]Fell off", 5 * HOUR_S, 4 * HOUR_S)],
            [ActRecord(ago(4.5 * HOUR_S), "node4", "acked xid-79", "ann", "ack", "certificate")],
        )

    async with open_tui() as tui:
        queries = answer_with(monkeypatch, tui.viewer.fleet, answer)
        await tui.press("7")
        await tui.shows("1 incident", "all ended", "Cleared by a reboot after 60 min", "tab incidents")
        await tui.press("]", "tab")
        await tui.shows("The last 24 hours", "node4/gpu0  [b]Fell off", "ended  60 min")
        await tui.press("tab", "tab")
        await tui.shows("Who did what", "node4  acked xid-79", "ann", without=["Fell off"])
        await tui.press("tab", "tab", "tab", "[")
        await tui.shows("An earlier 24 hours", "Yesterday's", without=["Fell off"])
        # The present period is still refreshed, so its query may be the last.
        (earlier, *_) = (each for each in queries if not each.window.until.is_ago)
        since_unix_s, until_unix_s = earlier.window.bounds_unix_s(time.time())
        assert [round((time.time() - each) / HOUR_S) for each in (since_unix_s, until_unix_s)] == [48, 24]
        await tui.press("]")
        await tui.shows("The last 24 hours", "Fell off", without=["Yesterday's"])
        await tui.press("6", "H")
        await tui.shows("node3: the last 90 days", "Last month's", without=["Fell off"])
        assert any(each.nodes == ["node3"] for each in queries)
