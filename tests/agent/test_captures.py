"""Public captures from real hosts, each read as its SOURCES.md says."""

import re

import pytest

from railwatch_agent.collectors import pci
from tests.support import needs, nvidia_smi
from tests.support.nodes import Watched, gpu

RESET, REBOOT = ("critical", "reset-device"), ("critical", "reboot")
WARN, APP = ("warning", "none"), ("info", "restart-job")

# By file, each fault's code, device, severity, action, lines and bursts.
KERNEL = {
    "xid119-gsp-timeout.ctime.log": [("xid-119", "0000:9b:00.0", *RESET, 5, 1)],
    "xid48-63-94-ecc.iso.log": [("xid-48", "0000:19:00.0", *RESET, 11, 1)],
    # Seven of its nine bursts end in an Xid 43.
    "xid13-43-app-fault.decode-iso.log": [("xid-13", "0000:38:00.0", *APP, 636, 9)],
    "boot-hgx.decode-iso.log": [],
    "fallen-off-bus-at-probe.journal.log": [("xid-79", "0000:18:00.0", *REBOOT, 1, 1)],
    "xid145-149-nvlink5.bare.log": [
        ("xid-149", "0019:01:00.0", *RESET, 1, 1),
        ("xid-145", "0018:01:00.0", *WARN, 1, 1),
    ],
    "sxid12028-data-line.decode-iso.log": [("sxid-12028", "0000:84:00.0", *WARN, 1, 1)],
    "nccl-segfault.decode-iso.log": [("nccl-segfault", "nccl", *APP, 2, 2)],
    "quiet.kmsg": [],
    # The fifth and the sixth loss.
    "ib-carrier-flaps.syslog": [("port-flapping", "ib6", "critical", "repair", 2, 1)],
    "../nvlink/fabricmanager-sxid12028.log": [("sxid-12028", "0000:86:00.0", *WARN, 1, 1)],
}
# By file, the GPUs, some readings of the first, and the faults.
NVIDIA_SMI = {
    "h100.xml": (8, {"fabric_state": 3, "fabric_status": 0}, []),
    "b200.xml": (8, {"fabric_state": 3}, []),
    "gb200.xml": (4, {"fabric_health": 1, "recovery_action": 0}, []),
    "gb300.xml": (4, {"fabric_health": 1}, []),
    "a100.xml": (1, {"fabric_state": None}, []),
    "l40s.xml": (1, {"pcie_width": 8}, []),
    "t4.xml": (1, {"pcie_width": 8, "ecc_corrected_lifetime": 1, "remap_failed": None}, []),
    "a10g.xml": (1, {"pcie_width": 8, "pcie_generation": 1, "pcie_max_generation": 4}, []),
    "a100-mig.xml": (1, {"mig_enabled": 1, "utilisation_percent": None}, []),
    "a10-remap-pending.txt": (
        1,
        {"rows_remapped_uncorrected": 4},
        [("remap-pending", "0000:07:00.0", "warning", "reset-device")],
    ),
    "h100x8-power-brake.txt": (8, {"clock_reasons": 0x88}, [("chassis-power", None, *WARN)]),
    "h100x8-one-brake-flag.txt": (8, {}, [("gpu-slowdown", "0000:75:00.0", *WARN)]),
    "rtx4090x8-unknown-error-field.txt": (8, {"pcie_generation": 1}, []),
}


def fields(scan, *names):
    return [tuple(fault[name] for name in names) for fault in scan["faults"]]


def test_no_capture_is_left_out():
    for folder, covered in (("kernel", KERNEL), ("nvidia-smi", NVIDIA_SMI)):
        assert {path.name for path in needs.capture(f"nodes/{folder}").iterdir()} <= covered.keys()


@pytest.mark.parametrize("name", KERNEL)
async def test_kernel_logs(scanned, tmp_path, name):
    path = needs.capture(f"nodes/kernel/{name}")
    (windows := tmp_path / "crlf.log").write_bytes(
        b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n")
    )
    for log in (path, windows):
        scan = await scanned(log=log)
        assert fields(scan, "code", "device", "severity", "action", "count", "incidents") == KERNEL[name]
        assert scan["drain"] == any("critical" in fault for fault in KERNEL[name])


