"""The PCI bus, which says what is fitted whatever the drivers say."""

import re
import time
from collections.abc import Iterator
from pathlib import Path

from railwatch.readings import Function, Hop, Kind, Sample
from railwatch_agent.collectors.sysfs import PCI_ADDRESS, read_once

DEVICES = "sys/bus/pci/devices"
TPU_VENDOR = "0x1ae0"
# By device id, a TPU's generation and how many functions a chip has. Google's virtual NIC shares the vendor.
TPUS = {
    "0x0027": ("v2 or v3", 1),
    "0x005e": ("v4", 1),
    "0x0063": ("v5e", 1),
    "0x0062": ("v5p", 1),
    "0x006f": ("v6e", 1),
    "0x0076": ("tpu7x", 2),
}
_ASCEND_CHIPS = ("0xd500", "0xd801", "0xd802", "0xd803", "0xd806")
# vendor, the file that tells, how its text starts, and the kind; None is an NVSwitch
_WATCHED: list[tuple[str, str, tuple[str, ...], Kind | None]] = [
    ("0x10de", "class", ("0x03",), Kind.GPU),
    ("0x10de", "class", ("0x0680",), None),
    ("0x19e5", "device", _ASCEND_CHIPS, Kind.NPU),
    (TPU_VENDOR, "device", tuple(TPUS), Kind.TPU),
    ("0x15b3", "class", ("0x0200", "0x0207"), Kind.RDMA),
]
# QEMU, VMware, Hyper-V and Nitro. Their ports' limits are made up.
_HYPERVISORS = ("0x1b36", "0x15ad", "0x1414", "0x1d0f")
_AER = {
    "aer_corrected_total": "aer_dev_correctable",
    "aer_nonfatal_total": "aer_dev_nonfatal",
    "aer_fatal_total": "aer_dev_fatal",
}


def driver_of(function: Path) -> str:
    return (function / "driver").resolve().name if (function / "driver").is_symlink() else ""


def _watched(root: Path) -> Iterator[tuple[Path, Kind | None]]:
    for function in sorted((root / DEVICES).glob("*")):
        vendor = read_once(function / "vendor")
        for wanted, file, starts, kind in _WATCHED:
            if vendor == wanted and read_once(function / file).startswith(starts):
                # A virtual function, or one that is passed through to a guest, is not this host's to watch.
                passed = kind is not Kind.TPU and driver_of(function) in ("vfio-pci", "pci-stub")
                if not passed and not (function / "physfn").exists():
                    yield function, kind


def count(root: Path, kind: Kind) -> int:
    return sum(found is kind for _, found in _watched(root))


def on_bus(root: Path, address: str) -> bool | None:
    return (root / DEVICES / address).exists() if (root / DEVICES).is_dir() else None


class Collector:
    def __init__(self, root: Path, interval_s: float) -> None:
        self._root = root
        self._interval_s = interval_s
        self._due_s = 0.0
        self._sample = Sample()

    def sample(self) -> Sample:
        """A walk of the bus is hundreds of files, so one answer stands for a while."""
        if time.monotonic() >= self._due_s:
            self._sample = Sample(functions=[_read(path, kind) for path, kind in _watched(self._root)])
            self._due_s = time.monotonic() + self._interval_s
        return self._sample


def _read(link: Path, kind: Kind | None) -> Function:
    folder = link.resolve()
    bridges = [parent for parent in folder.parents if PCI_ADDRESS.fullmatch(parent.name)]
    model = f"{read_once(folder / 'vendor')}:{read_once(folder / 'device')}".replace("0x", "")
    function = Function(
        link.name, kind, model, driver_of(folder), bridges=[bridge.name for bridge in bridges]
    )
    # It reads -1 where the firmware does not say.
    function.numa = int(numa) if (numa := read_once(folder / "numa_node", 6)).isdecimal() else None
    # A switch is an upstream and a downstream port with no link between them, so links are every other step.
    chain = [folder, *bridges]
    hops = (_hop(lower, upper) for lower, upper in zip(chain[::2], chain[1::2], strict=False))
    function.hops = [hop for hop in hops if hop]
    for reading, file in _AER.items():
        totals = [re.search(r"TOTAL_ERR_\w+ ([0-9]+)", read_once(end / file, 1000)) for end in chain[:2]]
        if any(totals):
            function.values[reading] = sum(int(total[1]) for total in totals if total)
    return function


def _number(path: Path) -> float:
    """Zero for a file that is absent, or says "Unknown"."""
    found = re.match(r"[0-9]+(\.[0-9]+)?", read_once(path))
    return float(found[0]) if found else 0.0


def _hop(lower: Path, upper: Path) -> Hop | None:
    width, speed = _number(lower / "current_link_width"), _number(lower / "current_link_speed")
    best_width = min(_number(end / "max_link_width") for end in (lower, upper))
    best_speed = min(_number(end / "max_link_speed") for end in (lower, upper))
    if not (width and speed and best_width and best_speed) or read_once(upper / "vendor") in _HYPERVISORS:
        return None
    return Hop(lower.name, int(width), int(best_width), speed, best_speed)
