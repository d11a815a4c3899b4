"""What counts as a reset or a reboot, and what only looks like one."""

import pytest
from msgspec.structs import replace

from railwatch.readings import Trouble, TroubleKind
from tests.support.nodes import Watched, gpu, healthy
from tests.support.roots import xid

LOST = replace(gpu(0), trouble=Trouble(TroubleKind.LOST, "GPU is lost"))


@pytest.mark.parametrize("age_s", [7400, 90 * 86_400])
@pytest.mark.parametrize(
    "line",
    [
        xid(79),
        xid(154, text="GPU recovery action changed from 0x0 (None) to 0x2 (Node Reboot Required)"),
        "nvidia-nvswitch2: SXid (PCI:0000:86:00.0): 20034, Fatal, Link 30 LTSSM Fault Up",
        "pcieport 0000:00:02.0: PCIe Bus Error: severity=Uncorrectable (Fatal), type=Transaction Layer",
        "mlx5_core 0000:19:00.0: poll_health:839:(pid 0): device's health compromised - reached miss count",
    ],
)
def test_a_line_that_only_a_reboot_cures_is_critical_at_any_age(line, age_s):
    node = healthy().log(line, age_s=age_s).sample(gpu(0), times=3)
    assert (node.fault.severity, node.fault.action, node.view.health) == ("critical", "reboot", "unhealthy")


def test_a_gpu_that_is_still_lost_after_a_clear_asks_for_a_reboot():
    fault = healthy().log(xid(79)).sample(LOST).clear().sample(LOST).fault
    assert (fault.code, fault.action, fault.summary) == ("device-lost", "reboot", "The device is missing")


@pytest.mark.parametrize("code", [79, 119])
def test_a_line_that_repeats_after_a_clear_asks_for_what_it_did_before(code):
    node = healthy().log(xid(code))
    first = node.fault
    for _ in range(3):
        again = node.clear().wait(60).log(xid(code)).fault
        assert (again.action, again.summary) == (first.action, first.summary)


def test_a_gpu_that_is_lost_again_after_a_reboot_asks_for_repair():
    fault = Watched(before=healthy().log(xid(79)), boot_id="boot-2").sample(gpu(0)).sample(LOST).fault
    assert fault.action == "repair"
    assert fault.summary == "The device is missing again after a reboot"


def reset_after_xid_119():
    """No reboot: the driver asks for a reset, and then stops asking."""
    return healthy().log(xid(119)).sample(gpu(0, recovery_action=1)).sample(gpu(0)).wait(60)


def test_a_fault_that_recurs_after_a_reset_does_not_claim_a_reboot():
    fault = reset_after_xid_119().log(xid(119)).fault
    assert fault.summary == "Xid 119, GSP firmware timed out; recurred after a reset or reboot"


def test_a_gpu_that_had_another_fault_before_is_not_said_to_be_missing_again():
    fault = reset_after_xid_119().sample(LOST).fault
    assert fault.summary == "The device is missing; the device also had xid-119 before a reset or reboot"


def test_a_gpu_that_is_still_lost_after_a_reboot_is_not_said_to_have_come_back():
    fault = Watched(before=healthy().sample(LOST), boot_id="boot-2").sample(LOST).fault
    assert (fault.action, fault.summary) == ("repair", "The device is missing; a reboot did not fix this")
