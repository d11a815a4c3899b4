"""The kinds of node, and what a healthy one measures."""

from typing import NamedTuple

# 16 lanes of 16 and 32 GT/s, with 128b/130b coding.
GEN4_GBIT_PER_S = 252.0
GEN5_GBIT_PER_S = 504.0
# The share of each limit that is payload. A loopback crosses PCIe in both directions at once.
WIRE_PAYLOAD = 0.94
PCIE_PAYLOAD = 0.82
PCIE_LOOPBACK_PAYLOAD = 0.75
STORAGE_GBIT_PER_S = 100.0
# A process sees one MIG instance: here three of seven compute slices, and half of the memory.
MIG_COMPUTE = 3 / 7
MIG_MEMORY = 0.5


class Hardware(NamedTuple):
    """A node with one rail for each GPU."""

    gpu_model: str = "NVIDIA H100 80GB HBM3"
    gpus: int = 8
    tflops: float = 680.0
    memory_gbyte_per_s: float = 2900.0
    nvlink_gbyte_per_s: float = 460.0
    link_gbit_per_s: float = 400.0
    pcie_gbit_per_s: float = GEN5_GBIT_PER_S
    # How many of its GPUs, from the first, are in MIG mode.
    mig_gpus: int = 0
    # One more RDMA card, on a fabric of its own, which NCCL does not use.
    storage_card: bool = False
    # Whether each rack is one NVLink domain.
    nvlink_racks: bool = False

    @property
    def ports(self) -> int:
        return self.gpus + self.storage_card

    def port_gbit_per_s(self, rail: int) -> float:
        return self.link_gbit_per_s if rail < self.gpus else STORAGE_GBIT_PER_S


H100 = Hardware()
H100_200G = Hardware(link_gbit_per_s=200.0)
H100_GEN4 = Hardware(pcie_gbit_per_s=GEN4_GBIT_PER_S)
H100_STORAGE = Hardware(storage_card=True)
H100_MIG = Hardware(mig_gpus=8)
H100_PART_MIG = Hardware(mig_gpus=2)
# The NVLink rate is that of a public nccl-tests log of eight A100s: 235 GB/s for an all-reduce of 8 GiB.
A100 = Hardware("NVIDIA A100-SXM4-80GB", 8, 265.0, 1750.0, 235.0, 200.0, GEN4_GBIT_PER_S)
GB200 = Hardware("NVIDIA GB200", 4, 1600.0, 6800.0, 680.0, nvlink_racks=True)


def gpu_id(slot: int) -> str:
    return f"gpu{slot}"


def port_id(rail: int) -> str:
    return f"mlx5_{rail}"
