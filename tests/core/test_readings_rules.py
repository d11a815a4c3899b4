"""The rules for GPUs', ports' and the host's readings."""

import pytest
from msgspec.structs import replace

from railwatch.faults.model import Notice
from railwatch.readings import Device, Kind, Trouble, TroubleKind
from tests.support.nodes import Watched, gpu, healthy, port, site_rules
from tests.support.roots import xid

JOINED = {"fabric_state": 3, "fabric_status": 0}


@pytest.mark.parametrize(
    ("readings", "code", "severity", "action"),
    [
        ({"remap_failed": 1, "remap_pending": 1}, "remap-failed", "critical", "repair"),
        ({"sram_threshold_exceeded": 1}, "sram-errors", "critical", "repair"),
        ({"retired_pages": 63}, "pages-retired", "critical", "repair"),
        ({"retirement_pending": 1}, "remap-pending", "warning", "reset-device"),
        ({"ecc_uncorrected_total": 2}, "ecc-uncorrected-earlier", "warning", "reset-device"),
        ({"recovery_action": 2}, "recovery-action", "critical", "reboot"),
        ({"clock_reasons": 0x20}, "gpu-hot", "warning", "none"),
        (JOINED | {"fabric_health": 2}, "fabric-not-ready", "critical", "none"),
        (JOINED | {"fabric_health": 3}, "fabric-limited", "warning", "none"),
    ],
)
def test_gpu_states_last_through_a_restart_and_clear_when_seen_good(readings, code, severity, action):
    node = Watched(before=Watched().sample(gpu(0, **readings)))
    assert (node.fault.code, node.fault.severity, node.fault.action) == (code, severity, action)
    assert node.sample(gpu(0, clock_reasons=0)).codes == []


def test_lifetime_counts_are_history():
    assert (
        healthy()
        .sample(gpu(0, ecc_uncorrected_lifetime=9, rows_remapped_uncorrected=7, retired_pages=62))
        .codes
        == []
    )


@pytest.mark.parametrize(
    ("logged", "code", "severity"), [([], "ecc-uncorrected", "critical"), ([48], "xid-48", "critical")]
)
def test_a_rise_in_uncorrected_errors_is_one_fault(logged, code, severity):
    node = Watched().sample(gpu(0, ecc_uncorrected_total=0)).log(*map(xid, logged))
    assert node.sample(gpu(0, ecc_uncorrected_total=1, remap_pending=1), times=3).codes == [
        (code, "gpu0", severity)
    ]


def test_the_count_does_not_turn_a_contained_error_into_a_drain():
    node = Watched().sample(gpu(0, ecc_uncorrected_total=0)).log(xid(94))
    node.sample(gpu(0, ecc_uncorrected_total=1, remap_pending=1))
    assert [code for code, *_ in node.codes] == ["remap-pending", "xid-94"]


def test_a_lost_gpu_and_its_xid_are_one_fault_in_either_order():
    lost = replace(gpu(0), trouble=Trouble(TroubleKind.LOST, "GPU is lost"))
    assert healthy().log(xid(79)).sample(lost).events() == [("raised", "xid-79")]
    assert healthy().sample(lost).log(xid(79)).sample(lost).fault.code == "xid-79"
    assert healthy().log(xid(92)).sample(lost).view.faults[0].code == "device-lost"


def test_a_slowdown_drains_only_if_it_lasts_and_short_ones_count():
    node = healthy().sample(gpu(0, clock_reasons=0x48)).sample(gpu(0, clock_reasons=0), times=30)
    assert node.events() == [("raised", "gpu-slowdown"), ("cleared", "gpu-slowdown")]
    # The first sample gives the counter's baseline, and the spell begins at the second.
    for second in range(121):
        node.sample(gpu(0, clock_reasons=0, power_brake_ns_total=second))
    assert node.codes == [("gpu-slowdown", "gpu0", "warning")]
    node.sample(gpu(0, clock_reasons=0, power_brake_ns_total=121))
    assert node.codes == [("gpu-slowdown", "gpu0", "critical")]


def linked(index, up):
    return gpu(index, nvlinks=18, nvlinks_up=up)


def test_links_are_judged_against_the_past_and_against_siblings_but_not_at_boot_or_under_mig():
    before = Watched().sample(linked(0, 12))
    assert Watched(before=before).sample(linked(0, 11)).codes == [("nvlink-down", "gpu0", "critical")]
    assert Watched(before=before, booted_monotonic_s=990).sample(linked(0, 0)).codes == []
    assert Watched(before=before).sample(gpu(0, nvlinks=18, nvlinks_up=0, mig_enabled=1)).codes == []
    assert Watched(before=before).sample(linked(0, 0)).clear(forget=True).sample(linked(0, 0)).codes == []
    assert Watched().sample(*(linked(i, 12 - (i == 2)) for i in range(4))).codes == [
        ("nvlink-down", "gpu2", "critical")
    ]


