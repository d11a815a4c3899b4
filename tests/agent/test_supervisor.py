"""The real bindings, in the real child, against the stand-in libraries."""

import asyncio
import os

import pytest

from railwatch.devices import registry
from railwatch.readings import Code, DriverEvent
from railwatch_agent.collectors.supervisor import VendorSupervisor
from tests.support.libraries import Mode

# A killed child has half of this to be gone, also on a busy machine.
DEADLINE_S = 1.0


@pytest.fixture
async def vendor(monkeypatch):
    made = []

    def vendor(name, library=None, fitted=0):
        for variable, value in library.environment.items() if library else ():
            monkeypatch.setenv(variable, value)
        made.append(VendorSupervisor(registry.vendor_of(name), DEADLINE_S, lambda: fitted))
        return made[-1]

    yield vendor
    for each in made:
        await each.close()


@pytest.fixture(params=["nvidia", "ascend"])
def either(request, vendor, nvml, dcmi):
    library = nvml if request.param == "nvidia" else dcmi
    return vendor(request.param, library), library


async def troubles(source):
    sample = await source.sample()
    assert len(sample.devices) == 8
    return {int(device.label[3:]): device.trouble for device in sample.devices if device.trouble}


async def sample_until(source, condition):
    async with asyncio.timeout(30):
        while not condition(found := await troubles(source)):
            await asyncio.sleep(0.05)
    return found


async def test_nvml_readings(vendor, nvml):
    nvml.set(1, pid=os.getpid(), mode=Mode.ODD_FIELD, links_up=17, recoveries=2)
    sample = await vendor("nvidia", nvml).sample()
    gpu = sample.devices[1]
    assert sample.versions == {"nvidia_driver": "580.65.06"}
    assert (gpu.label, gpu.pci, gpu.info["model"], gpu.info["serial"]) == (
        "gpu1",
        "0000:28:00.0",
        "NVIDIA H100 80GB HBM3",
        "165000001",
    )
    assert gpu.values == {
        "utilisation_percent": 11,
        "memory_busy_percent": 3,
        "memory_used_bytes": 1 << 30,
        "memory_total_bytes": 80 << 30,
        "temperature_c": 41,
        "power_w": 123.456,
        "ecc_corrected_total": 7,
        "ecc_uncorrected_total": 0,
        "remap_pending": 0,
        "remap_failed": 0,
        "pcie_generation": 1,
        "pcie_width": 16,
        "nvlinks": 18,
        "nvlinks_up": 17,
        "nvlink_recoveries_total": 2,
        "clock_reasons": 0,
        "ecc_corrected_lifetime": 90,
        "ecc_uncorrected_lifetime": 0,
        "rows_remapped_corrected": 0,
        "rows_remapped_uncorrected": 0,
        "sram_threshold_exceeded": 0,
        "pcie_max_generation": 5,
        "mig_enabled": 0,
        "fabric_state": 3,
        "fabric_status": 0,
        "fabric_health": 1,
        "recovery_action": 0,
        "processes": 1,
        "ecc_enabled": 1,
        "power_limit_w": 700,
        "power_default_limit_w": 700,
        "energy_j_total": 987654.321,
    }
    assert list(gpu.failed) == ["clock_mhz"] and gpu.processes[0].uid == os.getuid()
    assert {"pcie_replays_total", "retired_pages", "nvlink_crc_errors_total"} <= set(gpu.unsupported)
    assert [(process.pid, process.memory_bytes, bool(process.name)) for process in gpu.processes] == [
        (os.getpid(), 5 << 30, True)
    ]


@pytest.mark.parametrize("fabric_health", [1, -1], ids=["version 3", "version 2"])
async def test_only_a_gpu_that_has_joined_a_cluster_has_an_nvlink_domain(vendor, nvml, fabric_health):
    nvml.set_all(cluster=0xAB, clique=32766, fabric_health=fabric_health)
    for index, change in enumerate(({"cluster": 0}, {"fabric_state": 2}, {"fabric_status": 999}, {"mig": 1})):
        nvml.set(index, **change)
    nvml.set(4, clique=2)
    sample = await vendor("nvidia", nvml).sample()
    cluster = "00000000-0000-0000-0000-0000000000ab"
    assert [gpu.nvlink_domain for gpu in sample.devices[:6]] == [
        *[""] * 4,
        f"{cluster}.2",
        f"{cluster}.32766",
    ]


async def test_a_gpu_in_mig_mode_lists_its_mig_devices(vendor, nvml):
    nvml.set(1, mig=1)
    sample = await vendor("nvidia", nvml).sample()
    assert [gpu.partitions for gpu in sample.devices[:2]] == [[], [sample.devices[7].info["uuid"]]]


async def test_nvml_limits_and_the_fields_of_its_driver(vendor, nvml):
    nvml.set(0, has_margins=1, margin=-1, slowdown_margin=-2, memory_temperature=61, thermal_ns=5)
    nvml.set(0, link_count=12, links_up=12, link_errors=2, ecc_default=1, architecture=10)
    values = (await vendor("nvidia", nvml).sample()).devices[0].values
    expected = {
        "temperature_margin_c": -1,
        "slowdown_margin_c": -2,
        "memory_temperature_c": 61,
        "hw_thermal_ns_total": 5,
        "nvlinks": 12,
        "nvlink_receive_errors_total": 24,
        "ecc_default_enabled": 1,
        "architecture": 10,
    }
    assert {name: values.get(name) for name in expected} == expected


