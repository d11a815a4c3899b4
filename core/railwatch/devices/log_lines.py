"""Every line of the kernel's log that means something, as one table.

The kernel begins some messages with a process's name, which is any 15 bytes that a user likes, and
names the program's file later in them. So a pattern matches at the start, and needs more than 15
characters of the driver's own text before its first wildcard.
"""

import re

from msgspec.structs import replace

from railwatch.devices import host, ports
from railwatch.devices.kernel_log import starts_with_file_name
from railwatch.devices.nvidia import sxids
from railwatch.devices.nvidia.xid_table import APP, class_rule
from railwatch.devices.nvidia.xids import XidReader
from railwatch.faults.log_match import PCI, Effect, LogMatch, address
from railwatch.faults.model import Action, Clearing, Severity
from railwatch.faults.rules import Rule
from railwatch.util.units import HOUR_S


def _warning(code: str, summary: str, next_step: str) -> Rule:
    return Rule(code, Severity.WARNING, Action.NONE, summary, next_step, Clearing.QUIET, HOUR_S)


_FIRMWARE = Rule(
    "mlx5-firmware",
    Severity.CRITICAL,
    Action.REBOOT,
    "The adapter's firmware has failed",
    "Drain the node, then reboot it. If this comes back, update the firmware or replace the adapter.",
    Clearing.REBOOT,
    when="a command times out, a health poll fails, or an error is unrecoverable",
)
_MODULE_HOT = _warning(
    "mlx5-module-hot", "A transceiver is too hot", "Check the airflow, then the transceiver."
)
_TX_TIMEOUT = _warning(
    "mlx5-transmit-timeout",
    "The adapter's transmit queue timed out",
    "This needs no drain. If this repeats, update the driver and the firmware.",
)
_INIT_FAILED = _warning(
    "gpu-init-failed",
    "The driver could not initialise the GPU",
    "If NVML does not list the GPU, drain the node and reboot it.",
)
_DISCOVERY = _warning(
    "nvlink-discovery",
    "The driver could not discover NVLinks",
    "If links are down or jobs hang as they start, drain the node and reboot it.",
)
_NCCL = replace(
    class_rule("nccl-segfault", APP, "A process crashed inside NCCL"),
    when="the kernel logs a segfault in libnccl",
)
NVIDIA_RULES = (_INIT_FAILED, _DISCOVERY, _NCCL)
MLX5_RULES = (_FIRMWARE, _MODULE_HOT, _TX_TIMEOUT)

_MLX5 = rf"mlx5_core {PCI}\b.*?"
_AER = rf"\S+ {PCI}: (?:AER: +)?PCIe Bus Error: severity="
# drivers/edac/edac_mc.c. All up to "UE " fits in a name, which "[", "(", ":" or "/" would then follow.
_EDAC = r"EDAC (?:\w+ )?MC[0-9]+: (?P<amount>[0-9]{1,9}) "
_ON_DIMM = r" (?:\w[^\[]* )?on\b"
# arch/x86/mm/fault.c. The log escapes a name's unprintable bytes.
_SEGFAULT = r"(?>\\x[0-9a-f]{2}|#[0-7]{3}|.){0,15}\[[0-9]+\]: segfault at \w+ ip \w+ sp \w+ error \w+ in "
# Each pattern, the place if the line names none, and the rule.
_ROWS = [
    (re.compile(pattern), where, rule)
    for pattern, where, rule in (
        (rf"NVRM: GPU {PCI}: RmInitAdapter failed", "", _INIT_FAILED),
        (r"NVRM: (?:GPU[0-9]+ )?\w+: [\w' ]*postRxDetLinkMask failed", "nvidia-driver", _DISCOVERY),
        (rf"{_SEGFAULT}libnccl\.so[.0-9]*\[", "nccl", _NCCL),
        (rf"{_MLX5}timeout\. Will cause a leak of a command resource", "", _FIRMWARE),
        (
            rf"{_MLX5}(?:health compromised|health poll failed|unrecoverable|Fatal error [0-9]+ detected)",
            "",
            _FIRMWARE,
        ),
        (rf"{_MLX5}Port module event.*High Temperature", "", _MODULE_HOT),
        (rf"{_MLX5}(?:TX timeout detected|NETDEV WATCHDOG)", "", _TX_TIMEOUT),
        (rf"{_MLX5}Port module event.*Cable unplugged", "", ports.PORT_DOWN),
        (rf"{_AER}Uncorrect\w+ \(Fatal\)", "", host.AER_FATAL),
        (rf"{_AER}Uncorrect\w+ \(Non-Fatal\)", "", host.AER_UNCORRECTED),
        (rf"{_AER}Correct", "", host.AER_CORRECTED),
        (rf"{_EDAC}UE{_ON_DIMM}", "host", host.MEMORY_UNCORRECTED),
        (rf"{_EDAC}CE{_ON_DIMM}", "host", host.MEMORY_CORRECTED),
        # Only in a saved syslog or journal. A running agent reads the port's counters.
        (r"systemd-networkd\[[0-9]+\]: (?P<label>ib[\w.]{1,13}): [Ll]ost carrier", "", ports.FLAPPING),
    )
]


class LogReader:
    def __init__(self) -> None:
        self._xids = XidReader()

    def read(self, message: str) -> LogMatch | None:
        if starts_with_file_name(message):
            return None
        if sighting := self._xids.read(message) or sxids.read(message):
            return sighting
        for pattern, where, rule in _ROWS:
            if line := pattern.match(message):
                named = line.groupdict()
                effect = Effect.EXPLAINS if rule is ports.PORT_DOWN else Effect.RAISES
                place = where or named.get("label") or address(line)
                return LogMatch(place, rule, effect, int(named.get("amount", 1)))
        return None
