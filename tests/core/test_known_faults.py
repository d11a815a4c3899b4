"""What the monitor knows of a node's faults when it, the node or the node's state file was away."""

import msgspec
import pytest
from msgspec.structs import replace

from railwatch.devices import ports
from railwatch.faults.model import Cabling, Change, Clearing, Event, Hold, Notice, Severity, State
from railwatch.fleet.node import Contact, Node
from railwatch.incidents.known_faults import KnownFaults, NodeRecord
from railwatch.topology.fabric import PortId
from railwatch.wire.alerts import read_alert
from railwatch.wire.decoding import Malformed
from railwatch.wire.faults import alert_payload, occurrence
from tests.support.incidents import fault, live

XID = fault("a")
DIMM = replace(XID, id="dimm", code="memory-uncorrected", clearing=Clearing.OPERATOR)


def cleared(own):
    return replace(own, state=State.CLEARED)


class Watch:
    def __init__(self):
        self.known, self.now_s, self.unannounced = KnownFaults([]), 0, []

    def sees(self, node, seconds=12, is_absent=True):
        for _ in range(seconds):
            self.now_s += 1
            node.reported_s = self.now_s
            self.unannounced += self.known.follow({"a": node}, lambda _: is_absent, self.now_s, self.now_s)
        return self.known.faults("a")

    def alerts(self, *faults):
        for each in faults:
            self.known.alert(each, self.now_s)

    def restart(self):
        stored = msgspec.json.encode(list(self.known.nodes.values()))
        self.known = KnownFaults(msgspec.json.decode(stored, type=list[NodeRecord]))


def agent(*faults, state="s1", boot="b1"):
    node = live("a", faults, connection=f"{state} {boot}")
    node.status.state_id, node.status.boot_id = state, boot
    return node


def dead(*retained):
    return Node("a", Contact.LOST, agent().status, retained)


def test_neither_silence_nor_a_new_connection_ends_a_fault():
    watch = Watch()
    assert watch.sees(agent(XID), 1) == watch.sees(dead()) == [XID]
    assert watch.sees(live("a", connection="twin"), 10) == [XID]
    watch.known.ack(XID, Notice("me", "", 100))
    assert watch.known.faults("a")[0].ack.by == "me"
    assert watch.sees(dead(), 100) == [XID]
    assert watch.sees(agent()) == watch.unannounced == []


def test_a_port_that_is_up_again_is_believed_at_once_from_the_same_agent():
    watch, down = Watch(), fault("a", ports.PORT_DOWN)
    watch.sees(agent(XID, down))
    assert watch.sees(agent(state="twin"), 1) == [XID, down]
    (clone := agent()).has_duplicate = True
    assert watch.sees(clone, 1) == [XID, down]
    assert watch.sees(agent(), 1) == [XID]


def test_a_new_connection_is_believed_at_once_about_a_fault_that_was_cleared_by_an_alert():
    watch = Watch()
    watch.sees(agent(XID))
    watch.alerts(cleared(XID))
    assert watch.sees(agent(boot="b2"), 1) == []


def test_a_queued_alert_adds_a_fault_once_its_node_has_had_time_to_report():
    watch = Watch()
    watch.alerts(XID)
    watch.restart()
    assert watch.sees(dead(), is_absent=False) == []
    assert watch.sees(dead()) == watch.known.unreported() == [XID]


def test_a_retained_status_adds_a_fault_and_makes_one_worse():
    watch = Watch()
    assert watch.sees(agent(replace(XID, severity=Severity.WARNING))) != [XID]
    assert watch.sees(dead(XID, DIMM)) == [XID, DIMM]
    assert watch.sees(dead(replace(XID, severity=Severity.WARNING))) == [XID, DIMM]


def test_a_fault_that_came_and_went_is_not_added():
    watch = Watch()
    watch.alerts(XID, cleared(XID), XID)
    assert watch.sees(dead(XID)) == []


def test_an_old_copy_does_not_bring_back_a_fault_that_has_ended():
    watch = Watch()
    watch.sees(agent(XID))
    watch.sees(agent())
    watch.restart()
    watch.alerts(XID)
    assert watch.sees(dead(XID)) == []
    watch.alerts(again := replace(XID, first_seen_unix_s=500))
    assert watch.sees(dead(XID)) == [again]


def test_a_repeated_alert_does_not_hide_a_later_episode():
    watch, again = Watch(), replace(XID, first_seen_unix_s=500)
    watch.alerts(XID, cleared(XID), again, XID)
    assert watch.sees(dead()) == [again]


