import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from railwatch.devices.log_lines import LogReader
from tests.support.kernel_lines import saved_message
from tests.support.nodes import Watched, gpu, healthy, port, site_rules
from tests.support.roots import xid

SXID = "nvidia-nvswitch2: SXid (PCI:0000:86:00.0):"
MLX5 = "mlx5_core 0000:19:00.0:"
AER = "pcieport 0000:00:02.0: PCIe Bus Error: severity="
EDAC = "EDAC MC1: {} memory read error on CPU_SrcID#0_MC#1_Chan#0_DIMM#0"
ASKS = "GPU recovery action changed from 0x{} (a) to 0x{} (b)"
FATAL_149 = xid(149, text="NETIR_LINK_EVT Fatal XC0 i0 Link 08 (0x020505c6 0x0)")


def link_error(first, other=0):
    return xid(
        74, text=f"NVLink: fatal error detected on link 6(0x{first:x}, 0x{other:x}, 0x0, 0x0, 0x0, 0x0, 0x0)"
    )


LINES = [
    (link_error(1 << 23 | 1), "xid-74", "info"),
    (link_error(1 << 21), "xid-74", "warning"),
    (link_error(1 << 8 | 1), "xid-74", "critical"),
    (link_error(1, other=4), "xid-74", "critical"),
    (f"{SXID} 20034, Fatal, Link 30 LTSSM Fault Up", "sxid-20034", "critical"),
    (f"{SXID} 12028, Non-fatal, Link 32 egress non-posted PRIV error (First)", "sxid-12028", "warning"),
    (f"{SXID} 20034, Severity 1 Engine instance 30 Sub-engine instance 00", "sxid-20034", "critical"),
    (f"{SXID} 23007, SOE HALTED", "sxid-23007", "critical"),
    (f"{SXID} 20009, Non-fatal, Link 04 RX Short Error Rate", "sxid-20009", "info"),
    ("NVRM: GPU 0000:3b:00.0: RmInitAdapter failed! (0x22:0x56:762)", "gpu-init-failed", "warning"),
    (
        "NVRM: knvlinkDiscoverPostRxDetLinks_GH100: Getting peer0's postRxDetLinkMask failed!",
        "nvlink-discovery",
        "warning",
    ),
    ("python3[77]: segfault at 0 ip 1 sp 2 error 4 in libnccl.so.2[7f+d3]", "nccl-segfault", "info"),
    (
        f"{MLX5} wait_func:1132:(pid 9): CREATE_DCT(0x710) timeout. Will cause a leak of a command resource",
        "mlx5-firmware",
        "critical",
    ),
    (
        f"{MLX5} poll_health:839:(pid 0): device's health compromised - reached miss count",
        "mlx5-firmware",
        "critical",
    ),
    (
        f"{MLX5} Port module event[error]: module 0, Cable error, High Temperature",
        "mlx5-module-hot",
        "warning",
    ),
    ("mlx5_core 0000:19:00.0 ens1: TX timeout detected", "mlx5-transmit-timeout", "warning"),
    (f"{AER}Uncorrected (Fatal), type=Transaction Layer", "aer-fatal", "critical"),
    (f"{AER}Uncorrectable (Non-Fatal), type=Transaction Layer", "aer-uncorrected", "warning"),
    (EDAC.format("1 UE"), "memory-uncorrected", "critical"),
    (EDAC.format("128 CE"), "memory-corrected", "warning"),
]
PREFIXES = [
    "",
    "[  812.345678] ",
    "<4>[  812.345678][ T4242] ",
    "[Sun Feb 23 16:24:18 2025] ",
    "[Feb23 16:24] ",
    "2024-11-15T12:02:03,470068+00:00 ",
    "kern  :warn  : 2025-01-21T04:41:44,285060+00:00 ",
    "Feb 14 05:03:42 node-a kernel: ",
    "Feb  4 05:03:42.123456 node-a kernel: [ 8.3] ",
    "2025-02-14T05:03:42+0000 node-a kernel: ",
    "4,3964,206764307,-;",
    "node7: [ 8.3] ",
    "[  812.345678 <    0.000012>] ",
    "[  +0.000012] ",
    "[  812.345678] node-a kernel: ",
    "1739509422.123456 node-a kernel: ",
    "Fri 2025-02-14 05:03:42 UTC node-a kernel: ",
    "Feb 14 05:03:42 node-a kern.warn kernel: [ 8.3] ",
    "<4>1 2025-02-14T05:03:42.5Z node-a kernel - - - ",
    "/var/log/kern.log.1:77:Feb 14 05:03:42 node-a kernel: ",
    "node7: kern: warning: [2025-02-14T05:03:42.123456789Z]: ",
    "    [ 8.3] ",
]


