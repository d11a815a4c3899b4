"""A check's conclusion about one part."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

CULPRITS = ("gpu", "nic", "node", "link", "switch")
FLAKY = "flaky"
INCONCLUSIVE = "inconclusive"


class Defect(Enum):
    """What is wrong with a part, if it is not simply slow."""

    WRONG_VALUES = auto()
    ERROR_COUNTERS = auto()
    # The counters of a cable between two switches rose.
    LINK_ERRORS = auto()
    DIAGNOSTIC = auto()
    SOCKETS = auto()
    # The test itself ended with an error.
    SETUP = auto()
    # The agent has raised a fault for it already.
    OWN_FAULT = auto()
    # A whole group fell short.
    GROUP = auto()
    # Only its collectives are slow, which software can cause.
    COLLECTIVE = auto()
    # It is slow, but by too little to drain its node.
    MARGINAL = auto()
    # Its tests were slow, but none of them isolates it.
    UNCONFIRMED = auto()
    # One slot or rail is slower than the others on every node.
    SHARED_SLOT = auto()


class Verdict(NamedTuple):
    # One of CULPRITS, FLAKY or INCONCLUSIVE.
    kind: str
    id: str
    # The test that found it. The fault clears when this test passes.
    test: str
    summary: str
    # The nodes that it is about. For a switch or a link, the nodes beneath it.
    nodes: tuple[str, ...]
    device: str = ""
    evidence: tuple[str, ...] = ()
    defect: Defect | None = None
    # Whether its tests ended with an error, and were not just slow.
    is_failure: bool = False
    # All the parts that may be the cause, if no test could tell them apart.
    alternatives: tuple[str, ...] = ()

    @property
    def is_culprit(self) -> bool:
        return self.kind in CULPRITS

    @property
    def is_of_fabric(self) -> bool:
        """Whether it blames a switch, a link or the design that they all share, and so none of its nodes."""
        return self.kind in ("switch", "link") or self.defect is Defect.SHARED_SLOT


def one_of(parts: Sequence[str], test: str, summary: str, nodes: tuple[str, ...]) -> Verdict:
    """Of parts that no test could tell apart."""
    alternatives = tuple(parts) if len(parts) > 1 else ()
    return Verdict(INCONCLUSIVE, " or ".join(parts), test, summary, nodes, alternatives=alternatives)