def test_a_queued_clear_ends_its_own_episode_only():
    watch, again = Watch(), replace(XID, first_seen_unix_s=500)
    watch.sees(agent(again))
    watch.alerts(cleared(XID))
    assert watch.sees(dead()) == [again]
    watch.alerts(cleared(again))
    assert watch.sees(dead(again)) == []


def test_a_live_status_overrules_an_alert():
    watch = Watch()
    watch.alerts(XID)
    assert watch.sees(agent()) == watch.sees(dead()) == []


def test_an_alert_that_is_newer_than_the_last_status_is_not_overruled():
    watch, node = Watch(), agent()
    watch.sees(node)
    watch.alerts(XID)
    watch.known.follow({"a": node}, lambda _: True, watch.now_s + 3, 0)
    assert watch.sees(dead()) == [XID]


def test_a_diskless_reboot_cures_what_a_reboot_cures_and_no_repair():
    watch = Watch()
    watch.sees(agent(XID, DIMM))
    watch.restart()
    assert watch.sees(agent(state="s2", boot="b2")) == watch.known.forgotten["a"] == [DIMM]
    assert watch.unannounced == [XID]
    assert watch.sees(agent(DIMM, state="s2", boot="b2")) == [DIMM] and not watch.known.forgotten
    assert watch.sees(agent(state="s2", boot="b2")) == []


def test_a_lost_state_file_with_no_reboot_cures_neither():
    watch = Watch()
    watch.sees(agent(XID, DIMM, down := fault("a", ports.PORT_DOWN)))
    assert (watch.sees(agent(state="s2")), watch.unannounced) == ([XID, DIMM], [down])


@pytest.mark.parametrize(("alerts", "left"), [([DIMM], [DIMM]), ([DIMM, cleared(DIMM)], [])])
def test_a_repair_known_from_an_alert_alone_is_first_offered_to_the_live_agent(alerts, left):
    watch = Watch()
    watch.alerts(*alerts)
    assert watch.sees(agent(state="s2", boot="b2")) == watch.known.unreported() == []
    assert watch.known.forgotten.get("a", []) == left
    watch.known.believe(DIMM)
    assert watch.sees(agent(state="s2", boot="b2")) == watch.known.unreported() == left


def test_a_repair_that_has_paged_from_an_alert_stays_open_when_the_node_is_back():
    watch = Watch()
    watch.alerts(DIMM)
    assert watch.sees(dead()) == watch.sees(agent(state="s2", boot="b2")) == [DIMM]


def test_viewers_show_the_monitors_copy_until_the_node_has_its_say():
    gone = Node("a", monitor_faults=(XID, DIMM))
    assert gone.drain and len(gone.faults) == 2
    assert Node("a", Contact.LOST, own_faults=(XID,), monitor_faults=(XID,)).faults == [XID]
    assert (live("a", monitor_faults=(XID,)).health, live("a", monitor_faults=(XID,)).faults) == (
        "healthy",
        [],
    )
    back = live("a", monitor_faults=(XID, DIMM))
    assert (back.health, back.faults, back.reason) == ("unhealthy", [DIMM], "gpu0: Xid 79")


def payload_of(own):
    return alert_payload(Event("e", Change.RAISED, own, (), 7))


def test_an_alert_is_read_back_whole():
    cabling = Cabling(PortId("mlx5_0", 2**63 + 5, 1), "sw7", 9, 3)
    whole = replace(XID, cabling=cabling, hold=Hold("h", 3), ack=Notice("me", "n", 9), related=("x",))
    assert read_alert(payload_of(whole), "a") == (whole, 7)
    for step in range(2000):
        exact = replace(XID, first_seen_unix_s=1.8e9 + step * 0.0004999)
        assert occurrence(read_alert(payload_of(exact), "a")[0]) == occurrence(exact)


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        (b'"count": 1', b'"count": -1'),
        (b'"critical"', b'"severe"'),
        (b"1970-01-01T00:00:07.000Z", b"9999-12-31T23:59:59.999999Z"),
        (b"1970-01-01T00:00:00.000Z", b"9999-12-31T00:00:00Z"),
        (b'"id"', b"["),
    ],
)
def test_a_bad_alert_is_refused(good, bad):
    with pytest.raises(Malformed):
        read_alert(payload_of(XID).replace(good, bad), "a")


@pytest.mark.parametrize("claim", [b"", b'"node": null,', b'"node": "b",'])
def test_an_alerts_node_is_its_topics_whatever_its_payload_says(claim):
    payload = payload_of(XID).replace(b'"node": "a",', claim)
    assert payload != payload_of(XID) and read_alert(payload, "a") == (XID, 7)