@pytest.mark.parametrize(("line", "code", "severity"), LINES)
def test_lines(line, code, severity):
    fault = healthy().log(line).fault
    assert (fault.code, fault.severity) == (code, severity)


@given(
    st.sampled_from(PREFIXES),
    st.sampled_from([xid(79), *(row[0] for row in LINES)]),
    st.sampled_from(["", "\n", "\r\n"]),
)
def test_no_prefix_or_ending_changes_a_line(prefix, line, ending):
    assert saved_message(prefix + line + ending) == line


@pytest.mark.parametrize(
    "prefix",
    [
        "node7: ",
        "kernel: ",
        "    MESSAGE=",
        "2025-02-14T05:03:42Z node-a ",
        '2025-02-14 05:03:42,node-a,kernel,"',
        '{"PRIORITY":"4","MESSAGE":"',
        '{"time":"2025-02-14T05:03:42Z","host":"node-a","message":"',
    ],
)
def test_a_drivers_line_is_found_behind_a_prefix_of_no_known_form(prefix):
    assert saved_message(prefix + xid(79)) == xid(79)


@given(
    st.sampled_from([xid(74), xid(154), FATAL_149, *(row[0] for row in LINES)]),
    st.integers(0, 150),
    st.text(),
)
def test_no_damaged_line_raises(line, cut, junk):
    for fault in healthy().log(saved_message(line[:cut] + junk + line[cut:]), line[:cut] + junk).view.faults:
        assert all("\x1b" not in text and len(text.splitlines()) == 1 for text in fault.evidence)


@given(
    st.sampled_from([13, 31, 43, 45, 94]),
    st.sampled_from(["79, ", "RST: Yes, D-RST", "Fatal XC0 i0 L1"]) | st.text(max_size=15),
)
def test_no_process_name_turns_an_application_error_into_a_drain(code, name):
    fault = healthy().log(xid(code, text=f"pid=1, name={name}, Ch 00000008")).fault
    assert (fault.code, fault.severity) == (f"xid-{code}", "info")


@pytest.mark.parametrize(
    "line",
    [
        f"{MLX5} mlx5_pcie_event:299:(pid 9): Detected insufficient power on the PCIe slot (27W).",
        "EDAC MC0: Giving out device to module i10nm_edac controller",
        f"Feb 14 05:03:42 h sudo[77]: root : COMMAND=/bin/echo {xid(79)}",
        f"Feb 14 05:03:42 h some-exporter[77]: saw {xid(79)}",
        f"Feb 14 05:03:42 h alice: {xid(79)}",
        "Feb 14 05:03:42 h systemd-networkd[5]: veth12ab: Lost carrier",
    ],
)
def test_decoys(line):
    assert LogReader().read(saved_message(line)) is None


@given(st.permutations([13, 43, 45, 63, 94, 171, 48]))
def test_a_burst_is_one_fault_under_its_worst_code_in_any_order(order):
    fault = healthy().log(*map(xid, order)).fault
    assert (fault.code, fault.count, fault.incidents, len(fault.related)) == ("xid-48", 7, 1, 6)


