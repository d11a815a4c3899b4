"""Which NVML calls give which readings."""

import re
import uuid
from collections.abc import Callable
from typing import Any, NamedTuple

import pynvml as nvml


class Call(NamedTuple):
    # The function's name, without "nvmlDevice".
    name: str
    arguments: tuple[object, ...] = ()
    # The struct, for a call that fills one in.
    fills: Callable[[], Any] | None = None


# The readings, the calls that give them from the newest to the oldest, and how a result becomes them.
Query = tuple[tuple[str, ...], tuple[Call, ...], Callable[[Any], tuple[float, ...]]]


def _one(reading: str, name: str, *arguments: object) -> Query:
    return (reading,), (Call(name, arguments),), lambda value: (value,)


def _from_milli(reading: str, name: str) -> Query:
    return (reading,), (Call(name),), lambda thousandths: (thousandths / 1000,)


_CORRECTED = nvml.NVML_MEMORY_ERROR_TYPE_CORRECTED
_UNCORRECTED = nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED

EVERY_SAMPLE: list[Query] = [
    (
        ("utilisation_percent", "memory_busy_percent"),
        (Call("GetUtilizationRates"),),
        lambda rates: (rates.gpu, rates.memory),
    ),
    (("memory_used_bytes", "memory_total_bytes"), (Call("GetMemoryInfo"),), lambda m: (m.used, m.total)),
    _one("temperature_c", "GetTemperature", nvml.NVML_TEMPERATURE_GPU),
    _one("temperature_margin_c", "GetMarginTemperature"),
    _from_milli("power_w", "GetPowerUsage"),
    _one("clock_mhz", "GetClockInfo", nvml.NVML_CLOCK_SM),
    (
        ("clock_reasons",),
        (Call("GetCurrentClocksEventReasons"), Call("GetCurrentClocksThrottleReasons")),
        lambda mask: (mask,),
    ),
    _one("ecc_corrected_total", "GetTotalEccErrors", _CORRECTED, nvml.NVML_VOLATILE_ECC),
    _one("ecc_uncorrected_total", "GetTotalEccErrors", _UNCORRECTED, nvml.NVML_VOLATILE_ECC),
    (
        ("rows_remapped_corrected", "rows_remapped_uncorrected", "remap_pending", "remap_failed"),
        (Call("GetRemappedRows"),),
        tuple,
    ),
    _one("pcie_generation", "GetCurrPcieLinkGeneration"),
    _one("pcie_width", "GetCurrPcieLinkWidth"),
    _one("pcie_replays_total", "GetPcieReplayCounter"),
    (("mig_enabled",), (Call("GetMigMode"),), lambda modes: (modes[0],)),
]
SELDOM: list[Query] = [
    _one("ecc_corrected_lifetime", "GetTotalEccErrors", _CORRECTED, nvml.NVML_AGGREGATE_ECC),
    _one("ecc_uncorrected_lifetime", "GetTotalEccErrors", _UNCORRECTED, nvml.NVML_AGGREGATE_ECC),
    _one("pcie_max_generation", "GetMaxPcieLinkGeneration"),
    _one("architecture", "GetArchitecture"),
    _one("ecc_enabled", "GetCurrentEccMode"),
    (("ecc_default_enabled",), (Call("GetDefaultEccMode"),), tuple),
    _from_milli("energy_j_total", "GetTotalEnergyConsumption"),
    _from_milli("power_limit_w", "GetEnforcedPowerLimit"),
    _from_milli("power_default_limit_w", "GetPowerManagementDefaultLimit"),
    _one("max_temperature_c", "GetTemperatureThreshold", nvml.NVML_TEMPERATURE_THRESHOLD_GPU_MAX),
    _one("slowdown_temperature_c", "GetTemperatureThreshold", nvml.NVML_TEMPERATURE_THRESHOLD_SLOWDOWN),
    _one("shutdown_temperature_c", "GetTemperatureThreshold", nvml.NVML_TEMPERATURE_THRESHOLD_SHUTDOWN),
    _one("memory_max_temperature_c", "GetTemperatureThreshold", nvml.NVML_TEMPERATURE_THRESHOLD_MEM_MAX),
    (
        ("sram_threshold_exceeded",),
        (Call("GetSramEccErrorStatus", fills=nvml.c_nvmlEccSramErrorStatus_v1_t),),
        lambda status: (status.bThresholdExceeded,),
    ),
]
# No rule needs these. They are read as seldom, and only for dcgm-exporter's names.
EXTRAS: list[Query] = [
    _one("memory_clock_mhz", "GetClockInfo", nvml.NVML_CLOCK_MEM),
    (("encoder_busy_percent",), (Call("GetEncoderUtilization"),), lambda result: (result[0],)),
    (("decoder_busy_percent",), (Call("GetDecoderUtilization"),), lambda result: (result[0],)),
    (
        ("memory_free_bytes", "memory_allocated_bytes", "memory_reserved_bytes"),
        (Call("GetMemoryInfo", (nvml.nvmlMemory_v2,)),),
        lambda memory: (memory.free, memory.used, memory.reserved),
    ),
]
FABRIC_READINGS = ("fabric_state", "fabric_status", "fabric_health")
FABRIC = (
    Call("GetGpuFabricInfoV", fills=nvml.c_nvmlGpuFabricInfo_v3_t),
    Call("GetGpuFabricInfoV", fills=nvml.c_nvmlGpuFabricInfo_v2_t),
    Call("GetGpuFabricInfo", fills=nvml.c_nvmlGpuFabricInfo_t),
)
PROCESSES = (Call("GetComputeRunningProcesses_v3"), Call("GetComputeRunningProcesses_v2"))

