"""The PCI bus, which says what is fitted whatever the drivers say."""

from collections.abc import Callable
from pathlib import Path

from railwatch_agent.collectors.sysfs import read_once

_DEVICES = "sys/bus/pci/devices"


def is_nvidia_gpu(function: Path) -> bool:
    # Display controllers only: NVSwitches and the audio functions have other classes.
    return read_once(function / "vendor") == "0x10de" and read_once(function / "class").startswith("0x03")


def is_ascend_npu(function: Path) -> bool:
    chips = ("0xd500", "0xd801", "0xd802", "0xd803", "0xd806")
    return read_once(function / "vendor") == "0x19e5" and read_once(function / "device") in chips


def count(root: Path, matches: Callable[[Path], bool]) -> int:
    """A function that is passed through to a guest is not this host's to watch."""
    functions = filter(matches, (root / _DEVICES).glob("*"))
    return sum((function / "driver").resolve().name != "vfio-pci" for function in functions)


def on_bus(root: Path, address: str) -> bool | None:
    return (root / _DEVICES / address).exists() if (root / _DEVICES).is_dir() else None