def test_other_gpus_and_later_lines_are_other_bursts():
    node = (
        healthy()
        .log(xid(13), xid(43), xid(92, bus=0x28))
        .wait(11)
        .log(xid(43), xid(13))
        .wait(11)
        .log(xid(79))
    )
    assert [(f.code, f.count, f.incidents) for f in node.view.faults] == [
        ("xid-79", 1, 1),
        ("xid-92", 1, 1),
        ("xid-13", 4, 2),
    ]


def test_an_sxid_is_counted_once_for_its_three_lines_and_cooling_ends_its_heat():
    lines = (
        "20034, Fatal, Link 30 LTSSM Fault Up",
        "20034, Severity 1 Engine instance 30",
        "20034, Data {0x5}",
    )
    assert healthy().log(*(f"{SXID} {line}" for line in lines)).fault.count == 1
    node = healthy().log(f"{SXID} 10004, hot", xid(163), f"{SXID} 10005, cool", xid(162))
    assert [change for change, _ in node.events()] == ["raised", "raised", "cleared", "cleared"]


def test_the_drivers_recovery_action_overrides_an_nvlink_line_both_ways():
    node = healthy().log(FATAL_149.replace("Fatal", "Nonfatal"), xid(154, text=ASKS.format(0, 2)))
    assert (node.fault.action, node.fault.related) == ("reboot", ("xid-149",))
    fault = healthy().log(FATAL_149, xid(154, text=ASKS.format(0, 5))).fault
    assert (fault.code, fault.severity, "far end" in fault.summary) == ("xid-149", "warning", True)
    assert (
        healthy().log(FATAL_149, xid(154, text=ASKS.format(0, 3)), xid(154, text=ASKS.format(3, 0))).codes
        == []
    )


@pytest.mark.parametrize("asks", [[(0, 3), (3, 0)], [(0, 5)]])
@given(order=st.permutations([FATAL_149, xid(95), xid(13)]))
def test_it_overrides_nothing_else_in_the_burst(order, asks):
    node = Watched(before=healthy().log(*order, xid(154, text=ASKS.format(*asks[0]))))
    assert node.log(*(xid(154, text=ASKS.format(*ask)) for ask in asks[1:])).codes == [
        ("xid-95", "gpu0", "critical")
    ]


def test_what_was_grouped_into_a_withdrawn_code_comes_back():
    assert (
        healthy().log(xid(92), *(xid(154, text=ASKS.format(*ask)) for ask in ((0, 3), (3, 0)))).fault.code
        == "xid-92"
    )
    assert healthy().log(xid(94), xid(63)).sample(gpu(0, remap_failed=0)).fault.code == "xid-94"


@pytest.mark.parametrize("boot_id", ["boot-1", "boot-2"])
def test_a_reset_does_not_cure_what_was_logged_after_it(boot_id):
    node = Watched(before=healthy().log(xid(48)).sample(gpu(0, ecc_uncorrected_total=1)), boot_id=boot_id)
    assert (
        node.wait(60).log(xid(119)).sample(gpu(0, ecc_uncorrected_total=0), times=2).fault.code == "xid-119"
    )


@pytest.mark.parametrize(
    ("lines", "count", "drains"), [([48, 94], 0, False), ([48], 1, True), ([48, 119], 0, True)]
)
def test_an_xid_48_from_before_the_first_sample_is_over_if_its_count_is_zero(lines, count, drains):
    node = Watched().log(*map(xid, lines), age_s=3000).sample(gpu(0, ecc_uncorrected_total=count))
    assert (node.view.health == "unhealthy") == drains


def test_a_reset_cures_what_asked_for_one_and_no_more():
    node = healthy().log(xid(48)).wait(11).log(xid(151), xid(119, bus=0x28)).wait(11)
    assert {code for code, *_ in node.log(xid(154, text=ASKS.format(1, 0))).codes} == {"xid-151", "xid-119"}


