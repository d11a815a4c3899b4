"""Which NIC serves which accelerator, from where they sit on the PCI bus."""

from collections.abc import Sequence
from typing import NamedTuple


class Part(NamedTuple):
    label: str
    numa: int | None
    # From the root port down.
    bridges: tuple[str, ...]


class Pair(NamedTuple):
    # Either may be missing.
    accelerator: Part | None
    nic: Part | None
    # What their traffic crosses.
    path: str = ""


# Nearest first.
_PATHS = ("one PCIe switch", "several PCIe switches", "the processor", "another NUMA node", "unknown")


def _distance(a: Part, b: Part) -> int:
    shared = sum(ours == theirs for ours, theirs in zip(a.bridges, b.bridges, strict=False))
    if shared:
        # Below a switch's upstream port, each has only its own downstream port.
        return 0 if max(len(a.bridges), len(b.bridges)) <= shared + 1 else 1
    return 4 if a.numa is None or b.numa is None else 2 if a.numa == b.numa else 3


def pairs(accelerators: Sequence[Part], nics: Sequence[Part]) -> list[Pair]:
    """Each accelerator with its nearest NIC, and among equals the least shared. Then the NICs left over."""
    users, found = dict.fromkeys(nics, 0), []
    for part in accelerators:
        nic = min(nics, key=lambda nic: (_distance(part, nic), users[nic]), default=None)
        # With nothing to go by, no pairing is better than a guess.
        if nic is None or _distance(part, nic) == len(_PATHS) - 1:
            found.append(Pair(part, None))
        else:
            users[nic] += 1
            found.append(Pair(part, nic, _PATHS[_distance(part, nic)]))
    return found + [Pair(None, nic) for nic in nics if not users[nic]]