def test_width_is_judged_against_the_past_and_against_siblings():
    assert Watched().sample(gpu(0, pcie_width=16)).sample(gpu(0, pcie_width=8)).fault.code == "pcie-width"
    assert (
        Watched().sample(*(gpu(i, pcie_width=8 if i == 1 else 16) for i in range(4))).fault.device == "gpu1"
    )
    assert Watched().sample(*(gpu(i, pcie_width=8 if i % 2 else 16) for i in range(4))).codes == []


def test_a_device_that_a_working_driver_has_dropped_drains_after_a_minute():
    node = Watched().sample(gpu(0), gpu(1))
    node.bus = {gpu(0).pci, gpu(1).pci}
    assert node.sample(gpu(0), times=30).codes == [("device-unlisted", "gpu1", "warning")]
    assert node.sample(gpu(0), times=40).codes == [("device-unlisted", "gpu1", "critical")]


def ports(**setting):
    return Watched(["rdma"], **setting)


def counts(node, counter, *totals):
    for total in totals:
        node.sample(port(0, **{f"{counter}_total": total}))
    return [(code, severity) for code, _, severity in node.codes]


def test_a_flap_between_two_samples_warns_and_the_fifth_drains():
    node = ports()
    assert counts(node, "link_downed", 200, 201) == [("port-bounced", "warning")]
    assert counts(node, "link_downed", 204) == [("port-bounced", "warning")]
    assert counts(node, "link_downed", 205)[0] == ("port-flapping", "critical")


@pytest.mark.parametrize("counter", ["link_downed_total", "unrelated_total"])
def test_a_flap_that_is_seen_counts_once_with_or_without_the_counter(counter):
    node = ports().sample(port(0, **{counter: 0}))
    for flap in range(1, 6):
        assert node.view.health != "unhealthy"
        node.sample(port(0, "down", **{counter: flap})).sample(port(0, **{counter: flap}), times=3)
    assert node.codes[0] == ("port-flapping", "mlx5_0", "critical")


def test_a_counter_that_is_reset_gives_only_a_new_baseline():
    node = ports()
    assert counts(node, "symbol_error", 60_000, 0, 120) == []
    assert counts(node, "symbol_error", 121) == [("port-symbol-errors", "warning")]


@pytest.mark.parametrize(
    ("counter", "rise", "code"),
    [
        ("local_link_integrity_errors", 1, "port-link-integrity"),
        ("link_error_recovery", 6, "port-link-recoveries"),
        ("port_rcv_errors", 600, "port-receive-errors"),
        ("local_ack_timeout_err", 60, "port-timeouts"),
        ("port_xmit_discards", 6000, "port-discards"),
    ],
)
def test_error_rates(counter, rise, code):
    assert counts(ports(), counter, 5, 4 + rise) == []
    assert counts(ports(), counter, 5, 5 + rise) == [(code, "warning")]


def test_congestion_is_not_damage_and_a_site_can_move_a_limit():
    assert counts(ports(), "port_xmit_wait", 0, 10**9) == []
    rules = site_rules({"port-symbol-errors": {"limit": 5, "severity": "critical"}})
    assert counts(ports(rules=rules), "symbol_error", 0, 5) == [("port-symbol-errors", "critical")]


def test_what_counters_do_in_maintenance_is_not_held_against_a_port():
    node = ports()
    counts(node, "link_downed", 0)
    node.watch.set_maintenance(Notice("me", "new cable", node.now.unix_s + 60))
    counts(node, "link_downed", 3, 9)
    node.watch.set_maintenance(None)
    assert counts(node, "link_downed", 10, 10) == []


def test_a_port_slower_than_its_siblings_or_than_before():
    rails = [port(index, rate_gbit_per_s=200 if index == 3 else 400) for index in range(4)]
    assert ports().sample(*rails, port(5, board="storage", rate_gbit_per_s=100)).codes == [
        ("port-slow", "mlx5_3", "warning")
    ]
    node = ports().sample(port(0, rate_gbit_per_s=400)).sample(port(0, rate_gbit_per_s=200))
    assert (node.fault.code, node.clear(forget=True).sample(port(0, rate_gbit_per_s=200)).codes) == (
        "port-slow",
        [],
    )


def test_the_hosts_memory():
    def host(corrected, uncorrected):
        return Device(
            "host",
            "host",
            Kind.HOST,
            values={"ecc_corrected_total": corrected, "ecc_uncorrected_total": uncorrected},
        )

    node = Watched(["host"]).sample(host(9000, 2)).sample(host(9099, 2))
    assert node.codes == []
    assert [code for code, *_ in node.sample(host(9100, 3)).codes] == [
        "memory-uncorrected",
        "memory-corrected",
    ]
