"""Which accelerator an id in the kubelet's list means. Each device plugin and DRA driver has its own form.

The forms are from the source of NVIDIA's k8s-device-plugin and dra-driver-nvidia-gpu, ROCm's
k8s-device-plugin and k8s-gpu-dra-driver, ascend-device-plugin and dra-driver-google-tpu. An id of any other
form means no device: a bare number, for one, may be an index, a minor number or an IOMMU group.
"""

import contextlib
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from railwatch.readings import Device, Kind
from railwatch_agent.collectors import amd_kfd, pci
from railwatch_agent.collectors.sysfs import read_file

DRA_DRIVERS = ("gpu.nvidia.com", "gpu.amd.com", "tpu.google.com")
# Time-slicing and MPS add ::REPLICA. Before driver 470, a MIG device was MIG-GPU-UUID/INSTANCE/INSTANCE.
_NVIDIA_UUID = re.compile(r"(?:MIG-(?=GPU-))?((?:GPU|MIG)-[0-9a-f-]+)(?:/\d+/\d+)?(?:::\d+)?")
_NVIDIA_CLAIM = re.compile(r"gpu-(\d+)(?:-mig-.+)?")
_NVIDIA_MINOR = re.compile(r"^Device Minor:\s+(\d+)$", re.MULTILINE)
_AMD_PARTITION = re.compile(r"amdgpu_xcp_\d+")
_AMD_CLAIM = re.compile(r"gpu-\d+-(\d{1,7})")
_WHOLE_NPU = re.compile(r"(?:Ascend\w+|npu)-(\d+)")
_TPU_FILE = re.compile(r"accel\d+|\d+")


def device_of(
    root: Path, resource: str, device_id: str, all_ids: Collection[str], devices: Sequence[Device]
) -> Device | None:
    """`resource` is an extended resource or a DRA driver. `all_ids` is all that the pod has of it."""
    if resource.startswith("huawei.com/"):
        return _npu(device_id, all_ids, devices)
    name = _uuid_or_address(root, resource, device_id, devices)
    if not name:
        return None
    return next(
        (each for each in devices if name in (each.pci, each.info.get("uuid"), *each.partitions)), None
    )


def _uuid_or_address(root: Path, resource: str, device_id: str, devices: Sequence[Device]) -> str:
    if resource in ("google.com/tpu", "tpu.google.com"):
        return _tpu_address(root, device_id, devices) if _TPU_FILE.fullmatch(device_id) else ""
    if resource == "gpu.nvidia.com" and (claim := _NVIDIA_CLAIM.fullmatch(device_id)):
        return _nvidia_address(root, claim[1], devices)
    if resource == "gpu.amd.com" and (claim := _AMD_CLAIM.fullmatch(device_id)):
        return amd_kfd.address_of_render_node(root, int(claim[1]), [each.pci for each in devices])
    if _AMD_PARTITION.fullmatch(device_id):
        for file in (root / "sys/devices/platform" / device_id).glob("drm/renderD[0-9]*"):
            minor = int(file.name.removeprefix("renderD"))
            return amd_kfd.address_of_render_node(root, minor, [each.pci for each in devices])
    # NVIDIA's plugin gives the kubelet UUIDs even if its strategy is "index". AMD's gives PCI addresses.
    uuid = _NVIDIA_UUID.fullmatch(device_id)
    return uuid[1] if uuid else device_id


def _npu(device_id: str, all_ids: Collection[str], devices: Sequence[Device]) -> Device | None:
    """Under Volcano, the plugin gives a pod other chips than the kubelet has chosen.

    So an id is sure only if the pod has every chip.
    """
    labels = {each: f"npu{whole[1]}" for each in all_ids if (whole := _WHOLE_NPU.fullmatch(each))}
    npus = {each.label: each for each in devices if each.kind is Kind.NPU}
    return npus.get(labels.get(device_id, "")) if npus.keys() <= set(labels.values()) else None


def _nvidia_address(root: Path, minor: str, devices: Sequence[Device]) -> str:
    """The number in /dev/nvidiaN need not be NVML's index."""
    for device in devices:
        with contextlib.suppress(OSError):
            text = read_file(f"{root}/proc/driver/nvidia/gpus/{device.pci}/information")
            if _NVIDIA_MINOR.findall(text.decode(errors="replace")) == [minor]:
                return device.pci
    return ""


def _tpu_address(root: Path, file: str, devices: Sequence[Device]) -> str:
    """From the name of its file in /dev or /dev/vfio."""
    for chip in (each for each in devices if each.kind is Kind.TPU):
        for function in (root / pci.DEVICES).glob(f"{chip.pci[:-1]}?"):
            if (function / "accel" / file).exists() or (function / "iommu_group").resolve().name == file:
                return chip.pci
    return ""
