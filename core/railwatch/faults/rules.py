"""The shape of a rule, and of one finding under it."""

from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct

from railwatch.faults.model import Action, Severity


class Clearing(StrEnum):
    """An operator may clear any fault. This is what else does."""

    RECOVERY = "recovery"
    QUIET = "quiet"
    REBOOT = "reboot"
    OPERATOR = "operator"


class Rule(Struct, frozen=True):
    code: str
    severity: Severity
    action: Action
    summary: str
    next_step: str
    clearing: Clearing
    quiet_s: float = 0.0
    # What RECOVERY means for this rule, such as "the port is active again".
    recovery: str = ""
    # Whether a milder finding of the same code lowers the fault, or only adds to its count.
    may_ease: bool = False

    @property
    def clears(self) -> str:
        match self.clearing:
            case Clearing.RECOVERY:
                return f"when {self.recovery}"
            case Clearing.QUIET:
                return f"after {self.quiet_s / 60:g} minutes without a repeat"
            case Clearing.REBOOT:
                return "at the next reboot, or by `railwatch faults clear`"
            case Clearing.OPERATOR:
                return "by `railwatch faults clear`, after the repair"


class Subject(NamedTuple):
    """The device that a fault is about."""

    key: str
    label: str
    pci: str = ""


class Finding(NamedTuple):
    rule: Rule
    evidence: str
