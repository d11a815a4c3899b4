"""Bindings for the part of Huawei's DCMI that the Ascend collector uses."""

import ctypes
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

from railwatch_agent.collectors.vendor_protocol import SourceAbsent

NOT_PERMITTED = -8002
NO_SUCH_DEVICE = -8008
NOT_READY = -8012
NOT_IN_CONTAINER = -8013
UNSUPPORTED = -8255

_LIBRARIES = ("libdcmi.so", "/usr/local/dcmi/libdcmi.so", "/usr/local/Ascend/driver/lib64/driver/libdcmi.so")
_ERRORS = {
    -8001: "bad parameter",
    NOT_PERMITTED: "not permitted",
    -8005: "internal error",
    -8006: "timeout",
    -8007: "bad device id",
    NO_SUCH_DEVICE: "no such device",
    -8009: "ioctl failed",
    NOT_READY: "not ready",
    NOT_IN_CONTAINER: "unavailable in a container",
    -8017: "upgrade in progress",
    -8020: "busy",
    UNSUPPORTED: "unsupported",
}


class DcmiError(Exception):
    """A DCMI function returned an error code."""

    def __init__(self, function: str, code: int) -> None:
        super().__init__(f"dcmi_{function}: {_ERRORS.get(code, 'error')} ({code})")
        self.code = code


class OutParameter:
    """An output parameter. Structs have grown between releases, so it is zeroed and far larger than any."""

    def __init__(self) -> None:
        self._as_parameter_ = ctypes.create_string_buffer(4096)

    def unpack(self, layout: str, offset: int = 0) -> tuple[Any, ...]:
        return struct.unpack_from(f"={layout}", self._as_parameter_, offset)

    def number(self, layout: str = "I") -> int:
        return int(self.unpack(layout)[0])

    def text(self, offset: int = 0, size: int = 256) -> str:
        return (
            self._as_parameter_.raw[offset : offset + size]
            .partition(b"\0")[0]
            .decode(errors="replace")
            .strip()
        )


class FaultEvent(NamedTuple):
    code: str
    logic_id: int
    severity: int
    assertion: int
    name: str


RECOVERED, RAISED, ONCE = range(3)
_EVENT = struct.Struct("=8xIH4xBB20x256s")
_Callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


class _Filter(ctypes.Structure):
    """Passed by value. All zero asks for every event."""

    _fields_ = (("words", ctypes.c_uint64 * 6),)


class Library:
    """libdcmi, loaded from the first place that has it."""

    def __init__(self) -> None:
        for name in _LIBRARIES:
            try:
                self._library = ctypes.CDLL(name, ctypes.RTLD_GLOBAL)
                self.name = name
                return
            except OSError:
                continue
        raise SourceAbsent("no Ascend library was found")

    def call(self, function: str, *arguments: object) -> None:
        # Symbols vary by driver.
        symbol = getattr(self._library, f"dcmi_{function}", None)
        code = symbol(*arguments) if symbol else UNSUPPORTED
        if code:
            raise DcmiError(function, code)

    def subscribe(self, deliver: Callable[[FaultEvent], None]) -> None:
        """Call once in a process, for all chips. `deliver` is called on one of the library's threads."""

        def copy(event: int) -> None:
            code, logic_id, severity, assertion, name = _EVENT.unpack(ctypes.string_at(event, _EVENT.size))
            text = name.partition(b"\0")[0].decode(errors="replace").strip()
            deliver(FaultEvent(f"{code:08X}", logic_id, severity, assertion, text))

        # The library keeps only the pointer.
        self._callback = _Callback(copy)
        self.call("subscribe_fault_event", -1, -1, _Filter(), self._callback)
