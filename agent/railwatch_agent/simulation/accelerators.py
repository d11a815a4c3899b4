"""Each vendor's simulated accelerators, with the readings that its real collector gives."""

from collections.abc import Mapping

from railwatch.config import DemoVendor
from railwatch.node.job_progress import JobProcess, ProcessScan
from railwatch.readings import Code, Device, Kind, Process, Trouble, TroubleKind
from railwatch.util.names import natural
from railwatch_agent.simulation.devices import Source, gpu_pci
from railwatch_agent.simulation.fabric import FIRMWARE, serial_of
from railwatch_agent.simulation.wiring import DEVICES_PER_NODE

_GIB = 1 << 30
_FIRST_PID = 41870
# A GPU that waits in a collective is fully utilized, and draws little power.
_SPINNING_LOAD = 0.1
_STUCK_DEVICE = 5
# By kind of fault: the driver's code, its grade, and a text of our own.
_ASCEND_CODES = {
    "npu-uce": ("80E01801", 2, "HBM multi-bit ECC error"),
    "npu-link": ("81078603", 2, "the RoCE link is down"),
}


class Accelerators(Source):
    kind = Kind.GPU
    model: str
    memory_gib: int
    clock_mhz: int
    loaded_w: int

    def _device(self, index: int) -> Device:
        pci = gpu_pci(index)
        label = f"{self.kind}{index}"
        info = {"model": self.model, "serial": serial_of(self._node, label), "firmware": FIRMWARE}
        device = Device(pci, label, self.kind, pci, info)
        device.trouble = self._trouble(index)
        if device.trouble:
            return device
        load = self._fabric.load(self._node)
        workload = self._fabric.workload(self._node)
        warmer_c = 0.0
        if load:
            # Each slot has its own airflow, which shows only under load.
            warmer_c = 500 * load * (self._fabric.own_speed(self._node, f"{label}/air") - 1)
            load += self._random.uniform(-0.04, 0.04)
        slow = self._has("slow-gpu", index)
        if slow:
            warmer_c += 12
        used_bytes = round(workload.memory * self.memory_gib) * _GIB if load else 0
        device.processes = (
            [Process(_FIRST_PID + index, workload.program, used_bytes, user=workload.user)] if load else []
        )
        if (self._node, index) in self._fabric.under_test:
            load = self._random.uniform(0.94, 1)
        busy_percent = round(100 * load)
        if load and workload.is_hung:
            busy_percent = 100
            load = _SPINNING_LOAD
            warmer_c = 0.0
        device.values = {
            "utilisation_percent": busy_percent,
            "memory_busy_percent": 0 if workload.is_hung else round(60 * load),
            "memory_used_bytes": used_bytes,
            "memory_total_bytes": self.memory_gib * _GIB,
            "temperature_c": round(31 + index % 4 + 42 * load + warmer_c + self._random.random()),
            "power_w": round(70 + self.loaded_w * load + self._random.uniform(0, 4), 1),
            "power_limit_w": self.loaded_w + 100,
            "clock_mhz": 810 if slow else self.clock_mhz,
            "processes": len(device.processes),
        }
        self._complete(device, index)
        return device

    def scan_jobs(self, registered: Mapping[int, str]) -> ProcessScan:
        """A hung job's last node has a rank that is stuck in the kernel."""
        fabric = self._fabric
        job_id = fabric.job_ids.get(self._node)
        if not job_id or self._node not in fabric.busy:
            return ProcessScan()
        workload = fabric.workload(self._node)
        processes = [
            JobProcess(_FIRST_PID + index, 1, workload.program, "R", 0, 0)
            for index in range(DEVICES_PER_NODE)
        ]
        if workload.is_hung and self._node == max(
            (n for n, j in list(fabric.job_ids.items()) if j == job_id), key=natural
        ):
            processes[_STUCK_DEVICE] = processes[_STUCK_DEVICE]._replace(state="D")
        return ProcessScan({job_id: processes})

    def _has(self, kind: str, index: int = -1) -> bool:
        return self._fabric.has(kind, self._node, index)

    def _trouble(self, index: int) -> Trouble | None:
        return None

    def _complete(self, device: Device, index: int) -> None:
        """Adds what only this vendor's collector gives."""
        raise NotImplementedError


class Gpus(Accelerators):
    model = "Simulated GPU"
    memory_gib = 80
    clock_mhz = 1980
    loaded_w = 600

    def _trouble(self, index: int) -> Trouble | None:
        if self._has("xid79", index):
            return Trouble(TroubleKind.LOST, "NVML: GPU is lost")
        if self._has("stall", index):
            return Trouble(TroubleKind.STALLED, "nvmlDeviceGetTemperature did not return in 10 s")
        return None

    def _complete(self, device: Device, index: int) -> None:
        device.values |= {
            "ecc_uncorrected_total": int(self._has("uce", index)),
            "nvlinks": 18,
            "nvlinks_up": 16 if self._has("nvlink", index) else 18,
            "remap_pending": int(self._has("remap", index)),
            "remap_failed": 0,
            "clock_reasons": 0x88 if self._has("power-brake") else 0,
            "fabric_state": 3,
            "fabric_status": 0,
            "recovery_action": 0,
        }


class AmdGpus(Accelerators):
    model = "Simulated AMD GPU"
    memory_gib = 192
    clock_mhz = 2100
    loaded_w = 650

    def _complete(self, device: Device, index: int) -> None:
        device.info |= {"compute_partition": "SPX", "memory_partition": "NPS1"}
        device.values |= {
            "ecc_corrected_total": 0,
            "ecc_uncorrected_total": int(self._has("amd-uce", index)),
            "retired_pages": 0,
            "xgmi_links": 7,
            "xgmi_links_up": 6 if self._has("xgmi", index) else 7,
        }


class Npus(Accelerators):
    kind = Kind.NPU
    model = "Simulated Ascend NPU"
    memory_gib = 64
    clock_mhz = 1800
    loaded_w = 300

    def _trouble(self, index: int) -> Trouble | None:
        if self._has("npu-lost", index):
            return Trouble(TroubleKind.LOST, "dcmi_get_device_health: not ready (-8012)")
        return None

    def _complete(self, device: Device, index: int) -> None:
        active = [row for kind, row in _ASCEND_CODES.items() if self._has(kind, index)]
        device.codes = {code: Code(text) for code, _, text in active}
        device.values |= {
            "vendor_health": max((grade for _, grade, _ in active), default=0),
            "error_codes": len(active),
            "ecc_uncorrected_total": int(self._has("npu-uce", index)),
            "hccs_crc_errors_total": 0,
            # DCMI's "unreachable".
            "network_health": 3 if self._has("npu-link", index) else 0,
        }


BY_VENDOR: dict[DemoVendor, type[Accelerators]] = {
    DemoVendor.NVIDIA: Gpus,
    DemoVendor.AMD: AmdGpus,
    DemoVendor.ASCEND: Npus,
}
