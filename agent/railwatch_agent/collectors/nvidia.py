"""NVIDIA GPUs, through NVML. Runs in the vendor child."""

import contextlib
import ctypes
import itertools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pynvml as nvml

from railwatch.readings import (
    Device,
    DriverEvent,
    Kind,
    Sample,
    SourceState,
    Trouble,
    TroubleKind,
    is_in_mig_mode,
    pci_address,
)
from railwatch_agent.collectors import nvml_gpm
from railwatch_agent.collectors import nvml_queries as queries
from railwatch_agent.collectors.nvml_events import XidEvents
from railwatch_agent.collectors.nvml_queries import Call
from railwatch_agent.collectors.vendor_protocol import INIT, SourceAbsent, Trail, process

_TOO_NEW = (nvml.NVML_ERROR_FUNCTION_NOT_FOUND, nvml.NVML_ERROR_ARGUMENT_VERSION_MISMATCH)
_UNSUPPORTED = (nvml.NVML_ERROR_NOT_SUPPORTED, *_TOO_NEW)
# Also how a driver answers for a field that is newer than it is, or for a link past the last.
_NO_SUCH_FIELD = (nvml.NVML_ERROR_INVALID_ARGUMENT, *_UNSUPPORTED)
_NOT_INSTALLED = (nvml.NVML_ERROR_LIBRARY_NOT_FOUND, nvml.NVML_ERROR_DRIVER_NOT_LOADED)
_FATAL = {
    nvml.NVML_ERROR_GPU_IS_LOST: TroubleKind.LOST,
    nvml.NVML_ERROR_RESET_REQUIRED: TroubleKind.NEEDS_RESET,
}
_FORBIDDEN = (nvml.NVML_ERROR_NO_PERMISSION, nvml.NVML_ERROR_OPERATING_SYSTEM)

_IDENTITY = {
    "model": "GetName",
    "uuid": "GetUUID",
    "serial": "GetSerial",
    "part_number": "GetBoardPartNumber",
    "firmware": "GetVbiosVersion",
}
# Readings that seldom change, or take a call for each link, are read once in this many samples.
_SELDOM_SAMPLES = 10
_MAX_NVLINKS = 36
_DRIVER_PARAMETERS = Path("/proc/driver/nvidia/params")
# The member of nvmlValue_t for each nvmlValueType_t.
_MEMBERS = ("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal")