@pytest.mark.parametrize("sign", ["recovery_action", "ecc_uncorrected_total", "remap_pending"])
def test_a_reset_shows_in_nvml_even_across_a_restart(sign):
    node = healthy().log(xid(48)).sample(gpu(0), times=5).sample(gpu(0, **{sign: 1}))
    assert node.codes == [("xid-48", "gpu0", "critical")]
    assert Watched(before=node).sample(gpu(0, **{sign: 0})).codes == []


def test_the_third_parity_error_on_one_link_drains():
    node = healthy()
    assert [node.wait(60).log(link_error(1 << 4)).fault.severity for _ in range(3)] == [
        "warning",
        "warning",
        "critical",
    ]


def test_parity_errors_leave_the_summary_of_an_equally_severe_xid_74():
    node = healthy().log(link_error(1 << 8))
    summary = node.fault.summary
    assert "connector" in summary
    for _ in range(3):
        node.wait(60).log(link_error(1 << 4))
    assert node.fault.summary == summary


def crashes(*bursts):
    node = healthy()
    for burst in bursts:
        node.log(*burst).wait(60)
    return [(code, severity) for code, _, severity in node.codes if code == "xid-repeats"]


def test_repeats_earn_a_diagnostic_only_when_they_point_to_one_place():
    here, there = (xid(13, text=f"Graphics SM Warp Exception on (GPC {gpc}, TPC 5, SM 0)") for gpc in (8, 9))
    assert crashes([here], [here]) == crashes([xid(31)], [xid(31)]) == [("xid-repeats", "warning")]
    assert crashes([here, here]) == crashes([here], [there]) == crashes([here, there], [here, there]) == []
    assert crashes([xid(31)], [xid(31)], [xid(31, bus=0x28)], [xid(31)]) == []


def test_page_faults_on_other_gpus_do_not_excuse_repeats_on_one_tpc():
    here = xid(13, text="Graphics SM Warp Exception on (GPC 8, TPC 5, SM 0)")
    assert crashes([here], [here], [xid(31)], [xid(31)], [xid(31, bus=0x28)]) == [("xid-repeats", "warning")]


def test_repeats_that_an_older_agent_stored_are_told_apart_by_their_evidence():
    here = xid(13, text="Graphics SM Warp Exception on (GPC 8, TPC 5, SM 0)")
    for line, stays in ((xid(31), False), (here, True)):
        node = healthy().log(line).wait(60).log(line).wait(60)
        stored = "Xid 13 on GPC 8, TPC 5" if stays else "Xid 31"
        for entry in node.watch.ledger.entries.values():
            entry.only_page_faults = None
            entry.fault = replace(entry.fault, evidence=(f"{stored}, in 2 separate incidents",))
        if stays:
            node.log(xid(31)).wait(60)
        node.log(xid(31, bus=0x28)).wait(60)
        assert any(code == "xid-repeats" for code, *_ in node.codes) == stays


def test_corrected_errors_warn_by_rate():
    node = healthy().log(*[f"{AER}Corrected, type=Physical Layer"] * 99, EDAC.format("99 CE"))
    assert node.wait(0).codes == []
    assert len(node.log(f"{AER}Correctable, type=Physical Layer", EDAC.format("1 CE")).codes) == 2


def test_an_unplugged_cable_is_only_evidence_for_a_port_that_was_in_use():
    node = Watched(["rdma"]).sample(port(0)).log(f"{MLX5} Port module event: module 0, Cable unplugged")
    assert node.codes == []
    assert "Cable unplugged" in node.sample(port(0, "down")).fault.evidence[0]


def test_a_sites_grade_brings_advice_and_a_way_of_clearing_to_match():
    rules = site_rules(
        {"xid-109": {"severity": "critical", "action": "reset-device"}, "xid-79": {"severity": "warning"}}
    )
    node = Watched(rules=rules).sample(gpu(0)).log(xid(109), xid(79, bus=0x28))
    assert [fault.next_step[:14] for fault in node.view.faults] == ["Drain the node", "No drain is ne"]
    assert node.wait(86_400).codes == [("xid-109", "gpu0", "critical")]
