"""Chooses the metrics of a check, with their minimums and baselines, for one kind of hardware."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

from railwatch.checks import collective, collective_trials, kinds
from railwatch.checks.baseline import Baseline, BaselineKey
from railwatch.checks.plan import Check, Method
from railwatch.checks.search.metric import Metric
from railwatch.checks.targets import Target, most_common_rate
from railwatch.v1 import probe_pb2 as pb


class Tolerance(NamedTuple):
    """As in `Metric`."""

    least_loss: float
    least_noise: float


def collective_tolerance(backend: int) -> Tolerance:
    """Our choice. On Gloo the hosts' CPUs do the work and are shared, so results vary far more."""
    return Tolerance(0.5, 0.15) if backend == pb.BACKEND_GLOO else Tolerance(0.1, 0.02)


def metrics_for(check: Check, targets: Sequence[Target], baseline: Baseline) -> list[Metric]:
    most_accelerators = max(len(target.accelerators) for target in targets)
    has_pairs = check.method in (Method.SURVEY, Method.PAIRS)
    hardware = targets[0].hardware

    def of_devices(name: str, arity: int, minimum: float) -> Metric:
        known = baseline.get(BaselineKey(name, hardware, arity))
        # Rails that have a minimum are always measured: only that shows when every pair is slow.
        is_routine = check.method in (Method.SURVEY, Method.DIAGNOSTIC) or (arity == 2 and minimum)
        return Metric(
            name,
            kinds.unit_of(name),
            arity,
            device_kind="gpu" if arity == 1 else "nic",
            minimum=minimum,
            baselines={False: known} if known else {},
            on_demand=not is_routine,
        )

    metrics = []
    if most_accelerators:
        metrics.append(of_devices(kinds.MATMUL, 1, check.least_tflops))
        metrics.append(of_devices(kinds.MEMORY, 1, 0))
    if has_pairs and any(target.ports for target in targets):
        metrics.append(of_devices(kinds.RAIL, 2, check.link_share * most_common_rate(targets)))
    if check.method in (Method.SURVEY, Method.SINGLE_NODE) and most_accelerators > 1:
        metrics.append(_of_collective(kinds.NODE_COLLECTIVE, 1, check, targets, baseline))
    if has_pairs:
        metrics.append(_of_collective(kinds.PAIR_COLLECTIVE, 2, check, targets, baseline))
    return metrics


def _of_collective(
    name: str, arity: int, check: Check, targets: Sequence[Target], baseline: Baseline
) -> Metric:
    task = collective_trials.collective_task(
        check, check.collectives[0], collective_trials.backend_of(check, targets)
    )
    test = collective_trials.collective_name(check, task, name, targets[0])
    baselines = {}
    for between_racks in (False, True):
        keys = [
            BaselineKey(test, targets[0].hardware, arity, size, between_racks)
            for size in collective.sizes(task)
        ]
        if all(baseline.get(key) for key in keys):
            baselines[between_racks] = statistics.fmean(baseline[key] for key in keys)
    tolerance = collective_tolerance(task.backend)
    return Metric(
        name,
        kinds.unit_of(name),
        arity,
        least_loss=tolerance.least_loss,
        least_noise=tolerance.least_noise,
        minimum=check.least_busbw_gbyte_per_s,
        baselines=baselines,
        by_distance=True,
    )
