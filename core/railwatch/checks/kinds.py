"""The names of the kinds of test, and their units. Reports, baselines and faults store these names."""

MATMUL = "matmul"
MEMORY = "memory"
RAIL = "rail"
# A port writes to itself.
LOOPBACK = "loopback"
# Two ports of one node write to each other, through the fabric.
OWN_RAILS = "own-rails"
NODE_COLLECTIVE = "node-collective"
# A collective on each two accelerators of a node, which finds the one whose NVLinks are slow.
GPU_PAIRS = "gpu-pairs"
PAIR_COLLECTIVE = "pair-collective"
# Of a pair within one NVLink domain.
NVLINK_COLLECTIVE = "nvlink-collective"
# Traffic on every uplink, for the switches to count its errors. It has no result of its own.
UPLINKS = "uplinks"
# A burn-in's load on accelerators and rails together.
LOAD = "load"
_TRAINING = "training "


def dcgm(level: int) -> str:
    return f"dcgm-{level}"


def training(model: str) -> str:
    return _TRAINING + model


def unit_of(test: str) -> str:
    """A report and a baseline store a test's name without its unit."""
    if test.startswith(_TRAINING):
        return "steps/s"
    return {MATMUL: "TFLOPS", RAIL: "Gb/s", LOOPBACK: "Gb/s", OWN_RAILS: "Gb/s"}.get(test, "GB/s")
