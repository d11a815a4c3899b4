"""Why a profile cannot rule out a straggler.

A straggler is found by how long the ranks wait in communication. Where that wait was not measured, the lack
of a finding does not mean that the job is healthy.
"""

from collections import Counter

from railwatch.jobs.profiles import stragglers
from railwatch.jobs.profiles.model import ProfiledJob, named_ranks
from railwatch.util.text import clean


def reasons(job: ProfiledJob, uncompared: list[int], step: int | None) -> list[str]:
    """Whole sentences. Empty if every rank was compared, and all its communication seems to be counted."""
    found = []
    silent = []
    # A job of one rank has no communication to miss.
    if job.size > 1:
        silent = [n for n in uncompared if job.ranks[n].times(step) and not job.ranks[n].communicates(step)]
    if silent:
        where = "any rank" if len(silent) == len(job.ranks) else named_ranks(silent).lower()
        found.append(
            f"No communication was recognized on {where}, so the time spent waiting for peers is not known. "
            "Either none was profiled, or its kernels are unknown to Railwatch and were counted as computing."
        )
    if kernel := _unrecognized(job, step):
        found.append(kernel)
    elif silent:
        found.append(f"`railwatch job compute DIR {silent[0]}` lists the kernels.")
    if alone := set(uncompared) - set(silent):
        found.append(f"{named_ranks(alone)}: not compared, because no peer has the same steps.")
    return found


def _unrecognized(job: ProfiledJob, step: int | None) -> str:
    """Names a kernel that may communicate, if such kernels run long enough to hide a finding."""
    worst_share = stragglers.MIN_SHARE
    sentence = ""
    for number, rank in sorted(job.ranks.items()):
        by_function: Counter[str] = Counter()
        for (own_step, function), duration_ns in rank.unrecognized_ns.items():
            if step in (None, own_step):
                by_function[function] += duration_ns
        if not by_function or not (times := rank.times(step)):
            continue
        share = by_function.total() / max(1, times.span_ns)
        if share > worst_share:
            worst_share = share
            ((function, duration_ns),) = by_function.most_common(1)
            sentence = (
                f"The kernel {clean(function, 100)} runs for {duration_ns / 1e6:,.1f} ms on rank {number}. "
                "Its name suggests communication, but it is not a known kernel and was counted as computing."
            )
    return sentence