async def test_an_xid_event_comes_once_even_if_its_gpu_then_kills_the_child(vendor, nvml):
    source = vendor("nvidia", nvml)
    assert (await source.sample()).events == []
    nvml.send_event(1, 119, 0, 0)
    nvml.set(1, mode=Mode.CRASH)
    assert (await source.sample()).events == [DriverEvent("0000:28:00.0", 119)]
    assert (await source.sample()).events == []


async def test_dcmi_readings(vendor, dcmi):
    dcmi.set(1, pid=os.getpid(), health=2, code=0x80E01801)
    dcmi.set(2, mode=Mode.ODD_FIELD)
    sample = await vendor("ascend", dcmi).sample()
    npu = sample.devices[1]
    assert sample.versions == {"ascend_driver": "24.1.rc3"}
    assert (npu.label, npu.pci, npu.info["model"], npu.info["card"], npu.info["logic_id"]) == (
        "npu1",
        "0000:c2:00.0",
        "Ascend 910B4",
        "1792",
        "21",
    )
    assert npu.values == {
        "vendor_health": 2,
        "utilisation_percent": 20,
        "temperature_c": 46,
        "power_w": 93.5,
        "network_health": 0,
        "memory_used_bytes": 3 << 30,
        "memory_total_bytes": 32 << 30,
        "ecc_corrected_total": 4,
        "ecc_uncorrected_total": 0,
        "ecc_corrected_lifetime": 90,
        "ecc_uncorrected_lifetime": 9,
        "pages_isolated_corrected": 2,
        "pages_isolated_uncorrected": 1,
        "hccs_crc_errors_total": 3,
        "hccs_retries_total": 5,
        "processes": 1,
        "error_codes": 1,
        "tx_pauses_total": 1,
        "rx_pauses_total": 2,
        "tx_bytes_total": 7000,
        "rx_bytes_total": 5000,
        "rx_errors_total": 3,
        "retransmissions_total": 4,
    }
    assert (npu.codes, npu.unsupported) == ({"80E01801": Code("text of 80e01801")}, ["clock_mhz"])
    assert (npu.processes[0].pid, npu.processes[0].memory_bytes) == (os.getpid(), 5 << 30)
    assert sample.devices[2].failed == {"utilisation_percent": "out of range: 255%"}


async def test_dcmi_events_give_codes_that_no_poll_lists(vendor, dcmi):
    source = vendor("ascend", dcmi)

    async def after(code, severity, assertion):
        dcmi.send_event(3, code, severity, assertion)
        async with asyncio.timeout(10):
            while not ((npu := (await source.sample()).devices[3]).codes or npu.recovered):
                await asyncio.sleep(0.01)
        return npu.codes, npu.recovered

    assert await after(0x81078603, 2, 1) == ({"81078603": Code("event 81078603", 2, unpolled=True)}, [])
    assert await after(0xA4025021, 1, 2) == ({"A4025021": Code("event a4025021", 1, once=True)}, [])
    assert await after(0x81078603, 2, 0) == ({}, ["81078603"])


@pytest.mark.parametrize(
    ("mode", "kind", "words"),
    [
        (Mode.HANG, "stalled", "did not return"),
        (Mode.CRASH, "crashed", "Segmentation fault"),
        (Mode.LOST, "lost", ""),
        (Mode.UNREADABLE, "unreadable", ""),
    ],
)
async def test_one_bad_device_is_named_spares_the_rest_and_recovers(either, mode, kind, words):
    source, library = either
    assert await troubles(source) == {}
    library.set(5, mode=mode)
    found = await troubles(source)
    assert (list(found), found[5].kind, found[5].persistent) == ([5], kind, False)
    assert words in found[5].detail
    library.set(5, mode=Mode.HEALTHY)
    await sample_until(source, lambda found: not found)


async def test_a_hang_that_lasts_becomes_persistent_and_names_the_call(vendor, nvml):
    nvml.set(2, mode=Mode.HANG)
    found = await sample_until(vendor("nvidia", nvml), lambda found: found[2].persistent)
    assert found[2].lasted_s >= 6 * DEADLINE_S and "nvmlDeviceGetTemperature" in found[2].detail


@pytest.mark.parametrize(("mode", "kind"), [(Mode.HANG, "stalled"), (Mode.CRASH, "crashed")])
async def test_a_driver_that_fails_as_it_starts_blames_no_device(vendor, nvml, mode, kind):
    nvml.set_driver(mode)
    sample = await vendor("nvidia", nvml).sample()
    assert (sample.state, sample.devices, sample.trouble.kind) == ("failed", [], kind)


async def test_no_second_child_is_started_while_the_first_cannot_be_killed(vendor, nvml, monkeypatch):
    source = vendor("nvidia", nvml)
    await source.sample()
    child = source._child
    with monkeypatch.context() as unkillable:
        unkillable.setattr(child, "kill", lambda: None)
        nvml.set(3, mode=Mode.HANG)
        for _ in range(2):
            sample = await source.sample()
            assert (sample.state, [device.label for device in sample.devices], source._child) == (
                "failed",
                ["gpu3"],
                child,
            )


async def test_a_missing_driver_matters_only_where_the_bus_shows_its_hardware(vendor, nvml):
    nvml.set_count(0)
    assert (await vendor("nvidia", nvml).sample()).state == "absent"
    sample = await vendor("nvidia", nvml, fitted=8).sample()
    assert (sample.state, sample.detail) == (
        "failed",
        "the PCI bus shows 8 GPUs, but no NVIDIA driver was found",
    )
