from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from railwatch.faults.model import Notice
from railwatch.readings import Trouble, TroubleKind
from tests.support.nodes import Watched, gpu, healthy, npu, port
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
    node = healthy().log(*(xid(code, bus=code) for code in (13, 92, 79, 64)))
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


def ack(node, seconds=600):
    for fault in node.view.faults[:1]:
        assert node.watch.ack(fault.id, Notice("me", "ticket 7", node.now.unix_s + seconds), node.now)
    return node


def mute(node, muted):
    node.ledger.muted = muted
    return node.wait(0)


def test_an_ack_is_sent_once_silences_a_fault_that_comes_and_goes_and_never_lifts_a_drain():
    node = ack(Watched(["rdma"]).sample(port(0)).sample(port(0, "down")))
    assert (node.view.health, node.fault.ack.note) == ("unhealthy", "ticket 7")
    node.sample(port(0), times=3)
    changes = [change for change, code in node.events() if code == "port-down"]
    assert changes == ["raised", "changed", "cleared"]
    node = (
        Watched(["rdma"], before=node)
        .sample(port(0, "down"))
        .sample(port(0), times=3)
        .sample(port(0, "down"))
    )
    assert (node.events(), node.view.health) == ([], "unhealthy")
    assert ("raised", "port-down") in node.wait(600).events()
    assert node.fault.ack is None


def test_an_ack_ends_when_the_fault_gets_worse():
    node = ack(healthy().log(NONFATAL)).log(FATAL)
    assert (node.events()[2:], node.fault.ack) == ([("changed", "xid-145")], None)


def test_while_muted_only_the_end_of_a_known_fault_is_announced():
    node = mute(healthy().log(xid(13)), True).log(xid(92, bus=1), xid(79, bus=2)).wait(3600)
    assert node.events() == [("raised", "xid-13"), ("cleared", "xid-13")]
    assert mute(node, False).events() == [("raised", "xid-79")]


def reboot(node):
    return Watched(before=node, boot_id=f"{node.boot_id}+")


def test_a_fault_that_comes_back_within_a_day_of_its_cure_asks_for_repair():
    node = reboot(healthy().log(xid(79))).sample(gpu(0))
    assert node.codes == []
    fault = node.wait(3600).log(xid(79)).fault
    assert (fault.action, "recurred after" in fault.summary) == ("repair", True)
    assert reboot(node).fault.action == "repair"


def test_after_longer_it_takes_a_second_return_within_a_week():
    node, actions = healthy(), []
    for days in (0, 2, 2, 30):
        actions.append(node.wait(days * 86_400).log(xid(119)).fault.action)
        node = reboot(node.clear() if actions[-1] == "repair" else node)
    assert actions == ["reset-device", "reset-device", "repair", "reset-device"]


@pytest.mark.parametrize("logged", [[], [xid(79)]])
def test_a_gpu_that_is_still_lost_after_the_reboot_asks_for_repair(logged):
    lost = replace(gpu(0), trouble=Trouble(TroubleKind.LOST, "GPU is lost"))
    node = healthy().log(*logged).sample(lost)
    assert node.fault.action == "reboot"
    assert (reboot(node).sample(lost).fault.code, reboot(node).sample(lost).fault.action) == (
        "device-lost",
        "repair",
    )


def test_clearing_a_state_that_is_still_there_is_not_a_failed_cure():
    node = healthy().sample(gpu(0, recovery_action=1)).clear().sample(gpu(0, recovery_action=1))
    assert node.fault.action == "reset-device"


def test_a_new_device_at_the_address_inherits_nothing():
    old, new = (
        replace(gpu(0, pcie_width=width), info={"uuid": uuid}) for uuid, width in (("a", 16), ("b", 8))
    )
    node = reboot(reboot(Watched().sample(old).log(xid(79))).log(xid(79))).sample(new)
    assert node.codes == []
    assert node.log(xid(79)).fault.action == "reboot"


def test_swapping_two_devices_cures_nothing_and_an_ack_does_not_pass_to_a_new_one():
    def fitted(*uuids):
        return [replace(gpu(index), info={"uuid": uuid}) for index, uuid in enumerate(uuids)]

    node = ack(Watched().sample(*fitted("a", "b")).log(xid(64)), 86_400)
    assert node.sample(*fitted("b", "a")).fault.code == "xid-64"
    assert node.sample(*fitted("c", "a")).wait(60).log(xid(64)).events()[-1] == ("raised", "xid-64")


def test_history_is_bounded_and_one_restless_fault_does_not_push_out_the_rest():
    node = healthy().log(xid(79)).clear()
    for _ in range(400):
        node.log(xid(13)).wait(600)
    assert Counter(past.fault.code for past in node.ledger.history.past) == {"xid-79": 1, "xid-13": 10}


STEPS = {
    "app": lambda node: node.log(xid(13)),
    "contained": lambda node: node.log(xid(94)),
    "nonfatal": lambda node: node.log(NONFATAL),
    "fatal": lambda node: node.log(FATAL),
    "fell off": lambda node: node.log(xid(79)),
    "withdrawn": lambda node: node.log(xid(154, text="GPU recovery action changed from 0x1 (a) to 0x0 (b)")),
    "healthy": lambda node: node.sample(gpu(0), port(0), npu()),
    "sick": lambda node: node.sample(gpu(0, recovery_action=1), port(0, "down"), npu("80E01801", "80C98009")),
    "gone": lambda node: node.sample(port(0), times=3),
    "job": lambda node: node.watch.jobs.register(
        "j", 0, 0, {"gpu0": [], "npu0": []}, True, [gpu(0), npu()], node.now.unix_s
    ),
    "a while": lambda node: node.wait(11),
    "hour": lambda node: node.wait(3600),
    "reboot": lambda node: node.watch.rebooted(node.now),
    "clear": lambda node: node.view.faults and node.clear(),
    "ack": ack,
    "mute": lambda node: mute(node, True),
    "unmute": lambda node: mute(node, False),
}


@settings(max_examples=400)
@given(st.lists(st.sampled_from(list(STEPS)), max_size=30))
def test_the_events_and_the_stored_entries_each_tell_the_whole_story(steps):
    node, subscriber, disk, ids = healthy(), {}, {}, []

    def grade(fault):
        return fault.severity, fault.action, fault.state

    for step in steps:
        STEPS[step](node)
        changes = node.wait(0).ledger.take_changes()
        for event in changes.events:
            assert (event.fault.id in subscriber) == (event.change != "raised")
            assert event.change == "cleared" or not node.ledger.muted
            subscriber[event.fault.id] = grade(event.fault)
            if event.change == "cleared":
                del subscriber[event.fault.id]
            ids.append(event.id)
        disk |= {
            key: entry and (grade(entry.fault), entry.fault.count) for key, entry in changes.entries.items()
        }
        faults = node.view.faults
        assert subscriber.keys() <= {fault.id for fault in faults}
        assert node.ledger.muted or all(subscriber.get(f.id) == grade(f) for f in faults if not f.ack)
        assert {k: v for k, v in disk.items() if v} == {f.id: (grade(f), f.count) for f in faults}
        assert all(
            f.evidence and f.next_step and f.clears and (f.state == "held") == bool(f.hold) for f in faults
        )
        assert all(f.hold.until_unix_s >= node.now.unix_s for f in faults if f.hold)
        assert Watched(before=node).view.faults == faults
    assert len(ids) == len(set(ids))
