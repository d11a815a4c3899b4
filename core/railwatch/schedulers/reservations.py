"""Which of a run's nodes may be tested, and which of those must first be reserved in the scheduler."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from railwatch.schedulers.base import RESERVED_S, NodeState, Reservation, setting

# The scheduler reads the clock later than we do, by at most the timeouts of the two calls in between.
_MARGIN_S = 40
# A search needs this many nodes to tell a slow one from its partners.
_MIN_LIMIT = 4


class Admission(NamedTuple):
    to_reserve: list[str]
    # By node, why.
    refused: dict[str, str]


def booked(reservations: Iterable[Reservation], now_unix_s: float) -> dict[str, str]:
    """By node, a reservation that one made now would overlap. One overlap fails all of a new reservation."""
    end_unix_s = now_unix_s + RESERVED_S + _MARGIN_S
    return {node: each.name for each in reservations if each.start_unix_s < end_unix_s for node in each.nodes}


def admit(
    wanted: Sequence[str],
    states: Mapping[str, NodeState],
    reservations: Sequence[Reservation],
    share: float,
    now_unix_s: float,
    scheduler_name: str,
    *,
    may_use_planned: bool = False,
) -> Admission:
    """A node that is drained, down or unknown to the scheduler gets no job, and needs no reservation.

    A planned node is normally refused, since a long run would delay the job that is waiting for it.
    """
    admission = Admission([], {})
    limit = max(_MIN_LIMIT, int(share * len(states)))
    reserved = sum(len(each.nodes) for each in reservations if each.run_id is not None)
    bookings = booked(reservations, now_unix_s)
    for name in dict.fromkeys(wanted):
        state = states.get(name)
        if state is None or state.empty or state.down:
            continue
        if state.planned and not may_use_planned:
            admission.refused[name] = f"{scheduler_name} has planned a waiting job on the node"
        elif not (state.idle or state.planned):
            admission.refused[name] = f"the node is {state.shown} in {scheduler_name}, not idle"
        elif name in bookings:
            admission.refused[name] = (
                f"the node is in the {scheduler_name} reservation {bookings[name]}, now or within minutes"
            )
        elif reserved + len(admission.to_reserve) >= limit:
            key = setting(scheduler_name, "most_probed_share")
            admission.refused[name] = f"tests may reserve only {limit:,} nodes at once ({key} = {share:g})"
        else:
            admission.to_reserve.append(name)
    return admission
