"""False alarms and blind spots that other tools have had, one test for each."""

import pytest

from railwatch.config import AgentConfig, Config
from tests.support.libraries import UNSUPPORTED, StandIn
from tests.support.nodes import Watched, gpu, healthy, port
from tests.support.roots import xid

NO_FABRIC = {"fabric_state": UNSUPPORTED}


def verdict(scan):
    return scan["health"], sorted({fault["code"] for fault in scan["faults"]})


def readings(scan, name):
    return [device["readings"].get(name) for device in scan["devices"]]


def add_nvswitch(root):
    root.add_pci("0000:83:00.0", "0x10de", "0x068000", driver="nvidia-nvswitch")


async def test_an_a100s_thirteenth_link_is_the_end_of_its_links(scanned, nvml, root):
    add_nvswitch(root)
    nvml.set_all(links=12, links_up=12, **NO_FABRIC)
    scan = await scanned(nvml)
    assert (verdict(scan), readings(scan, "nvlinks_up")) == (("healthy", []), [12] * 8)


@pytest.mark.parametrize("up", [[0] * 8, [12] * 8, [12] * 6 + [0] * 2])
async def test_pcie_cards_need_no_bridge_and_no_more_links_than_are_wired(scanned, nvml, up):
    for index, links_up in enumerate(up):
        nvml.set(index, links_up=links_up, **NO_FABRIC)
    assert verdict(await scanned(nvml)) == ("healthy", [])


async def test_a_b200_with_every_link_down_does_not_pass(scanned, nvml):
    nvml.set_all(links_up=0)
    assert verdict(await scanned(nvml)) == ("unhealthy", ["nvlink-down"])
    nvml.set_all(**NO_FABRIC)
    assert verdict(await scanned(nvml, config=Config(agent=AgentConfig(nvlinks=18)))) == (
        "unhealthy",
        ["nvlink-down"],
    )


@pytest.mark.parametrize(
    "fabric", [NO_FABRIC, {"fabric_state": 0}, {"fabric_status": 3}, {"fabric_state": 2}]
)
async def test_a_gpu_with_no_nvswitch_needs_no_fabric(scanned, nvml, fabric):
    nvml.set_count(1)
    nvml.set(0, links_up=0, **fabric)
    assert verdict(await scanned(nvml)) == ("healthy", [])


async def test_a_gb200_is_judged_by_nvmls_fabric_state_and_needs_no_service(scanned, nvml):
    assert verdict(await scanned(nvml)) == ("healthy", [])
    nvml.set(2, fabric_state=2, links_up=0)
    assert verdict(await scanned(nvml)) == ("unhealthy", ["fabric-not-ready"])


async def test_driver_535_lacks_newer_symbols_and_is_still_read(scanned, built_libraries, tmp_path):
    old = StandIn(built_libraries, "nvml-535", tmp_path / "old-control", 2)
    old.set(1, reasons=0x40)
    scan = await scanned(old)
    assert (verdict(scan), readings(scan, "fabric_state")) == (("degraded", ["gpu-slowdown"]), [3, 3])
    gaps = scan["devices"][0]["gaps"]
    assert gaps["recovery_action"]["kind"] == gaps["sram_threshold_exceeded"]["kind"] == "unsupported"


async def test_an_rtx_4090_has_no_row_remapping(scanned, nvml):
    nvml.set_all(rows=UNSUPPORTED, remap_failed=1, uncorrected=UNSUPPORTED)
    scan = await scanned(nvml)
    assert (verdict(scan), readings(scan, "remap_failed")) == (("healthy", []), [None] * 8)


@pytest.mark.parametrize(
    ("code", "state", "fault"),
    [(63, {"remap_pending": 1}, "remap-pending"), (64, {"remap_failed": 1}, "remap-failed"), (63, {}, None)],
)
async def test_xids_63_and_64_do_not_double_the_remap_state(scanned, nvml, root, code, state, fault):
    root.log(xid(code))
    nvml.set(0, **state)
    assert verdict(await scanned(nvml))[1] == ([fault] if fault else [])


def test_nor_does_xid_63_page_twice():
    node = (
        Watched().sample(gpu(0, remap_failed=0)).log(xid(63)).sample(gpu(0, remap_failed=0, remap_pending=1))
    )
    assert node.events() == [("raised", "remap-pending")]


def test_power_capping_is_normal():
    assert healthy().sample(gpu(0, clock_reasons=0x1 | 0x2 | 0x4 | 0x10 | 0x100), times=300).events() == []


@pytest.mark.parametrize(("generation", "a_minute", "warns"), [(5, 30, False), (5, 31, True), (3, 8, True)])
def test_replays_are_judged_by_speed_and_width_and_not_by_their_total(generation, a_minute, warns):
    node = Watched()
    for total in (174, 174 + a_minute):
        node.sample(gpu(0, pcie_replays_total=total, pcie_max_generation=generation, pcie_width=16))
    assert node.codes == [("pcie-replays", "gpu0", "warning")] * warns


def test_a_node_does_not_stay_drained_after_flapping():
    node = Watched(["rdma"]).sample(port(0, link_downed_total=0)).sample(port(0, link_downed_total=5))
    assert (node.wait(3599).view.health, node.wait(1).codes) == ("unhealthy", [])
    assert node.sample(port(0, link_downed_total=6)).view.health == "unhealthy"


def test_an_old_xid_is_not_shown_for_ever():
    node = healthy().log(xid(31))
    assert (len(node.wait(599).codes), node.wait(1).codes) == (1, [])


def test_ancient_xids_are_not_acted_on():
    assert Watched(before=healthy().log(xid(79)), boot_id="boot-2").sample(gpu(0)).codes == []
    assert healthy().log(xid(119), age_s=2 * 3600 + 1).view.health == "degraded"


def test_peermem_floods_are_noise():
    line = "nvidia-peermem nv_get_p2p_free_callback:127 ERROR detected invalid context"
    assert healthy().log(*[line] * 1000).events() == []


async def test_ports_need_no_issm_devices(scanned, root):
    for index in range(4):
        root.add_port(f"mlx5_{index}", pci=f"0000:1{index}:00.0")
    assert not (root.path / "dev/infiniband").exists()
    assert verdict(await scanned()) == ("healthy", [])
