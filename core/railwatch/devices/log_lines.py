"""Matches kernel log messages to rules: first each vendor's, then those for adapters, PCIe and memory.

The kernel begins some messages with a process's name, which is any 15 bytes that a user likes, and
names the program's file later in them. So a pattern matches at the start, and needs more than 15
characters of the driver's own text before its first wildcard.
"""

import re

from railwatch.devices import host, ports, registry
from railwatch.devices.kernel_log import starts_with_file_name
from railwatch.faults.log_match import PCI, Effect, LogMatch, LogRule
from railwatch.faults.model import Action, Clearing, Severity
from railwatch.faults.rules import Rule
from railwatch.util.units import HOUR_S


def _warning(code: str, summary: str, next_step: str) -> Rule:
    return Rule(code, Severity.WARNING, Action.NONE, summary, next_step, Clearing.QUIET, HOUR_S)


_FIRMWARE = Rule(
    "mlx5-firmware",
    Severity.CRITICAL,
    Action.REBOOT,
    "The NIC firmware has failed",
    "Drain the node, then reboot it. If the fault recurs, update the firmware or replace the NIC.",
    Clearing.REBOOT,
    when="The driver logged a command timeout, a failed health poll or an unrecoverable error.",
)
_MODULE_HOT = _warning(
    "mlx5-module-hot",
    "The transceiver is too hot",
    "Check the airflow around the NIC. If that is normal, replace the transceiver.",
)
_TX_TIMEOUT = _warning(
    "mlx5-transmit-timeout",
    "Transmit timeout on the NIC",
    "No drain is needed. If the timeout recurs, update the driver and the firmware.",
)
MLX5_RULES = (_FIRMWARE, _MODULE_HOT, _TX_TIMEOUT)

_MLX5 = rf"mlx5_core {PCI}\b.*?"
_MLX5_UNHEALTHY = r"(?:health compromised|health poll failed|unrecoverable|Fatal error [0-9]+ detected)"
_AER = rf"\S+ {PCI}: (?:AER: +)?PCIe Bus Error: severity="
# drivers/edac/edac_mc.c. All up to "UE " fits in a name, which "[", "(", ":" or "/" would then follow.
_EDAC = r"EDAC (?:\w+ )?MC[0-9]+: (?P<amount>[0-9]{1,9}) "
_ON_DIMM = r" (?:\w[^\[]* )?on\b"
LOG_RULES = (
    LogRule(re.compile(rf"{_MLX5}timeout\. Will cause a leak of a command resource"), _FIRMWARE),
    LogRule(re.compile(rf"{_MLX5}{_MLX5_UNHEALTHY}"), _FIRMWARE),
    LogRule(re.compile(rf"{_MLX5}Port module event.*High Temperature"), _MODULE_HOT),
    LogRule(re.compile(rf"{_MLX5}(?:TX timeout detected|NETDEV WATCHDOG)"), _TX_TIMEOUT),
    LogRule(
        re.compile(rf"{_MLX5}Port module event.*Cable unplugged"), ports.PORT_DOWN, effect=Effect.EXPLAINS
    ),
    LogRule(re.compile(rf"{_AER}Uncorrect\w+ \(Fatal\)"), host.AER_FATAL),
    LogRule(re.compile(rf"{_AER}Uncorrect\w+ \(Non-Fatal\)"), host.AER_UNCORRECTED),
    LogRule(re.compile(rf"{_AER}Correct"), host.AER_CORRECTED, noun="corrected PCIe error"),
    LogRule(re.compile(rf"{_EDAC}UE{_ON_DIMM}"), host.MEMORY_UNCORRECTED, "host"),
    LogRule(re.compile(rf"{_EDAC}CE{_ON_DIMM}"), host.MEMORY_CORRECTED, "host", noun="corrected ECC error"),
    # Only in a saved syslog or journal. A running agent reads the port's counters.
    LogRule(
        re.compile(r"systemd-networkd\[[0-9]+\]: (?P<label>ib[\w.]{1,13}): [Ll]ost carrier"),
        ports.FLAPPING,
        noun="link flap",
    ),
)


class LogReader:
    """Reads the messages of one log, in order, since a vendor's message can span several."""

    def __init__(self) -> None:
        # Each is a source's name, and a function that may recognize a message.
        self._readers = []
        for vendor in registry.VENDORS:
            if vendor.log_reader:
                self._readers.append((vendor.source, vendor.log_reader()))
            self._readers += [(vendor.source, row.read) for row in vendor.log_rules]
        self._readers += [("", row.read) for row in LOG_RULES]

    def read(self, message: str) -> LogMatch | None:
        if starts_with_file_name(message):
            return None
        for source, read in self._readers:
            if match := read(message):
                return match._replace(source=source)
        return None
