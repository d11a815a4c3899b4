"""Which of a run's nodes may be loaded under Slurm."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from railwatch.schedulers.slurm_text import Reservation, SlurmNode

# Slurm ends a reservation by itself, if both its leader and the monitor die.
RESERVED_S = 180
# scontrol reads the clock later than we do, by at most the timeouts of the commands in between.
_MARGIN_S = 40
# A search needs this many to tell a node from its partners.
_LEAST_LIMIT = 4


class Admission(NamedTuple):
    to_reserve: list[str]
    # By node, why.
    refused: dict[str, str]


def booked(reservations: Iterable[Reservation], now_unix_s: float) -> dict[str, str]:
    """By node, a reservation that one made now would overlap. Slurm then refuses all of the new one."""
    end_unix_s = now_unix_s + RESERVED_S + _MARGIN_S
    return {node: each.name for each in reservations if each.start_unix_s < end_unix_s for node in each.nodes}


def admit(
    wanted: Sequence[str],
    slurm: Mapping[str, SlurmNode],
    reservations: Sequence[Reservation],
    share: float,
    now_unix_s: float,
    *,
    may_use_planned: bool = False,
) -> Admission:
    """Drained nodes, and nodes outside Slurm, cost no job its place.

    A `planned` node is empty, and kept so for a waiting job that a long run would delay. A `blocked`
    one is empty because a running job has asked to have its switch or block to itself.
    """
    admission = Admission([], {})
    limit = max(_LEAST_LIMIT, int(share * len(slurm)))
    reserved = sum(len(each.nodes) for each in reservations if each.is_ours)
    taken = booked(reservations, now_unix_s)
    for name in dict.fromkeys(wanted):
        node = slurm.get(name)
        if node is None or node.is_empty_and_out or node.state.rstrip("*") == "down":
            continue
        if node.state == "planned" and not may_use_planned:
            admission.refused[name] = "Slurm has it as planned, for a job that is waiting"
        elif node.state not in ("idle", "planned"):
            admission.refused[name] = f"Slurm has it as {node.state}"
        elif name in taken:
            admission.refused[name] = f"the Slurm reservation {taken[name]} has it now or within minutes"
        elif reserved + len(admission.to_reserve) >= limit:
            admission.refused[name] = f"probes may hold only {limit:,} of Slurm's nodes at once"
        else:
            admission.to_reserve.append(name)
    return admission
