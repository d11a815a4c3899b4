"""The benchmark's results as Markdown, and the targets that they must meet."""

from collections.abc import Iterable, Mapping, Sequence

from bench.simulator import faults
from bench.simulator.score import QUIET_ROUNDS, Naming, Score
from bench.simulator.two_pass import MARGINS

_LEAST_SHARE = 0.98
_LEAST_INTERMITTENT_SHARE = 0.8
_LEAST_CABLE_SHARE = 0.95
_MOST_ROUNDS = 12


def missed_targets(score: Score) -> list[str]:
    shares = (
        ("parts named are faulty", score.rightly_named, score.named, _LEAST_SHARE),
        ("steady faults are named", score.steady_named.total(), score.steady.total(), _LEAST_SHARE),
        ("isolable faults drain", score.isolable_drained.total(), score.isolable.total(), _LEAST_SHARE),
        (
            "intermittent faults are named",
            score.intermittent_named.total(),
            score.intermittent.total(),
            _LEAST_INTERMITTENT_SHARE,
        ),
        ("bad uplinks are named exactly", score.uplinks_named_exactly, score.uplinks, _LEAST_CABLE_SHARE),
    )
    missed = [
        f"{_share(part, whole)} {what}, and the target is {least:.0%}"
        for what, part, whole, least in shares
        if part < least * whole
    ]
    if score.healthy_drained:
        missed.insert(0, f"healthy nodes drained: {score.healthy_drained:,}")
    if score.quiet_fleets_over_limit:
        over = _share(score.quiet_fleets_over_limit, score.quiet_fleets)
        missed.append(f"{over} healthy, quiet fleets took over {QUIET_ROUNDS} rounds")
    if score.most_rounds > _MOST_ROUNDS:
        missed.append(f"a fleet took {score.most_rounds} rounds, and the limit is {_MOST_ROUNDS}")
    return missed


def by_scenario(scores: Mapping[str, Score]) -> str:
    rows = [
        {
            "Scenario": name,
            "Nodes tested": f"{score.tested:,}",
            "Healthy drained": f"{score.healthy_drained:,}",
            "Named parts that are faulty": _share(score.rightly_named, score.named),
            "Only the right node": f"{score.verdicts[Naming.RIGHT_NODE]:,}",
            "True warnings": f"{score.verdicts[Naming.TRUE_WARNING]:,}",
            "Fleet findings": f"{score.verdicts[Naming.FINDING]:,}",
            "Steady faults named": _share(score.steady_named.total(), score.steady.total()),
            "Isolable faults drained": _share(score.isolable_drained.total(), score.isolable.total()),
            "Fabric faults named": _share(score.fabric_named.total(), score.fabric.total()),
            "Exact cable named": _share(score.uplinks_named_exactly, score.uplinks),
            "Intermittent named": _share(score.intermittent_named.total(), score.intermittent.total()),
            "Broken but passed": f"{score.broken_passed:,}",
            "Healthy not passed": f"{score.healthy_not_passed:,}",
            "Most rounds": str(score.most_rounds),
            f"Quiet fleets over {QUIET_ROUNDS} rounds": _share(
                score.quiet_fleets_over_limit, score.quiet_fleets
            ),
            "Longest run (min)": f"{score.most_duration_s / 60:.1f}",
        }
        for name, score in scores.items()
    ]
    return _table(rows)


def by_fault(score: Score) -> str:
    named = score.steady_named + score.fabric_named
    steady = score.steady + score.fabric
    rows = [
        {
            "Fault of 20% or more": str(kind),
            "Named": _share(named[kind], steady[kind]),
            "Named exactly": _share(score.steady_named_exactly[kind], score.steady[kind]),
            "Isolable and drained": _share(score.isolable_drained[kind], score.isolable[kind]),
            "Intermittent named": _share(score.intermittent_named[kind], score.intermittent[kind]),
        }
        for kind in faults.Kind
    ]
    return _table(rows)


def of_scanner(scores: Mapping[str, Score]) -> str:
    rows = []
    for name, score in scores.items():
        steady = sum(score.steady[kind] for kind in faults.OF_NETWORK)
        row = {
            "Scenario": name,
            "Railwatch: network faults named": _share(
                sum(score.steady_named[kind] for kind in faults.OF_NETWORK), steady
            ),
        }
        for key in (f"{margin:.0%}" for margin in MARGINS):
            named = score.scanner_named[key]
            healthy = score.scanner_healthy_named[key]
            row[f"Two-pass at {key}: healthy nodes failed"] = f"{healthy:,}"
            row[f"At {key}: failed nodes that are faulty"] = _share(named - healthy, named)
            row[f"At {key}: network faults named"] = _share(score.scanner_found[key], score.scanner_wanted)
        rows.append(row)
    return _table(rows)


def _share(part: int, whole: int) -> str:
    """Rounded down, so that a share just under its target does not read as on it."""
    return f"{part * 1000 // whole / 10:g}% of {whole:,}" if whole else "-"


def _table(rows: Sequence[Mapping[str, str]]) -> str:
    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |"

    return "\n".join([line(rows[0]), line("---" for _ in rows[0]), *(line(row.values()) for row in rows)])
