"""Kernel log lines about NVIDIA's driver and NCCL that have no Xid number."""

import re

from msgspec.structs import replace

from railwatch.devices.nvidia.xid_table import APP, WATCH, class_rule
from railwatch.faults.log_match import PCI, LogRule

_INIT_FAILED = replace(
    class_rule("gpu-init-failed", WATCH, "The driver could not initialize the GPU"),
    next_step="If NVML does not list the GPU, drain the node and reboot it.",
)
_DISCOVERY = replace(
    class_rule("nvlink-discovery", WATCH, "The driver could not discover NVLinks"),
    next_step="If NVLinks are down or jobs hang as they start, drain the node and reboot it.",
)
_NCCL = replace(
    class_rule("nccl-segfault", APP, "A process crashed with a segfault in NCCL"),
    when="The kernel logged a segfault in libnccl.",
)
RULES = (_INIT_FAILED, _DISCOVERY, _NCCL)

# arch/x86/mm/fault.c. The log escapes the unprintable bytes of a process's name.
_SEGFAULT = r"(?>\\x[0-9a-f]{2}|#[0-7]{3}|.){0,15}\[[0-9]+\]: segfault at \w+ ip \w+ sp \w+ error \w+ in "
LOG_RULES = (
    LogRule(re.compile(rf"NVRM: GPU {PCI}: RmInitAdapter failed"), _INIT_FAILED),
    LogRule(
        re.compile(r"NVRM: (?:GPU[0-9]+ )?\w+: [\w' ]*postRxDetLinkMask failed"), _DISCOVERY, "nvidia-driver"
    ),
    LogRule(re.compile(rf"{_SEGFAULT}libnccl\.so[.0-9]*\["), _NCCL, "nccl"),
)
