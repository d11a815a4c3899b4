"""NVIDIA's GPUs under the names, types, units and labels of dcgm-exporter's default set.

Those are in its etc/default-counters.csv and internal/pkg/rendermetrics, as of May 2026.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from railwatch.devices.nvidia.xid_table import XIDS
from railwatch.readings import Device
from railwatch.util.units import MIB
from railwatch_agent.metrics.own_names import NamedJob, joined
from railwatch_agent.metrics.scrape import Family, Scrape, SeriesTable


class _Field(NamedTuple):
    name: str
    reading: str
    unit: str = ""
    factor: float = 1
    is_counter: bool = False

    @property
    def family(self) -> Family:
        meaning = (
            f"The reading {self.reading}, in {self.unit}." if self.unit else f"The reading {self.reading}."
        )
        return Family(f"DCGM_FI_{self.name}", meaning, self.is_counter)

    def value(self, gpu: Device) -> float | None:
        if self.reading not in gpu.values:
            return None
        value = round(gpu.values[self.reading] * self.factor, 6)
        return int(value) if self.unit == "MiB" else value


FIELDS = (
    _Field("DEV_SM_CLOCK", "clock_mhz", "MHz"),
    _Field("DEV_MEM_CLOCK", "memory_clock_mhz", "MHz"),
    _Field("DEV_MEMORY_TEMP", "memory_temperature_c", "degrees Celsius"),
    _Field("DEV_GPU_TEMP", "temperature_c", "degrees Celsius"),
    _Field("DEV_POWER_USAGE", "power_w", "watts"),
    _Field("DEV_TOTAL_ENERGY_CONSUMPTION", "energy_j_total", "millijoules", 1000, is_counter=True),
    _Field("DEV_PCIE_REPLAY_COUNTER", "pcie_replays_total", is_counter=True),
    _Field("DEV_GPU_UTIL", "utilisation_percent", "percent"),
    _Field("DEV_MEM_COPY_UTIL", "memory_busy_percent", "percent"),
    _Field("DEV_ENC_UTIL", "encoder_busy_percent", "percent"),
    _Field("DEV_DEC_UTIL", "decoder_busy_percent", "percent"),
    _Field("DEV_FB_FREE", "memory_free_bytes", "MiB", 1 / MIB),
    _Field("DEV_FB_USED", "memory_allocated_bytes", "MiB", 1 / MIB),
    _Field("DEV_FB_RESERVED", "memory_reserved_bytes", "MiB", 1 / MIB),
    _Field("DEV_UNCORRECTABLE_REMAPPED_ROWS", "rows_remapped_uncorrected", is_counter=True),
    _Field("DEV_CORRECTABLE_REMAPPED_ROWS", "rows_remapped_corrected", is_counter=True),
    _Field("DEV_ROW_REMAP_FAILURE", "remap_failed"),
    _Field("PROF_GR_ENGINE_ACTIVE", "engine_active_percent", "a range of 0 to 1", 0.01),
    _Field("PROF_PIPE_TENSOR_ACTIVE", "tensor_active_percent", "a range of 0 to 1", 0.01),
    _Field("PROF_DRAM_ACTIVE", "memory_bandwidth_percent", "a range of 0 to 1", 0.01),
    _Field("PROF_PCIE_TX_BYTES", "pcie_tx_bytes_per_s", "bytes a second"),
    _Field("PROF_PCIE_RX_BYTES", "pcie_rx_bytes_per_s", "bytes a second"),
)
_XID = Family("DCGM_FI_DEV_XID_ERRORS", "The GPU's latest Xid since the agent started.")


def add(table: SeriesTable, scrape: Scrape, jobs: Mapping[str, Sequence[NamedJob]]) -> None:
    for gpu in (each.device for each in scrape.view.devices if each.source == "nvidia"):
        number = gpu.label.removeprefix("gpu")
        own = jobs.get(gpu.key, ())
        labels = {
            "gpu": number,
            "UUID": gpu.info.get("uuid", ""),
            # As NVML spells it.
            "pci_bus_id": gpu.pci.upper().rjust(len("00000000:00:00.0"), "0") if gpu.pci else "",
            "device": f"nvidia{number}",
            "modelName": gpu.info.get("model", ""),
            # dcgm-exporter renamed the first to the second in May 2026, and dashboards have either.
            "Hostname": scrape.node,
            "hostname": scrape.node,
            "DCGM_FI_DRIVER_VERSION": scrape.view.versions.get("nvidia_driver", ""),
            "hpc_job": joined(job.id for job in own if not job.pod),
            "namespace": joined(job.user for job in own if job.pod),
            "pod": joined(job.pod for job in own),
            "container": joined(job.container for job in own),
        }
        table.add(labels, ((field.family, field.value(gpu)) for field in FIELDS))
        if xid := scrape.last_events.get(gpu.pci):
            meaning = XIDS[xid][1] if xid in XIDS else "unknown error"
            table.add(labels | {"err_code": str(xid), "err_msg": meaning}, [(_XID, xid)])
