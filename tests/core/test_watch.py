import pytest
from msgspec.structs import replace

from railwatch.node import messages
from railwatch.readings import Device, Kind, SourceState, Trouble, TroubleKind
from railwatch.v1 import node_pb2
from tests.support.nodes import Watched, gpu, healthy, port, site_rules
from tests.support.roots import xid


def ports(**setting):
    return Watched(["rdma"], **setting)


def down(index, **fields):
    return port(index, "down", "polling", **fields)


def troubled(index, kind, **fields):
    return Device(f"gpu{index}", f"gpu{index}", Kind.GPU, trouble=Trouble(kind, "why", **fields))


def test_a_port_that_was_up_drains_at_once_and_clears_when_it_has_stayed_up():
    node = ports().sample(port(0)).sample(down(0))
    assert node.codes == [("port-down", "mlx5_0", "critical")]
    assert node.sample(port(0), times=2).sample(down(0)).sample(port(0), times=2).view.health == "unhealthy"
    events = node.sample(port(0)).events()
    assert events == [("raised", "port-down"), ("raised", "port-bounced"), ("cleared", "port-down")]


def test_an_unreadable_state_neither_raises_nor_clears():
    unreadable = replace(port(0, state=""), failed={"state": "EINVAL"})
    assert ports().sample(port(0)).sample(unreadable).view.health == "unknown"
    assert ports().sample(port(0)).sample(down(0)).sample(unreadable, times=5).view.health == "unhealthy"


def test_a_port_that_was_never_seen_up_is_judged_by_its_siblings_or_the_config():
    rails = [port(index) for index in range(6)]
    assert len(ports().sample(*rails, down(6), down(7)).codes) == 2
    assert ports().sample(*rails, down(6, board="storage"), port(7, board="storage")).codes == []
    assert ports().sample(*rails[:4], *map(down, range(4, 8))).codes == []
    assert ports(rails=["mlx5_0"]).sample(down(0)).codes == [("port-down", "mlx5_0", "critical")]


def test_an_operator_can_declare_a_port_unused_until_it_comes_up():
    node, rest = ports(), [port(index) for index in range(7)]
    node.sample(*rest, down(7)).clear().sample(*rest, down(7)).clear(forget=True)
    node = ports(before=node).sample(*rest, down(7), times=5)
    assert (node.codes, node.device("mlx5_7").note) == ([], "down, unused")
    assert node.sample(*rest, port(7)).sample(*rest, down(7)).view.health == "unhealthy"


def test_waiting_for_the_subnet_manager_is_not_a_drain():
    assert ports().sample(port(0)).sample(port(0, "init")).codes == [("port-inactive", "mlx5_0", "warning")]


def test_links_get_time_to_train_after_a_boot():
    node = ports(before=ports().sample(port(0), port(1)), boot_id="boot-2", booted_monotonic_s=990)
    node.bus = {port(0).pci, port(1).pci}
    assert (node.sample(down(0), times=100).codes, node.view.health) == ([], "unknown")
    assert {code for code, *_ in node.sample(down(0), times=100).codes} == {"port-down", "device-unlisted"}


def test_rails_are_the_commonest_role_and_a_dead_one_keeps_its_number():
    node = ports().sample(port(0, board="storage"), down(1), port(2), port(3))
    assert [each.rail for each in node.view.devices] == [None, 0, 1, 2]


def test_rates_come_from_rises_only():
    node = ports()

    def step(sent, errors):
        values = (
            node.sample(port(0, tx_bytes_total=sent, symbol_error_total=errors))
            .device("mlx5_0")
            .device.values
        )
        return values.get("tx_bytes_per_s"), values.get("recent_errors")

    assert [step(10**15, 900), step(10**15 + 500, 903), step(7, 0), step(17, 1)] == [
        (None, None),
        (500, 3),
        (None, 3),
        (10, 4),
    ]
    node.now_s += 300
    assert step(17, 1) == (0, 0)


