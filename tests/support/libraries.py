"""Builds and steers the stand-in NVML and DCMI libraries, which the real bindings load."""

import enum
import struct
import subprocess
from pathlib import Path

from tests.support import needs

_LIBRARIES = {"nvml": "libnvidia-ml.so.1", "dcmi": "libdcmi.so"}
_FIELDS = ("mode", "health", "pid", "code")


class Mode(enum.IntEnum):
    SOUND, HANG, CRASH, LOST, UNREADABLE, ODD_FIELD = range(6)


def build(folder):
    for name, library in _LIBRARIES.items():
        (folder / name).mkdir()
        source = Path(__file__).with_name(f"{name}.c")
        command = [
            needs.program("cc"),
            "-shared",
            "-fPIC",
            "-Wall",
            "-Werror",
            "-o",
            folder / name / library,
            source,
        ]
        subprocess.run(command, check=True)
    return folder


class StandIn:
    def __init__(self, built, name, control, count):
        self._control = control
        control.write_bytes(bytes(4096))
        self.environment = {"LD_LIBRARY_PATH": str(built / name), f"STAND_IN_{name.upper()}": str(control)}
        self.set_count(count)

    def set(self, index, **fields):
        """`health` is NVML's recovery action, or DCMI's health."""
        with self._control.open("r+b") as control:
            for name, value in fields.items():
                control.seek(16 * (index + 1) + 4 * _FIELDS.index(name))
                control.write(struct.pack("I", value))

    def set_driver(self, mode):
        self.set(-1, mode=mode)

    def set_count(self, count):
        self.set(-1, health=count)
