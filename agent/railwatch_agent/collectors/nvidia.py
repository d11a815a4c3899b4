"""NVIDIA GPUs, through NVML. Runs in the vendor child."""

from collections.abc import Callable
from typing import Any

import pynvml as nvml

from railwatch.readings import Device, Kind, Sample, SourceState, Trouble, TroubleKind, pci_address
from railwatch_agent.collectors.vendor_protocol import INIT, Trail, Unavailable, process

_UNSUPPORTED = (
    nvml.NVML_ERROR_NOT_SUPPORTED,
    nvml.NVML_ERROR_FUNCTION_NOT_FOUND,
    nvml.NVML_ERROR_ARGUMENT_VERSION_MISMATCH,
)
_NOT_INSTALLED = (nvml.NVML_ERROR_LIBRARY_NOT_FOUND, nvml.NVML_ERROR_DRIVER_NOT_LOADED)
_FATAL = {
    nvml.NVML_ERROR_GPU_IS_LOST: TroubleKind.LOST,
    nvml.NVML_ERROR_RESET_REQUIRED: TroubleKind.NEEDS_RESET,
}
_FORBIDDEN = (nvml.NVML_ERROR_NO_PERMISSION, nvml.NVML_ERROR_OPERATING_SYSTEM)

_IDENTITY = {"model": "GetName", "uuid": "GetUUID", "serial": "GetSerial", "firmware": "GetVbiosVersion"}


def _one(value: float) -> tuple[float]:
    return (value,)


_CORRECTED = (nvml.NVML_MEMORY_ERROR_TYPE_CORRECTED, nvml.NVML_VOLATILE_ECC)
_UNCORRECTED = (nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, nvml.NVML_VOLATILE_ECC)

# readings, the call after "nvmlDevice", its arguments, and how its result becomes the readings
_QUERIES: list[tuple[tuple[str, ...], str, tuple[int, ...], Callable[[Any], tuple[float, ...]]]] = [
    (("utilisation_percent",), "GetUtilizationRates", (), lambda rates: (rates.gpu,)),
    (
        ("memory_used_bytes", "memory_total_bytes"),
        "GetMemoryInfo",
        (),
        lambda memory: (memory.used, memory.total),
    ),
    (("temperature_c",), "GetTemperature", (nvml.NVML_TEMPERATURE_GPU,), _one),
    (("power_w",), "GetPowerUsage", (), lambda milliwatts: (milliwatts / 1000,)),
    (("clock_mhz",), "GetClockInfo", (nvml.NVML_CLOCK_SM,), _one),
    (("ecc_corrected_total",), "GetTotalEccErrors", _CORRECTED, _one),
    (("ecc_uncorrected_total",), "GetTotalEccErrors", _UNCORRECTED, _one),
    (("remap_pending", "remap_failed"), "GetRemappedRows", (), lambda rows: (rows[2], rows[3])),
    (("pcie_generation",), "GetCurrPcieLinkGeneration", (), _one),
    (("pcie_width",), "GetCurrPcieLinkWidth", (), _one),
    (("pcie_replays_total",), "GetPcieReplayCounter", (), _one),
]
_FIELDS = {"nvlinks": 91, "recovery_action": 230}
# The member of nvmlValue_t for each nvmlValueType_t.
_MEMBERS = ("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal")
_MAX_NVLINKS = 36


class Collector:
    def __init__(self, trail: Trail) -> None:
        self._trail = trail
        self._versions: dict[str, str] | None = None
        # A dead GPU answers nothing, so each one's identity is kept from when it did.
        self._identities: dict[int, tuple[str, dict[str, str]]] = {}

    def sample(self, skip: set[str]) -> Sample:
        try:
            if self._versions is None:
                self._trail.mark("", INIT)
                nvml.nvmlInit()
                self._versions = {"nvidia_driver": nvml.nvmlSystemGetDriverVersion()}
            self._trail.mark("", "nvmlDeviceGetCount")
            count = nvml.nvmlDeviceGetCount()
        except nvml.NVMLError as error:
            if error.value in _NOT_INSTALLED:
                library = error.value == nvml.NVML_ERROR_LIBRARY_NOT_FOUND
                raise Unavailable(f"no NVIDIA {'library' if library else 'driver'} was found") from None
            return Sample(SourceState.FAILED, f"NVML does not start: {error}")
        if not count:
            raise Unavailable("the NVIDIA driver lists no GPU")
        gpus = [self._read(index) for index in range(count) if f"gpu{index}" not in skip]
        return Sample(devices=gpus, versions=self._versions)

    def _read(self, index: int) -> Device:
        label = f"gpu{index}"
        gpu = Device(label, label, Kind.GPU)
        try:
            handle = self._call(gpu, "GetHandleByIndex", index)
            if index not in self._identities:
                self._identities[index] = self._identify(gpu, handle)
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

    def _call(self, gpu: Device, name: str, *arguments: object) -> Any:
        self._trail.mark(gpu.label, f"nvmlDevice{name}")
        return getattr(nvml, f"nvmlDevice{name}")(*arguments)

    def _try(self, gpu: Device, readings: tuple[str, ...], name: str, *arguments: object) -> Any:
        """The call's result; None if it failed, which is then recorded against the readings."""
        try:
            return self._call(gpu, name, *arguments)
        except nvml.NVMLError as error:
            _record(gpu, readings, error)
            return None

    def _identify(self, gpu: Device, handle: object) -> tuple[str, dict[str, str]]:
        pci = self._call(gpu, "GetPciInfo", handle)
        info = {name: text for name, call in _IDENTITY.items() if (text := self._try(gpu, (), call, handle))}
        return pci_address(pci.domain, pci.bus, pci.device), info

    def _read_values(self, gpu: Device, handle: object) -> None:
        for readings, name, arguments, convert in _QUERIES:
            if (result := self._try(gpu, readings, name, handle, *arguments)) is not None:
                gpu.values.update(zip(readings, convert(result), strict=True))
        fields = self._try(gpu, tuple(_FIELDS), "GetFieldValues", handle, list(_FIELDS.values()))
        for reading, field in zip(_FIELDS, fields or (), strict=False):
            if field.nvmlReturn == nvml.NVML_ERROR_INVALID_ARGUMENT:
                # How a driver answers for a field that is newer than it is.
                gpu.unsupported.append(reading)
            elif field.nvmlReturn:
                _record(gpu, (reading,), nvml.NVMLError(field.nvmlReturn))
            else:
                gpu.values[reading] = getattr(field.value, _MEMBERS[field.valueType])
        if links := min(int(gpu.values.get("nvlinks", 0)), _MAX_NVLINKS):
            states = [self._try(gpu, (), "GetNvLinkState", handle, link) for link in range(links)]
            if None in states:
                gpu.failed["nvlinks_up"] = f"link {states.index(None)} cannot be read"
            else:
                gpu.values["nvlinks_up"] = sum(states)
        if (running := self._processes(gpu, handle)) is not None:
            gpu.processes = [process(each.pid, each.usedGpuMemory) for each in running]
            gpu.values["processes"] = len(running)

    def _processes(self, gpu: Device, handle: object) -> Any:
        try:
            return self._call(gpu, "GetComputeRunningProcesses_v3", handle)
        except nvml.NVMLError:
            return self._try(gpu, ("processes",), "GetComputeRunningProcesses_v2", handle)


def _record(gpu: Device, readings: tuple[str, ...], error: Any) -> None:
    if error.value in _FATAL:
        raise error
    if error.value in _UNSUPPORTED:
        gpu.unsupported += readings
    else:
        gpu.failed.update(dict.fromkeys(readings, str(error)))
