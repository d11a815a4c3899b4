"""What a line of the kernel's log means."""

import re
from enum import Enum, auto
from typing import NamedTuple

from railwatch.faults.rules import Rule
from railwatch.readings import pci_address

# An Xid has no function digit, and NVIDIA's tools write an eight-digit domain.
PCI = r"([0-9a-fA-F]{4,8}):([0-9a-fA-F]{2}):([0-9a-fA-F]{2})(?:\.([0-7]))?"


class Effect(Enum):
    RAISES = auto()
    # It adds to the evidence of the rule's fault, and raises that only if it is not open.
    DETAILS = auto()
    # The rule's fault is over.
    ENDS = auto()
    # So is all else that a reset cures.
    RESETS = auto()
    # It is no fault, but explains one of the rule's if that follows.
    EXPLAINS = auto()


class LogMatch(NamedTuple):
    # A PCI address, or else a label.
    where: str
    rule: Rule
    effect: Effect = Effect.RAISES
    # How many occurrences the line stands for.
    amount: int = 1
    # The part of the device that it names, such as a link.
    spot: str = ""


def address(match: re.Match[str]) -> str:
    """Of a match whose first groups are PCI's."""
    return pci_address(*(int(part or "0", 16) for part in match.groups()[:4]))