# Each reading is the sum of these ids of nvmlDeviceGetFieldValues.
_FIELDS = {
    "recovery_action": [230],
    "retired_pages": [29, 30],
    "retirement_pending": [31],
    "nvlinks": [91],
}
SELDOM_FIELDS = {
    "memory_temperature_c": [82],
    "shutdown_margin_c": [193],
    "slowdown_margin_c": [194],
    "max_margin_c": [196],
}
_SLOWDOWN_TIMES = ("sw_thermal_ns_total", "hw_thermal_ns_total", "power_brake_ns_total")
# From which driver on the three have which ids, as nvidia-ml-py 12.575.51, 13.580.65 and 13.580.82 give them.
# On the drivers between, the newer ids are power smoothing's settings.
_SLOWDOWN_TIME_IDS = (((580, 82), (269, 270, 271)), ((575,), (251, 252, 253)))
# Summed over the links: NVLink 5's fields, and then those of earlier generations.
LINK_FIELDS = {
    "nvlink_recoveries_total": ([215], [162]),
    "nvlink_crc_errors_total": ([163],),
    # Not 209, which counts packets that another link damaged, nor 212, the packets discarded unsent.
    "nvlink_receive_errors_total": ([206, 207, 208, 210, 211],),
    "nvlink_symbol_errors_total": ([221],),
}

_TRUE = 1
_UNHEALTHY = 2
_LIMITED = 3


def fields(driver_version: str) -> dict[str, list[int]]:
    """The fields to read at every sample from this driver."""
    version = tuple(int(number) for number in re.findall(r"[0-9]+", driver_version))
    for since, ids in _SLOWDOWN_TIME_IDS:
        if version >= since:
            return _FIELDS | {name: [field] for name, field in zip(_SLOWDOWN_TIMES, ids, strict=True)}
    return _FIELDS


def fabric_values(fabric: Any) -> dict[str, float]:
    return dict(zip(FABRIC_READINGS, (fabric.state, fabric.status, _fabric_health(fabric)), strict=True))


def nvlink_domain(fabric: Any) -> str:
    """Empty unless NCCL would use NVLink between nodes (ncclMnnvlCheck, in its src/mnnvl.cc).

    A board whose NVSwitches join only its own GPUs, such as an HGX H100, has a cluster UUID of zero.
    """
    cluster = uuid.UUID(bytes=bytes(fabric.clusterUuid))
    joined = fabric.state == nvml.NVML_GPU_FABRIC_STATE_COMPLETED and fabric.status == nvml.NVML_SUCCESS
    return f"{cluster}.{fabric.cliqueId}" if joined and cluster.int else ""


def _fabric_health(fabric: Any) -> int:
    """Older drivers have no summary, and at most a mask of two bits for each question."""
    if summary := getattr(fabric, "healthSummary", 0):
        return int(summary)
    mask = getattr(fabric, "healthMask", 0)
    unroutable = mask >> 4 & 3 == _TRUE
    if unroutable:
        return _UNHEALTHY
    degraded = mask & 3 == _TRUE
    return _LIMITED if degraded else 0
