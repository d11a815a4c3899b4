"""The gauges of each check, for one kind of hardware."""

import statistics
from collections.abc import Sequence

from railwatch.checks import collective, trials
from railwatch.checks.baseline import Baseline, Key
from railwatch.checks.plan import Check, Method
from railwatch.checks.search.metric import Metric
from railwatch.checks.targets import Target, usual_rate
from railwatch.v1 import probe_pb2 as pb

# On Gloo the hosts' CPUs do the work, and share it with whatever else runs.
_ON_CPU = {"least_cost": 0.5, "least_noise": 0.15}
_ARITIES = {trials.NODE_COLLECTIVE: 1, trials.PAIR_COLLECTIVE: 2}


def tolerances(backend: int) -> dict[str, float]:
    return _ON_CPU if backend == pb.BACKEND_GLOO else {"least_cost": 0.1, "least_noise": 0.02}


def key_of(
    check: Check, gauge: str, targets: Sequence[Target], message_bytes: int = 0, far: bool = False
) -> Key:
    if gauge not in _ARITIES:
        return Key(gauge, targets[0].hardware, 1 + (gauge == trials.RAIL))
    asked = trials.asked_of(check, check.collectives[0], trials.backend_of(check, targets))
    return Key(trials.collective_name(check, asked), targets[0].hardware, _ARITIES[gauge], message_bytes, far)


def gauges_for(check: Check, targets: Sequence[Target], baseline: Baseline) -> list[Metric]:
    backend = trials.backend_of(check, targets)
    sizes = collective.sizes(trials.asked_of(check, check.collectives[0], backend))

    def fine(name: str, unit: str, arity: int, floor: float) -> Metric:
        known = baseline.get(key_of(check, name, targets))
        # Only a floor shows that every pair is slow.
        on_demand = check.method not in (Method.SURVEY, Method.DIAGNOSTIC) and not (arity == 2 and floor)
        part = "gpu" if arity == 1 else "nic"
        return Metric(
            name,
            unit,
            arity,
            part,
            floor=floor,
            baselines={False: known} if known else {},
            on_demand=on_demand,
        )

    def coarse(name: str) -> Metric:
        known = {
            far: [baseline.get(key_of(check, name, targets, size, far), 0.0) for size in sizes]
            for far in (False, True)
        }
        return Metric(
            name,
            "GB/s",
            _ARITIES[name],
            floor=check.least_busbw_gbyte_per_s,
            baselines={far: statistics.fmean(own) for far, own in known.items() if all(own)},
            by_distance=True,
            **tolerances(backend),  # type: ignore[arg-type]
        )

    most = max(len(target.accelerators) for target in targets)
    pairs = check.method in (Method.SURVEY, Method.PAIRS)
    gauges = [fine(trials.MATMUL, "TFLOPS", 1, check.least_tflops), fine(trials.MEMORY, "GB/s", 1, 0)] * bool(
        most
    )
    if pairs and any(target.ports for target in targets):
        gauges.append(fine(trials.RAIL, "Gb/s", 2, check.link_share * usual_rate(targets)))
    if check.method in (Method.SURVEY, Method.SINGLE_NODE) and most > 1:
        gauges.append(coarse(trials.NODE_COLLECTIVE))
    return gauges + [coarse(trials.PAIR_COLLECTIVE)] * pairs
