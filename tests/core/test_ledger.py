from hypothesis import given
from hypothesis import strategies as st

from tests.support.nodes import gpu, healthy, port
from tests.support.roots import xid

NONFATAL, FATAL = (xid(145, text=f"RLW {word} XC0 i0 Link 1 (0x0)") for word in ("Nonfatal", "Fatal"))


def test_a_flood_is_one_fault_one_event_and_bounded_evidence():
    node = healthy().log(*(xid(13, text=f"line {number}") for number in range(5000)))
    (fault,) = node.view.faults
    assert (fault.count, node.events()) == (5000, [("raised", "xid-13")])
    assert [line.rpartition(" ")[2] for line in fault.evidence] == ["0", "4997", "4998", "4999"]


def test_a_fault_escalates_never_eases_and_ends_at_every_severity_that_it_had():
    node = healthy().log(NONFATAL, FATAL, *[f"{NONFATAL} {number}" for number in range(9)])
    assert node.view.faults[0].evidence[0] == FATAL
    node.ledger.expire(node.now.unix_s + 10**6)
    node.ledger.rebooted(node.now.unix_s)
    events = node.ledger.take_changes().events
    assert [(event.change, event.severities) for event in events] == [
        ("raised", ("warning",)),
        ("changed", ("warning", "critical")),
        ("cleared", ("warning", "critical")),
    ]
    assert len({event.fault.id for event in events}) == 1


def test_each_class_clears_in_its_own_way():
    node = healthy().log(xid(13), xid(92), xid(79), xid(64))
    steps = (
        (lambda: node.ledger.expire(node.now.unix_s + 599), {"xid-13", "xid-92", "xid-79", "xid-64"}),
        (lambda: node.ledger.expire(node.now.unix_s + 600), {"xid-92", "xid-79", "xid-64"}),
        (lambda: node.ledger.expire(node.now.unix_s + 10**6), {"xid-79", "xid-64"}),
        (lambda: node.ledger.rebooted(node.now.unix_s), {"xid-64"}),
        (lambda: node.watch.clear(node.view.faults[0].id, "me", node.now), set()),
    )
    for step, left in steps:
        step()
        assert {fault.code for fault in node.view.faults} == left


STEPS = {
    "app": lambda node: node.log(xid(13)),
    "nonfatal": lambda node: node.log(NONFATAL),
    "fatal": lambda node: node.log(FATAL),
    "sound": lambda node: node.sample(gpu(0), port(0)),
    "sick": lambda node: node.sample(gpu(0, recovery_action=1), port(0, "down")),
    "gone": lambda node: node.sample(port(0), times=3),
    "hour": lambda node: node.ledger.expire(node.now.unix_s + 3600),
    "reboot": lambda node: node.ledger.rebooted(node.now.unix_s),
    "clear": lambda node: [node.watch.clear(fault.id, "me", node.now) for fault in node.view.faults[:1]],
}


@given(st.lists(st.sampled_from(list(STEPS)), max_size=30))
def test_the_events_and_the_stored_entries_each_tell_the_whole_story(steps):
    node, subscriber, disk, ids = healthy(), {}, {}, []
    for step in steps:
        STEPS[step](node)
        changes = node.ledger.take_changes()
        for event in changes.events:
            assert (event.fault.id in subscriber) == (event.change != "raised")
            subscriber[event.fault.id] = event.fault.severity
            if event.change == "cleared":
                del subscriber[event.fault.id]
            ids.append(event.id)
        disk |= {
            identity: entry and (entry.fault.severity, entry.fault.count)
            for identity, entry in changes.entries.items()
        }
        assert subscriber == {fault.id: fault.severity for fault in node.view.faults}
        assert {k: v for k, v in disk.items() if v} == {f.id: (f.severity, f.count) for f in node.view.faults}
    assert len(ids) == len(set(ids))