class Collector:
    """Starts NVML once, and then reads each GPU. Every call is marked in the trail first."""

    def __init__(self, trail: Trail) -> None:
        self._trail = trail
        self._versions: dict[str, str] | None = None
        self._library = "NVML"
        # A dead GPU answers nothing, so each one's identity is kept from when it did.
        self._identities: dict[int, tuple[str, dict[str, str]]] = {}
        self._samples = 0
        self._seldom: dict[str, Device] = {}
        self._events = XidEvents(trail)
        self._field_ids: dict[str, list[int]] = {}
        self._is_nvlink_disabled = False
        self._with_extras = False
        self._gpm: dict[str, nvml_gpm.Gpm] = {}

    def add_extras(self) -> None:
        self._with_extras = True

    def take_events(self) -> list[DriverEvent]:
        return self._events.take()

    def sample(self, skip: set[str]) -> Sample:
        try:
            if self._versions is None:
                self._trail.mark("", INIT)
                nvml.nvmlInit()
                self._versions = {"nvidia_driver": nvml.nvmlSystemGetDriverVersion()}
                self._field_ids = queries.fields(self._versions["nvidia_driver"])
                self._is_nvlink_disabled = is_nvlink_disabled(_DRIVER_PARAMETERS)
                with contextlib.suppress(nvml.NVMLError):
                    self._library = f"NVML {nvml.nvmlSystemGetNVMLVersion()}"
            self._trail.mark("", "nvmlDeviceGetCount")
            count = nvml.nvmlDeviceGetCount()
        except nvml.NVMLError as error:
            if error.value in _NOT_INSTALLED:
                library = error.value == nvml.NVML_ERROR_LIBRARY_NOT_FOUND
                raise SourceAbsent(f"no NVIDIA {'library' if library else 'driver'} was found") from None
            return Sample(SourceState.FAILED, f"NVML does not start: {error}")
        if not count:
            raise SourceAbsent("the NVIDIA driver lists no GPU")
        self._samples += 1
        gpus = [self._read(index) for index in range(count) if f"gpu{index}" not in skip]
        return Sample(devices=gpus, versions=self._versions, library=self._library)

    def _read(self, index: int) -> Device:
        label = f"gpu{index}"
        gpu = Device(label, label, Kind.GPU)
        try:
            handle = self._call(gpu, index, Call("GetHandleByIndex"))
            if index not in self._identities:
                self._identities[index] = self._identify(gpu, handle)
                self._events.watch(handle, label, self._identities[index][0])
            self._read_values(gpu, handle)
        except nvml.NVMLError as error:
            other = TroubleKind.FORBIDDEN if error.value in _FORBIDDEN else TroubleKind.UNREADABLE
            gpu = Device(
                label, label, Kind.GPU, trouble=Trouble(_FATAL.get(error.value, other), f"NVML: {error}")
            )
        if index in self._identities:
            gpu.pci, gpu.info = self._identities[index]
            gpu.key = gpu.pci
        return gpu

    def _call(self, gpu: Device, handle: object, call: Call) -> Any:
        self._trail.mark(gpu.label, f"nvmlDevice{call.name}")
        function = getattr(nvml, f"nvmlDevice{call.name}")
        if call.fills:
            result = call.fills()
            function(handle, ctypes.byref(result))
            return result
        return function(handle, *call.arguments)

    def _try(self, gpu: Device, readings: tuple[str, ...], calls: tuple[Call, ...], handle: object) -> Any:
        """The result of the first call that this driver has. A failure is recorded, and gives None."""
        for call in calls:
            try:
                return self._call(gpu, handle, call)
            except nvml.NVMLError as error:
                if error.value not in _TOO_NEW or call is calls[-1]:
                    _record(gpu, readings, error)
                    break
        return None

    def _identify(self, gpu: Device, handle: object) -> tuple[str, dict[str, str]]:
        pci = self._call(gpu, handle, Call("GetPciInfo"))
        texts = {name: self._try(gpu, (), (Call(call),), handle) for name, call in _IDENTITY.items()}
        return pci_address(pci.domain, pci.bus, pci.device), {
            name: text for name, text in texts.items() if text
        }

    def _read_values(self, gpu: Device, handle: object) -> None:
        self._query(gpu, handle, queries.EVERY_SAMPLE)
        self._fabric(gpu, handle)
        self._fields(gpu, handle, self._field_ids)
        self._nvlinks(gpu, handle)
        if self._is_nvlink_disabled:
            gpu.values["nvlink_disabled"] = 1
        if gpu.label not in self._seldom or self._samples % _SELDOM_SAMPLES == 0:
            seldom = Device(gpu.key, gpu.label, gpu.kind)
            self._query(seldom, handle, queries.SELDOM)
            self._fields(seldom, handle, queries.SELDOM_FIELDS)
            if links := range(int(gpu.values.get("nvlinks", 0))):
                for reading, generations in queries.LINK_FIELDS.items():
                    self._link_field(seldom, handle, reading, generations, links)
            if self._with_extras:
                self._extras(seldom, handle)
            if is_in_mig_mode(gpu) or is_in_mig_mode(seldom):
                seldom.partitions = self._mig_uuids(seldom, handle)
            self._seldom[gpu.label] = seldom
        seldom = self._seldom[gpu.label]
        gpu.values |= seldom.values
        gpu.failed |= seldom.failed
        gpu.unsupported += seldom.unsupported
        gpu.partitions = seldom.partitions
        running = self._try(gpu, ("processes",), queries.PROCESSES, handle)
        if running is not None:
            gpu.processes = [process(each.pid, each.usedGpuMemory) for each in running]
            gpu.values["processes"] = len(running)

    def _mig_uuids(self, gpu: Device, handle: object) -> list[str]:
        """Kubernetes names a MIG device by nothing else. An index with no device gives an error."""
        count = self._try(gpu, (), (Call("GetMaxMigDeviceCount"),), handle) or 0
        calls = (Call("GetMigDeviceHandleByIndex", (index,)) for index in range(count))
        handles = [self._try(gpu, (), (call,), handle) for call in calls]
        uuids = (self._try(gpu, (), (Call("GetUUID"),), each) for each in handles if each is not None)
        return list(filter(None, uuids))

    def _extras(self, gpu: Device, handle: object) -> None:
        self._query(gpu, handle, queries.EXTRAS)
        gpm = self._gpm.setdefault(gpu.label, nvml_gpm.Gpm(self._trail, gpu.label))
        try:
            gpu.values |= gpm.read(handle)
        except nvml.NVMLError as error:
            _record(gpu, tuple(nvml_gpm.METRICS), error)

    def _query(self, gpu: Device, handle: object, table: list[queries.Query]) -> None:
        for readings, calls, convert in table:
            if (result := self._try(gpu, readings, calls, handle)) is not None:
                gpu.values.update(zip(readings, convert(result), strict=True))

    def _fabric(self, gpu: Device, handle: object) -> None:
        fabric = self._try(gpu, queries.FABRIC_READINGS, queries.FABRIC, handle)
        if fabric is None:
            return
        gpu.values |= queries.fabric_values(fabric)
        # MIG turns a GPU's links off.
        if not is_in_mig_mode(gpu):
            gpu.nvlink_domain = queries.nvlink_domain(fabric)

    def _fields(self, gpu: Device, handle: object, wanted: dict[str, list[Any]]) -> None:
        """Each reading is the sum of its fields, and each field has a return code of its own."""
        asked = [field for fields in wanted.values() for field in fields]
        answers = iter(self._try(gpu, tuple(wanted), (Call("GetFieldValues", (asked,)),), handle) or ())
        for reading, fields in wanted.items():
            own = [(field, field.nvmlReturn) for field in itertools.islice(answers, len(fields))]
            known = [getattr(field.value, _MEMBERS[field.valueType]) for field, code in own if not code]
            failures = [code for _, code in own if code and not (known and code in _NO_SUCH_FIELD)]
            failure = failures[0] if failures else None
            if failure in _NO_SUCH_FIELD:
                gpu.unsupported.append(reading)
            elif failure:
                _record(gpu, (reading,), nvml.NVMLError(failure))
            elif known:
                gpu.values[reading] = sum(known)

    def _link_field(
        self, gpu: Device, handle: object, reading: str, generations: Iterable[list[int]], links: range
    ) -> None:
        for fields in generations:
            gpu.unsupported = [name for name in gpu.unsupported if name != reading]
            self._fields(gpu, handle, {reading: [(field, link) for field in fields for link in links]})
            if reading not in gpu.unsupported:
                return

    def _nvlinks(self, gpu: Device, handle: object) -> None:
        """Reads links until the first unsupported index. Only if that is 0 does the GPU have no NVLink."""
        # Some libraries answer for links that the GPU does not have.
        present = int(gpu.values.pop("nvlinks", 0)) or _MAX_NVLINKS
        gpu.unsupported = [name for name in gpu.unsupported if name != "nvlinks"]
        gpu.failed.pop("nvlinks", None)
        states = []
        self._trail.mark(gpu.label, "nvmlDeviceGetNvLinkState")
        for link in range(_MAX_NVLINKS):
            try:
                states.append(nvml.nvmlDeviceGetNvLinkState(handle, link))
            except nvml.NVMLError as error:
                if error.value not in _NO_SUCH_FIELD:
                    _record(gpu, ("nvlinks", "nvlinks_up"), error)
                    return
                break
        if not any(states[present:]):
            del states[present:]
        if states:
            gpu.values |= {"nvlinks": len(states), "nvlinks_up": sum(states)}
        else:
            gpu.unsupported += ("nvlinks", "nvlinks_up")


def is_nvlink_disabled(parameters: Path) -> bool:
    """Whether the driver was loaded with NVreg_NvLinkDisable (nv-reg.h), as on GPUs that are used apart."""
    try:
        lines = parameters.read_text(errors="replace").splitlines()
    except OSError:
        return False
    return any(line.startswith("NvLinkDisable: ") and line != "NvLinkDisable: 0" for line in lines)


def _record(gpu: Device, readings: tuple[str, ...], error: Any) -> None:
    if error.value in _FATAL:
        raise error
    if error.value in _UNSUPPORTED:
        gpu.unsupported += readings
    else:
        gpu.failed.update(dict.fromkeys(readings, str(error)))