@pytest.mark.parametrize("name", NVIDIA_SMI)
async def test_nvidia_smi(scanned, nvml, name):
    count, readings, faults = NVIDIA_SMI[name]
    nvidia_smi.serve(needs.capture(f"nodes/nvidia-smi/{name}"), nvml)
    scan = await scanned(nvml)
    assert {reading: scan["devices"][0]["readings"].get(reading) for reading in readings} == readings
    assert (len(scan["devices"]), fields(scan, "code", "pci", "severity", "action")) == (count, faults)
    assert (scan["health"], scan["drain"]) == ("degraded" if faults else "healthy", False)


async def test_the_power_brake_capture_is_one_drain_if_it_lasts(scanned, nvml):
    nvidia_smi.serve(needs.capture("nodes/nvidia-smi/h100x8-power-brake.txt"), nvml)
    gpus = [gpu(index, **device["readings"]) for index, device in enumerate((await scanned(nvml))["devices"])]
    assert Watched().sample(*gpus, times=121).codes == [("chassis-power", "chassis", "critical")]


async def sysfs(scanned, name):
    scan = await scanned(
        at=needs.capture(f"nodes/sysfs/{name}"), log=needs.capture("nodes/kernel/quiet.kmsg")
    )
    assert (scan["health"], {device["note"] for device in scan["devices"]}) == ("healthy", {"active"})
    return scan, {device["id"]: device for device in scan["devices"]}


async def test_h100_sysfs(scanned):
    scan, ports = await sysfs(scanned, "h100-cx7")
    assert sorted(port["readings"]["rate_gbit_per_s"] for port in ports.values()) == [200] + [400] * 8
    assert ports["mlx5_0"]["readings"]["tx_bytes_total"] == 921770677727356
    assert fields(scan, "code", "device") == [("port-counters-blind", name) for name in sorted(ports)]
    assert [fault["device"] for fault in scan["faults"] if "link_downed" in fault["evidence"][0]] == [
        "mlx5_1"
    ]


async def test_mixed_sysfs(scanned):
    scan, ports = await sysfs(scanned, "mixed-hfi1-mlx4-mlx5")
    assert (list(ports), scan["faults"]) == (["hfi1_0", "mlx4_0:1", "mlx4_0:2", "mlx5_0"], [])


async def test_iwarp_sysfs(scanned):
    scan, ports = await sysfs(scanned, "iwarp-mlx4")
    assert ports["i40iw0"]["readings"] == {"rate_gbit_per_s": 10}
    assert ("port-counters-unreadable", "i40iw0") in fields(scan, "code", "device")
    extended = needs.capture("nodes/sysfs/iwarp-mlx4/sys/class/infiniband/mlx4_0/ports/1/counters_ext")
    assert ports["mlx4_0:1"]["readings"]["tx_bytes_total"] == 4 * int(
        (extended / "port_xmit_data_64").read_text()
    )


def test_a_pci_functions_files(root):
    files = {path.name: path.read_text() for path in needs.capture("nodes/sysfs/pci-device").iterdir()}
    root.add_pci("0000:a0:01.0", "0x8086", "0x060400")
    root.add_pci("0000:a2:00.0", under=["0000:a0:01.0"])
    root.pci("0000:a0:01.0", max_link_width="16", max_link_speed="32.0 GT/s PCIe")
    # Only the adapters that can do RDMA are watched, so it goes under their vendor's id.
    root.pci("0000:a2:00.0", **files | {"vendor": "0x15b3"})
    (function,) = pci.Collector(root.path, 0).sample().functions
    assert [(hop.width, hop.best_width, hop.gt_per_s, hop.best_gt_per_s) for hop in function.hops] == [
        (8, 8, 16, 16)
    ]
    assert function.values == {"aer_corrected_total": 0, "aer_nonfatal_total": 0, "aer_fatal_total": 0}


@pytest.mark.parametrize(
    ("name", "down"),
    [
        ("a100.all.active.0.txt", []),
        ("h100.all.active.0.txt", []),
        ("h100.some.down.0.txt", []),
        ("h100.some.down.with.polling.1.txt", ["mlx5_11", "mlx5_5"]),
    ],
)
async def test_ibstat_as_sysfs(scanned, root, name, down):
    for block in needs.capture(f"nodes/ibstat/{name}").read_text().split("CA '")[1:]:
        adapter, said = block.partition("'")[0], dict(re.findall(r"(?m)^\s+([\w ]+): (.*)$", block))
        root.add_port(adapter, up=said["State"] == "Active", board="", link_layer=said["Link layer"])
        root.write(f"sys/class/infiniband/{adapter}/hca_type", said["CA type"])
        root.port(adapter, rate=f"{said['Rate']} Gb/sec")
    assert fields(await scanned(), "code", "device") == [("port-down", adapter) for adapter in down]
