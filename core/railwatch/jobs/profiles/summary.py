"""The summary of a profile, a rank's statistics and detail, and two profiles compared, as documents."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from msgspec.structs import asdict

from railwatch.errors import RailwatchError
from railwatch.jobs.profiles import stragglers
from railwatch.jobs.profiles.layout import Layout
from railwatch.jobs.profiles.model import Kind, Op, ProfiledJob, Rank
from railwatch.jobs.profiles.times import MEASURES, figures, us
from railwatch.util.text import quoted

Json = dict[str, Any]
MAX_PAGE_SIZE = 1000
OP_ORDERS: dict[str, Callable[[Json], Any]] = {
    "duration": lambda row: row["duration_us"],
    "start": lambda row: row["start_us"],
    "gap": lambda row: row["gap_us"],
    "name": lambda row: row["name"],
    "type": lambda row: row["type"],
}


def choose(word: str, among: Iterable[str], option: str) -> str:
    """By its start, if only one has that."""
    names, wanted = list(among), word.lower().replace("-", "_").removesuffix("_us")
    found = [name for name in names if name == wanted] or [name for name in names if name.startswith(wanted)]
    if not found or not wanted or (len(found) > 1 and wanted != "exposed"):
        raise RailwatchError(f"{option} {quoted(word)}: use one of {', '.join(names)}")
    return found[0]


def strategy(layout: Layout) -> Json:
    return asdict(layout.strategy) | {"source": layout.source}


def summary(job: ProfiledJob, layout: Layout, step: int | None, sort: str = "rank") -> Json:
    job.require_step(step)
    rows = [
        {"rank": number, "pipeline_stage": layout.stages.get(number), "host": rank.host or None}
        | {
            "device": rank.device or None,
            "steps": len(rank.steps) if step is None else int(step in rank.steps),
        }
        | figures(rank.times(step))
        for number, rank in sorted(job.ranks.items())
    ]
    if (sort := choose(sort, ("rank", *MEASURES), "--sort")) != "rank":
        rows.sort(key=lambda row: (row[f"{sort}_us"] is None, -(row[f"{sort}_us"] or 0)))  # type: ignore[operator]
    found = [
        {"kind": each.kind, "cause": each.cause or None, "ranks": each.ranks, "lost_us": us(each.lost_ns)}
        | {"share": round(each.share, 4), "summary": each.summary, "next_step": each.next_step}
        for each in stragglers.findings(job, layout, step)
    ]
    starts = [rank.start_ns for rank in job.ranks.values() if rank.start_ns is not None]
    ends = [rank.end_ns for rank in job.ranks.values() if rank.end_ns is not None]
    return {
        "rank_count": len(rows),
        "world_size": job.world,
        "missing_ranks": job.missing,
        "steps": job.steps,
        "step": step,
        "started_unix_s": min(starts) / 1e9 if starts else None,
        "duration_us": us(max(ends) - min(starts)) if starts else None,
        "on_host": any(rank.on_host for rank in job.ranks.values()),
        "strategy": strategy(layout),
        "ranks": rows,
        "slow_ranks": [{"rank": each["ranks"][0]} | each for each in found if each["kind"] == "slow-rank"],  # type: ignore[index]
        "findings": found,
        "uncompared_ranks": stragglers.uncompared(job, layout, step),
        "problems": [*job.problems, *layout.notes],
    }


def group_times(job: ProfiledJob, rank: Rank, step: int | None) -> dict[str, int]:
    """By the name of its groups, the time in their operations."""
    sums: dict[str, int] = defaultdict(int)
    for (own_step, identity), duration_ns in rank.group_ns.items():
        if step in (None, own_step):
            sums[job.groups[identity].name or "unnamed" if identity in job.groups else "unnamed"] += (
                duration_ns
            )
    return sums


def statistics(job: ProfiledJob, layout: Layout, rank: Rank, ops: list[Op], step: int | None) -> Json:
    """A core's time is the plain sum of its operations, which may overlap."""
    cores: dict[str, list[int]] = defaultdict(list)
    for op in (op for op in ops if step in (None, op.step)):
        cores[op.core].append(op.end_ns - op.start_ns)
    computing = {op.core for op in ops if op.kind is Kind.COMPUTE}
    whole_ns = max(1, sum(sum(own) for core, own in cores.items() if core in computing))
    return {
        "rank": rank.number,
        "step": step,
        **figures(rank.times(step)),
        "by_step": [{"step": number} | figures(times) for number, times in sorted(rank.steps.items())],
        "cores": [
            {"core": core, "count": len(own), "duration_us": us(sum(own))}
            | {"share": round(sum(own) / whole_ns, 4) if core in computing else None}
            for core, own in sorted(cores.items(), key=lambda item: -sum(item[1]))
        ],
        "communication_by_group_us": {name: us(ns) for name, ns in group_times(job, rank, step).items()},
        "groups": layout.strategy.groups_of(rank.number) if layout.source != "unknown" else {},
    }


def op_rows(ops: list[Op], communication: bool, step: int | None, core: str | None, sort: str) -> list[Json]:
    """Times count from the rank's first operation. A gap is how long the device had been idle."""
    rows, reached_ns = [], ops[0].start_ns if ops else 0
    for op in ops:
        is_wanted = (op.kind >= Kind.COLLECTIVE) == communication and step in (None, op.step)
        if is_wanted and (core is None or core.casefold() == op.core.casefold()):
            rows.append(
                {"name": op.name, "type": op.type, "core": op.core, "step": op.step}
                | {"start_us": us(op.start_ns - ops[0].start_ns), "duration_us": us(op.end_ns - op.start_ns)}
                | {"gap_us": us(max(0, op.start_ns - reached_ns)), "more": op.more or {}}
            )
        reached_ns = max(reached_ns, op.end_ns)
    sort = choose(sort, OP_ORDERS, "--sort")
    return sorted(rows, key=OP_ORDERS[sort], reverse=sort in ("duration", "gap"))


def page(rows: list[Json], number: int, size: int) -> Json:
    if number < 1 or not 0 < size <= MAX_PAGE_SIZE:
        raise RailwatchError(f"pages count from 1, and hold up to {MAX_PAGE_SIZE:,}")
    pages = max(1, -(-len(rows) // size))
    return {
        "total": len(rows),
        "page": number,
        "pages": pages,
        "ops": rows[(number - 1) * size : number * size],
    }
