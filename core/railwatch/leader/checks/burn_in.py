"""Runs a burn-in's load: every accelerator and rail at once, in slices, with a new partner for each slice."""

import math
import random
import time
from collections import defaultdict
from collections.abc import Sequence

from railwatch.checks import error_rates, kinds, rail_trials, trials
from railwatch.checks.outcome import PassedTest
from railwatch.checks.search.layout import Layout
from railwatch.checks.search.verdicts import INCONCLUSIVE, Defect, Verdict
from railwatch.checks.targets import CODE_PREFIX, Target
from railwatch.checks.trials import FoundDefect, TestResult
from railwatch.errors import RailwatchError
from railwatch.leader.checks.tester import START_UP_S, NotTested, Tester
from railwatch.runtime.tasks import all_of
from railwatch.v1 import control_pb2, fault_pb2
from railwatch.v1 import probe_pb2 as pb

# The longest slice. Our choice: an interrupted run loses the results of at most one.
_SLICE_S = 600.0
# Above the ids of the rails' tasks in the same round.
_FIRST_DEVICE_TASK = 1000


def count_of_slices(duration_s: float) -> int:
    return math.ceil(duration_s / _SLICE_S)


async def run(tester: Tester) -> None:
    slices = count_of_slices(tester.check.duration_s)
    began_unix_s = time.time()
    rng = random.Random(tester.seed)
    try:
        for _ in range(slices):
            if groups := _pairs_within_racks(tester, rng):
                tester.begin_round(len(groups))
                tester.outcome.tested.update(target.name for group in groups for target in group)
                await all_of(_load(tester, group, tester.check.duration_s / slices) for group in groups)
    finally:
        await all_of(_add_new_faults(tester, node, began_unix_s) for node in tester.outcome.tested)
    _add_gaps(tester)
    _add_passes(tester)


def _pairs_within_racks(tester: Tester, rng: random.Random) -> list[list[Target]]:
    """In a rack with an odd number of nodes, one is alone."""
    names = [each.name for each in tester.leased() if each.accelerators or each.ports]
    groups = []
    for rack in Layout(tester.topology, names).racks.values():
        shuffled = [tester.targets[node] for node in rng.sample(rack, len(rack))]
        groups += [shuffled[at : at + 2] for at in range(0, len(shuffled), 2)]
    return groups


async def _load(tester: Tester, group: Sequence[Target], duration_s: float) -> None:
    result = tester.new_result(kinds.LOAD, group, in_baselines=False)
    round_ = trials.device_round(group, duration_s, _FIRST_DEVICE_TASK)
    lanes = group[0].ports.keys() & group[1].ports.keys() if len(group) > 1 else set()
    if lanes:
        for node, tasks in rail_trials.rails_round(tester.check, group, lanes, duration_s).items():
            round_.setdefault(node, []).extend(tasks)
    try:
        measurements, tally = await tester.perform(round_, result, START_UP_S + duration_s, settle=True)
    except NotTested as cause:
        for node in set(result.nodes) - {cause.node}:
            tester.outcome.add_gap(
                node, f"part of the load did not run, because the partner {cause.node} dropped out"
            )
        return
    rail_trials.read_rails(result, tally, measurements)
    result.defects += error_rates.rising_errors(tally, measurements)
    for each in measurements:
        if each.probe != pb.PROBE_DEVICE:
            continue
        result.values[f"{each.node}/{each.device}"] = each.figures.tflops
        if each.error:
            # A device's first defect becomes its verdict, and this says more than its counters do.
            result.defects.insert(0, trials.device_defect(each))
    if result.errors:
        summary = f"The load test failed: {result.errors[0].text}"
        tester.outcome.verdicts.append(
            Verdict(INCONCLUSIVE, " or ".join(result.nodes), kinds.LOAD, summary, result.nodes)
        )
    tester.keep(result)


async def _add_new_faults(tester: Tester, node: str, since_unix_s: float) -> None:
    """Faults that the agent raised during the load, such as for an Xid, which no counter shows."""
    request = control_pb2.DescribeRequest()
    try:
        described = await tester.participants.call(node, lambda agent: agent.Describe(request, timeout=10))
    except RailwatchError:
        return
    devices = {each.id for each in tester.targets[node].inventory.devices}
    for fault in described.faults:
        is_new = fault.last_seen_unix_s >= since_unix_s
        if is_new and fault.severity != fault_pb2.SEVERITY_INFO and not fault.code.startswith(CODE_PREFIX):
            device = fault.device if fault.device in devices else ""
            found = FoundDefect(node, device, Defect.OWN_FAULT, f"{fault.code}: {fault.summary}")
            tester.keep(TestResult(len(tester.outcome.rounds), kinds.LOAD, (node,), defects=[found]))


def _add_gaps(tester: Tester) -> None:
    outcome = tester.outcome
    loaded_lanes: dict[str, set[str]] = defaultdict(set)
    for result in outcome.tests:
        if len(result.nodes) == 2:
            first, second = (tester.targets[node] for node in result.nodes)
            for node in result.nodes:
                loaded_lanes[node] |= first.ports.keys() & second.ports.keys()
    for node, target in tester.targets.items():
        unloaded = [port.label for lane, port in target.ports.items() if lane not in loaded_lanes[node]]
        if not target.accelerators and not target.ports:
            outcome.skipped.setdefault(node, "the node has no accelerator and no rail to load")
        elif unloaded and node not in outcome.skipped:
            rails = f"the rails {', '.join(unloaded)}" if loaded_lanes[node] else "the rails"
            outcome.add_gap(node, f"{rails} were not loaded: there was no partner node")


def _add_passes(tester: Tester) -> None:
    outcome = tester.outcome
    blamed = {(found.node, found.device) for result in outcome.tests for found in result.defects}
    for target in tester.leased():
        if target.name in outcome.tested and target.name not in outcome.gaps:
            parts = ["", *target.accelerators, *(port.label for port in target.ports.values())]
            outcome.passes[target.name] |= {
                PassedTest(kinds.LOAD, part) for part in parts if (target.name, part) not in blamed
            }
