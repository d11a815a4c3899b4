"""Which of a run's nodes may be loaded under Slurm."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from railwatch.cluster.slurm_text import SlurmNode

# A search needs this many to tell a node from its partners.
_LEAST_LIMIT = 4


class Admission(NamedTuple):
    to_reserve: list[str]
    # By node, why.
    refused: dict[str, str]


def admit(wanted: Sequence[str], slurm: Mapping[str, SlurmNode], reserved: int, share: float) -> Admission:
    """Drained nodes, and nodes outside Slurm, cost no job its place."""
    admission, limit = Admission([], {}), max(_LEAST_LIMIT, int(share * len(slurm)))
    for name in dict.fromkeys(wanted):
        node = slurm.get(name)
        if node is None or node.is_empty_and_out or node.state.rstrip("*") == "down":
            continue
        if node.state != "idle":
            admission.refused[name] = f"Slurm has it as {node.state}"
        elif reserved + len(admission.to_reserve) >= limit:
            admission.refused[name] = f"probes may hold only {limit:,} of Slurm's nodes at once"
        else:
            admission.to_reserve.append(name)
    return admission