def test_a_gpu_that_left_the_bus_is_lost_and_its_label_is_not_reused():
    node = Watched(before=Watched().sample(gpu(0), gpu(1), gpu(2)))
    node.bus = {gpu(0).pci, gpu(2).pci}
    for _ in range(3):
        assert node.codes == []
        node.sample(gpu(0), replace(gpu(2), label="gpu1"))
    assert node.codes == [("device-lost", "gpu1", "critical")]
    assert [(each.device.pci, each.health) for each in node.view.devices] == [
        (gpu(0).pci, "healthy"),
        (gpu(1).pci, "unhealthy"),
        (gpu(2).pci, "healthy"),
    ]
    node.clear().sample(gpu(0), gpu(2)).clear(forget=True)
    assert node.sample(gpu(0), gpu(2), times=5).view.health == "healthy"


@pytest.mark.parametrize("bus", [None, {port(0).pci}])
def test_an_unloaded_driver_is_unknown_and_not_a_drain(bus):
    node = ports().sample(port(0))
    node.bus = bus
    node.sample(times=9, state=SourceState.ABSENT)
    assert (node.codes, node.view.health) == ([("device-unlisted", "mlx5_0", "warning")], "unknown")


def test_addresses_that_move_at_a_reboot_are_not_losses():
    node = Watched(before=Watched().sample(gpu(0), gpu(1)), boot_id="boot-2")
    node.bus = set()
    node.sample(replace(gpu(4), label="gpu0"), replace(gpu(5), label="gpu1"), times=5)
    assert (node.view.health, len(node.view.devices)) == ("healthy", 2)


def test_cabling_another_port_does_not_stand_in_for_a_dead_one():
    node = ports(before=ports().sample(port(0), port(3)), boot_id="boot-2")
    node.bus = set()
    assert node.sample(port(0), port(5), port(6, board="storage"), times=3).fault.device == "mlx5_3"


def test_a_stall_is_unknown_and_drains_only_if_it_lasts():
    node = healthy().sample(troubled(0, TroubleKind.STALLED))
    assert (node.view.health, node.view.faults[0].pci) == ("unknown", gpu(0).pci)
    assert node.sample(troubled(0, TroubleKind.STALLED, persistent=True)).view.health == "unhealthy"
    # A restarted agent starts its count anew, which must not lift the drain.
    assert Watched(before=node).sample(troubled(0, TroubleKind.STALLED)).view.health == "unhealthy"
    assert node.sample(troubled(0, TroubleKind.CRASHED)).view.health == "unhealthy"
    assert node.sample(gpu(0)).view.health == "healthy"


def test_a_gpu_that_was_dead_from_the_start_clears_when_it_answers():
    node = Watched().sample(troubled(0, TroubleKind.LOST))
    assert node.codes == [("device-lost", "gpu0", "critical")]
    assert node.sample(gpu(0)).codes == []


def test_missing_permission_is_unknown_and_no_fault():
    node = Watched().sample(troubled(0, TroubleKind.FORBIDDEN, persistent=True))
    assert (node.codes, node.view.health) == ([], "unknown")


def test_old_readings_are_published_as_stale_and_not_as_values():
    node = healthy()
    node.now_s += 6
    (readings,) = messages.telemetry(node.view, False, 0).devices
    assert not readings.values and readings.gaps["temperature_c"].kind == node_pb2.GAP_KIND_STALE
    assert not node.status().devices[0].HasField("temperature_c")


def test_a_slow_search_for_an_absent_library_does_not_make_the_node_unknown():
    node = Watched().sample(state=SourceState.ABSENT)
    assert (node.wait(30).view.health, node.wait(60).view.health) == ("healthy", "unknown")


def test_a_fault_from_a_clock_that_was_a_day_ahead_clears_on_time():
    node = Watched(rules=site_rules({"xid-31": {"quiet_s": 60}})).wait(86_400).log(xid(31)).wait(10)
    assert node.wait(-86_400).wait(59).ledger.faults and not node.wait(2).ledger.faults


def test_too_few_accelerators_does_not_call_a_missing_one_present():
    node = Watched(accelerators=4).sample(gpu(0), gpu(1), gpu(2)).sample(gpu(0), gpu(1), times=3)
    summaries = {fault.code: fault.summary for fault in node.view.faults}
    assert summaries["devices-missing"] == "2 of 4 accelerators are present"
    # A missing device has its own fault, and needs no second one.
    node = Watched(accelerators=3).sample(gpu(0), gpu(1), gpu(2)).sample(gpu(0), gpu(1), times=3)
    assert node.codes == [("device-lost", "gpu2", "critical")]
