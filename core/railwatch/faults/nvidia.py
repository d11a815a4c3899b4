"""Rules for NVIDIA GPUs: the driver's log lines, and its recovery action."""

import re
from typing import NamedTuple

from msgspec.structs import replace

from railwatch.faults import xid_table
from railwatch.faults.rules import Clearing, Finding, Rule
from railwatch.faults.xid_table import RESET, WATCH, XidClass
from railwatch.readings import Device, pci_address

_PCI = r"([0-9a-fA-F]{4,8}):([0-9a-fA-F]{2}):([0-9a-fA-F]{2})(?:\.[0-7])?"
# Anchored, because users choose the process names that appear later in a line.
_XID = re.compile(rf"NVRM: Xid \((?:PCI:)?{_PCI}(?: GPU-C?I:\w+)*\): ([0-9]{{1,4}})\b,? ?(.*)")
_FELL_OFF = re.compile(rf"NVRM: GPU (?:at )?{_PCI}:? (?:GPU )?has fallen off the bus")
# At driver load the message has three lines, which a saved log keeps apart.
_LOAD_OPENS = re.compile(rf"NVRM: The NVIDIA GPU {_PCI}")
_LOAD_CLOSES = "NVRM: fallen off the bus"

# Each is longer than the fifteen characters of a process's name. i1 marks an injected error.
_NVLINK_FATAL = re.compile(r"\bFatal\s+XC[01]\s+i0\s+Link\s+-?[0-9]")
_RESET_ASKED = re.compile(r"(?<!D-)RST: Yes, D-RST: (?:Yes|No)")
_RECOVERY = re.compile(r"recovery action changed from 0x\w+ \([^)]*\) to 0x([0-9a-fA-F]{1,8})")
RECOVERY_XID = 154


class LogFinding(NamedTuple):
    pci: str
    finding: Finding
    # The line says that the fault of this code is over.
    ends: bool = False


class LogReader:
    def __init__(self) -> None:
        self._loading_pci = ""

    def read(self, message: str) -> LogFinding | None:
        if match := _XID.match(message):
            return _xid(_address(match), int(match[4]), match[5], message)
        if match := _FELL_OFF.match(message):
            return _xid(_address(match), 79, "", message)
        if match := _LOAD_OPENS.match(message):
            self._loading_pci = _address(match)
        if self._loading_pci and (message.startswith(_LOAD_CLOSES) or (match and _LOAD_CLOSES in message)):
            pci, self._loading_pci = self._loading_pci, ""
            return _xid(pci, 79, "", message)
        return None


def _address(match: re.Match[str]) -> str:
    return pci_address(int(match[1], 16), int(match[2], 16), int(match[3], 16))


def _xid(pci: str, xid: int, body: str, message: str) -> LogFinding:
    xid_class, meaning = xid_table.XIDS.get(xid, (WATCH, "a code that Railwatch does not know"))
    ends = False
    if 144 <= xid <= 150 and _NVLINK_FATAL.search(body):
        xid_class, meaning = RESET, "fatal NVLink error"
    elif xid == 94 and _RESET_ASKED.search(body):
        xid_class, meaning = RESET, "contained memory error that needs a reset"
    elif xid == RECOVERY_XID and (recovery := _RECOVERY.search(body)):
        value = int(recovery[1], 16)
        (xid_class, meaning), ends = xid_table.recovery_action(value), value == 0
    return LogFinding(pci, Finding(_xid_rule(xid, xid_class, meaning), message), ends)


def _xid_rule(xid: int, xid_class: XidClass, meaning: str) -> Rule:
    return xid_table.class_rule(f"xid-{xid}", xid_class, f"Xid {xid}, {meaning}")


def doubted(rule: Rule) -> Rule:
    """The rule for an old line. The GPU may have been reset since, which leaves no trace in the log."""
    summary = f"{rule.summary} (an old line: the GPU may have been reset since)"
    next_step = "If the GPU has not been reset since, drain the node and reboot it. If it has, clear this."
    mild = xid_table.class_rule(rule.code, WATCH, summary)
    return replace(mild, next_step=next_step, clearing=Clearing.REBOOT)


def check_recovery_action(device: Device) -> list[Finding] | None:
    value = device.values.get("recovery_action")
    if not value:
        return None if value is None else []
    xid_class, meaning = xid_table.recovery_action(int(value))
    rule = replace(
        xid_table.class_rule("recovery-action", xid_class, meaning[0].upper() + meaning[1:]),
        clearing=Clearing.RECOVERY,
        recovery="the driver no longer asks for it",
        may_ease=True,
    )
    return [Finding(rule, f"NVML reports recovery action {int(value)}")]
