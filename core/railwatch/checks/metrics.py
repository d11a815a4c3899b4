"""Chooses the metrics of a check, with their minimums and baselines, for one kind of hardware."""

import statistics
from collections.abc import Sequence
from dataclasses import replace

from railwatch.checks import collective, collective_trials, kinds
from railwatch.checks.baseline import Baseline, BaselineKey
from railwatch.checks.plan import Check, Method
from railwatch.checks.search.metric import Metric
from railwatch.checks.targets import Target
from railwatch.v1 import probe_pb2 as pb


def least_collective_loss(backend: int) -> float:
    """Our choice. On Gloo the hosts' CPUs do the work and are shared, so results vary far more."""
    return 0.5 if backend == pb.BACKEND_GLOO else Metric.least_loss


def metrics_for(check: Check, targets: Sequence[Target], baseline: Baseline) -> list[Metric]:
    like = targets[0]
    is_survey = check.method is Method.SURVEY
    has_pairs = is_survey or check.method is Method.PAIRS
    has_own_collective = is_survey or check.method is Method.SINGLE_NODE
    is_alone = is_survey and len(targets) == 1

    def of_devices(name: str, arity: int, kind: str, lanes: Sequence[str], *, is_routine: bool) -> Metric:
        known = baseline.get(BaselineKey(name, like.hardware, arity))
        baselines = {False: known} if known else {}
        return Metric(
            name,
            kinds.unit_of(name),
            arity,
            kind,
            lanes,
            models=like.accelerator_models,
            baselines=baselines,
            on_demand=not is_routine,
        )

    metrics = []
    if like.accelerators:
        is_routine = is_survey or check.method is Method.DIAGNOSTIC
        matmul = of_devices(kinds.MATMUL, 1, "gpu", like.accelerators, is_routine=is_routine)
        metrics.append(replace(matmul, minimums=dict.fromkeys(like.accelerators, check.least_tflops)))
        metrics.append(of_devices(kinds.MEMORY, 1, "gpu", like.accelerators, is_routine=is_routine))
    backend = collective_trials.backend_of(check, targets)
    count = len(like.accelerators)
    if has_own_collective and count > 2 and count % 2 == 0 and backend != pb.BACKEND_GLOO:
        # Without peers, a node's whole collective has nothing to be compared with, and so calls for no test.
        pairs = of_devices(kinds.GPU_PAIRS, 1, "gpu", like.accelerators, is_routine=is_alone)
        metrics.append(replace(pairs, once=True, optional=True, by_collectives=True))
    if has_pairs and like.ports:
        capacities = {lane: port.capacity_gbit_per_s for lane, port in like.ports.items()}
        minimums = {lane: check.link_share * capacity for lane, capacity in capacities.items()}
        loopback = of_devices(kinds.LOOPBACK, 1, "nic", list(like.ports), is_routine=is_survey)
        metrics.append(replace(loopback, capacities=capacities, once=True, optional=True))
        # Rails that have a minimum are always measured: only that shows when every pair is slow.
        rail = of_devices(
            kinds.RAIL, 2, "nic", list(like.ports), is_routine=is_survey or check.link_share > 0
        )
        metrics.append(replace(rail, capacities=capacities, minimums=minimums))
    # A node with no accelerator, no rail and no partner still has its CPUs and its memory.
    has_nothing_else = is_alone and not metrics and not like.in_mig_mode
    if has_own_collective and (count > 1 or has_nothing_else):
        metrics.append(_of_collective(kinds.NODE_COLLECTIVE, 1, check, targets, baseline))
    if has_pairs and (like.accelerators or not like.in_mig_mode):
        metrics.append(_of_collective(kinds.PAIR_COLLECTIVE, 2, check, targets, baseline))
        domains = {target.name: target.nvlink_domain for target in targets}
        if any(domains.values()):
            nvlink = _of_collective(kinds.NVLINK_COLLECTIVE, 2, check, targets, baseline)
            metrics.append(replace(nvlink, optional=True, domains=domains, minimums={}))
    return metrics


def _of_collective(
    name: str, arity: int, check: Check, targets: Sequence[Target], baseline: Baseline
) -> Metric:
    backend = collective_trials.backend_of(check, targets)
    task = collective_trials.collective_task(check, check.collectives[0], backend)
    test = collective_trials.collective_name(check, task, name, targets[0])
    baselines = {}
    for between_racks in (False, True):
        keys = [
            BaselineKey(test, targets[0].hardware, arity, size, between_racks)
            for size in collective.sizes(task)
        ]
        if all(baseline.get(key) for key in keys):
            baselines[between_racks] = statistics.fmean(baseline[key] for key in keys)
    return Metric(
        name,
        kinds.unit_of(name),
        arity,
        least_loss=least_collective_loss(backend),
        minimums={"": check.least_busbw_gbyte_per_s},
        baselines=baselines,
    )
