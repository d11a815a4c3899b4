"""KFD, amdgpu's compute interface, in sysfs: each GPU's partitions, its XGMI peers and its processes."""

import os
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from railwatch.readings import Process, pci_address
from railwatch_agent.collectors import pci
from railwatch_agent.collectors.sysfs import read_file
from railwatch_agent.collectors.vendor_protocol import process

KFD = "sys/class/kfd/kfd"
# CRAT_IOLINK_TYPE_XGMI.
_XGMI = 11


@dataclass
class Gpu:
    """What KFD knows of one PCI function. Each of its partitions is a node."""

    info: dict[str, str]
    # By node, the id that processes know it by. Zero if that cannot be read.
    gpu_ids: dict[int, int] = field(default_factory=dict)
    # None if its links are not listed.
    xgmi_peers: int | None = None


def topology(root: Path, addresses: Collection[str]) -> dict[str, Gpu]:
    """By address, those of the GPUs that KFD lists."""
    folder = root / KFD / "topology/nodes"
    numbers = sorted(int(name) for name in _names(folder) if name.isdecimal())
    nodes = ((number, _properties(folder / str(number))) for number in numbers)
    gpus: dict[str, Gpu] = {}
    # ROCm numbers every node that is a GPU, whether it is an Instinct or not.
    for index, (number, properties) in enumerate(each for each in nodes if each[1].get("simd_count")):
        address = _address(properties, addresses)
        if address in addresses:
            gpu = gpus.setdefault(address, Gpu(_info(index, properties)))
            gpu.gpu_ids[number] = _number(f"{folder}/{number}/gpu_id")
            gpu.info["partitions"] = str(len(gpu.gpu_ids))
    owners = {number: address for address, gpu in gpus.items() for number in gpu.gpu_ids}
    for address, gpu in gpus.items():
        if links := [_properties(link) for link in folder.glob(f"{min(gpu.gpu_ids)}/io_links/*")]:
            ends = {owners.get(link.get("node_to", -1)) for link in links if link.get("type") == _XGMI}
            gpu.xgmi_peers = len(ends - {address, None})
    return gpus


def is_whole(root: Path) -> bool:
    """Whether a GPU that `topology` lacks is really not KFD's, and not only hidden or at an odd address."""
    on_bus = pci.addresses(root)
    nodes = [_properties(node) for node in (root / KFD).glob("topology/nodes/*")]
    addresses = (_address(node, on_bus) for node in nodes if node.get("simd_count"))
    return bool(nodes) and all(nodes) and all(address in on_bus for address in addresses)


def address_of_render_node(root: Path, minor: int, addresses: Collection[str]) -> str:
    """Of the GPU that /dev/dri/renderD`minor` is, or is a partition of. Empty if KFD does not list it."""
    nodes = map(_properties, (root / KFD).glob("topology/nodes/*"))
    return next((_address(node, addresses) for node in nodes if node.get("drm_render_minor") == minor), "")


def processes(root: Path, gpus: Mapping[str, Gpu]) -> dict[str, list[Process]]:
    """By address, for the GPUs whose processes can be told. Any program that starts ROCm is listed for every
    GPU, so only memory or a queue shows that it uses one.
    """
    folder = root / KFD / "proc"
    known = {address: gpu for address, gpu in gpus.items() if all(gpu.gpu_ids.values())}
    owners = {gpu_id: address for address, gpu in known.items() for gpu_id in gpu.gpu_ids.values()}
    try:
        pids = sorted(int(name) for name in os.listdir(folder) if name.isdecimal())
    except OSError:
        return {}
    found: dict[str, list[Process]] = {address: [] for address in known}
    for pid in pids:
        own = f"{folder}/{pid}"
        queued = {_number(f"{own}/queues/{queue}/gpuid") for queue in _names(f"{own}/queues")}
        used_bytes: dict[str, int] = defaultdict(int)
        for gpu_id, address in owners.items():
            size = _number(f"{own}/vram_{gpu_id}")
            if size or gpu_id in queued:
                used_bytes[address] += size
        for address, size in used_bytes.items():
            found[address].append(process(pid, size, root))
    return found


def _number(path: str) -> int:
    """Zero if it cannot be read. Each sample reads hundreds of these, so no `Path` is made."""
    try:
        return int(read_file(path))
    except (OSError, ValueError):
        return 0


def _names(folder: Path | str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _properties(folder: Path) -> dict[str, int]:
    """Empty for a GPU that the agent's cgroup may not use."""
    try:
        lines = (folder / "properties").read_text(errors="replace").splitlines()
    except OSError:
        return {}
    pairs = (line.strip().partition(" ") for line in lines)
    return {name: int(value) for name, _, value in pairs if value.isdecimal() and len(value) <= 20}


def _address(properties: Mapping[str, int], addresses: Collection[str]) -> str:
    """A partition's number takes the place of the PCI function's (kfd_topology_add_device)."""
    location = properties.get("location_id", 0)
    slot = properties.get("domain", 0), location >> 8, location >> 3 & 0x1F
    exact = pci_address(*slot, location & 7)
    return exact if exact in addresses else pci_address(*slot)


def _info(index: int, properties: Mapping[str, int]) -> dict[str, str]:
    info = {"kfd_index": str(index)}
    if unique_id := properties.get("unique_id"):
        info["uuid"] = uuid(unique_id)
    if hive := properties.get("hive_id"):
        info["hive"] = f"{hive:016x}"
    if version := properties.get("gfx_target_version"):
        info["gfx"] = f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}"
    return info


def uuid(unique_id: int) -> str:
    """As ROCR_VISIBLE_DEVICES takes it."""
    return f"GPU-{unique_id:016x}"
