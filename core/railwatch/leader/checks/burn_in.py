"""Runs a burn-in's load: every accelerator and rail at once, in slices, with a new partner for each slice."""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Sequence

from railwatch.checks import error_rates, kinds, rail_trials, trials
from railwatch.checks.outcome import PassedTest
from railwatch.checks.search.layout import Layout
from railwatch.checks.targets import CODE_PREFIX, Target
from railwatch.checks.trials import FoundDefect, TestResult
from railwatch.checks.verdict import INCONCLUSIVE, Defect, Verdict, one_of
from railwatch.errors import RailwatchError
from railwatch.leader.checks import ports
from railwatch.leader.checks.tester import START_UP_S, NotTested, Tester
from railwatch.runtime.tasks import all_of
from railwatch.util import hostlist
from railwatch.util.names import natural
from railwatch.v1 import control_pb2, fault_pb2
from railwatch.v1 import probe_pb2 as pb

# The longest slice. Our choice: an interrupted run loses the results of at most one.
_SLICE_S = 600.0
# Above the ids of the rails' tasks in the same round.
_FIRST_DEVICE_TASK = 1000
# Congestion, a switch or the partner's cable can raise these, and a full load is likely to.
_FAULTS_OF_THE_PATH = (
    "port-timeouts",
    "port-discards",
    "port-receive-errors",
    "npu-port-errors",
    "npu-port-unreachable",
)
_LOG_LOST = "kernel-log-lost"
# By id. None if the agent did not answer.
_Faults = dict[str, fault_pb2.Fault] | None


def count_of_slices(tester: Tester, targets: Sequence[Target]) -> int:
    """At least two if a rack has a node left over, so that this node gets a partner too."""
    has_leftover = any(len(rack) > 1 and len(rack) % 2 for rack in _racks(tester, targets))
    return max(math.ceil(tester.check.duration_s / _SLICE_S), 2 if has_leftover else 1)


def _racks(tester: Tester, targets: Sequence[Target]) -> list[Sequence[str]]:
    names = [each.name for each in targets if each.accelerators or each.ports]
    return list(Layout(tester.topology, names).racks.values())


async def run(tester: Tester) -> None:
    slices = count_of_slices(tester, tester.leased())
    names = [target.name for target in tester.leased()]
    faults_before = dict(zip(names, await all_of(_faults_of(tester, node) for node in names), strict=True))
    slice_s = tester.check.duration_s / slices
    rng = random.Random(tester.seed)
    slices_alone: Counter[str] = Counter()
    try:
        for _ in range(slices):
            if groups := _pairs_within_racks(tester, tester.leased(), rng, slices_alone):
                slices_alone.update(group[0].name for group in groups if len(group) == 1)
                tester.begin_round(len(groups))
                tester.outcome.tested.update(target.name for group in groups for target in group)
                before = len(tester.outcome.tests)
                await all_of(tester.counted(_load(tester, group, slice_s)) for group in groups)
                results = tester.outcome.tests[before:]
                loaded = {each.nodes: _lanes_of([tester.targets[n] for n in each.nodes]) for each in results}
                await ports.add_switch_errors(tester, loaded, results)
    finally:
        # First, since an interrupted run must not drain for what a rack shares.
        _excuse_shared_errors(tester)
        await all_of(_add_new_faults(tester, node, faults_before[node]) for node in tester.outcome.tested)
        _add_suspects(tester)
    _add_gaps(tester)
    _add_passes(tester)


def first_groups(tester: Tester, targets: Sequence[Target]) -> list[list[Target]]:
    return _pairs_within_racks(tester, targets, random.Random(tester.seed), Counter())


def _pairs_within_racks(
    tester: Tester, targets: Sequence[Target], rng: random.Random, slices_alone: Counter[str]
) -> list[list[Target]]:
    """In a rack with an odd number of nodes, they take turns to be alone."""
    groups = []
    for rack in _racks(tester, targets):
        shuffled = [tester.targets[node] for node in rng.sample(rack, len(rack))]
        if len(rack) % 2:
            alone = min(shuffled, key=lambda each: slices_alone[each.name])
            shuffled.remove(alone)
            shuffled.append(alone)
        groups += [shuffled[at : at + 2] for at in range(0, len(shuffled), 2)]
    return groups


def _lanes_of(group: Sequence[Target]) -> set[str]:
    return group[0].ports.keys() & group[1].ports.keys() if len(group) > 1 else set()


async def _load(tester: Tester, group: Sequence[Target], duration_s: float) -> None:
    result = tester.new_result(kinds.LOAD, group, in_baselines=False)
    round_ = trials.device_round(group, duration_s, _FIRST_DEVICE_TASK)
    lanes = _lanes_of(group)
    if lanes:
        for node, tasks in rail_trials.rails_round(tester.check, group, lanes, duration_s).items():
            round_.setdefault(node, []).extend(tasks)
    try:
        measurements, tally = await tester.perform(round_, result, START_UP_S + duration_s, settle=True)
    except NotTested as cause:
        for node in set(result.nodes) - {cause.node}:
            tester.outcome.add_gap(node, _cut_short_by(cause.node))
        return
    rail_trials.read_rails(result, tally, measurements)
    result.defects += error_rates.rising_errors(tally, measurements)
    result.path_errors += error_rates.path_errors(tally)
    _read_devices(result, [each for each in measurements if each.probe == pb.PROBE_DEVICE])
    # Any failure ends the load on both nodes.
    failed = result.worker_errors.keys() or {each.node for each in measurements if each.error}
    for target in group:
        node = target.name
        is_whole = all(f"{node}/{label}" in result.values for label in target.accelerators)
        if node in result.worker_errors:
            tester.outcome.add_gap(node, f"part of the load did not run: {result.worker_errors[node]}")
        elif result.worker_errors or (failed and node not in failed and not is_whole):
            tester.outcome.add_gap(node, _cut_short_by(min(failed)))
    tester.keep(result)


def _cut_short_by(partner: str) -> str:
    return f"part of the load did not run, because the partner {partner} dropped out"


def _read_devices(result: TestResult, measurements: Sequence[pb.Measurement]) -> None:
    for each in measurements:
        if each.error_source == pb.ERROR_SOURCE_WORKER:
            result.worker_errors.setdefault(each.node, f"{each.device}: {each.error}")
            continue
        result.values[f"{each.node}/{each.device}"] = each.figures.tflops
        if each.error:
            # A device's first defect becomes its verdict, and this says more than its counters do.
            result.defects.insert(0, trials.device_defect(each))


def _excuse_shared_errors(tester: Tester) -> None:
    """Errors on the same rail or accelerator of most of a rack's nodes point to a switch, or to firmware."""
    outcome = tester.outcome
    layout = Layout(tester.topology, outcome.tested)
    alike: dict[tuple[str, str], list[FoundDefect]] = defaultdict(list)
    for found in (each for result in outcome.tests for each in result.defects):
        if found.defect is Defect.ERROR_COUNTERS:
            lanes = {port.label: lane for lane, port in tester.targets[found.node].ports.items()}
            alike[layout.above[found.node][0], lanes.get(found.device, found.device)].append(found)
    for (rack, lane), shared in alike.items():
        nodes = tuple(sorted({found.node for found in shared}, key=natural))
        if len(nodes) < 2 or 2 * len(nodes) <= len(layout.racks[rack]):
            continue
        summary = f"Most nodes of the rack had errors on {lane}, so they may share a cause. {shared[0].text}"
        identity = f"{hostlist.compress(nodes)}/{lane}"
        outcome.verdicts.append(Verdict(INCONCLUSIVE, identity, kinds.LOAD, summary, nodes))
        excused = set(shared)
        for result in outcome.tests:
            result.defects = [found for found in result.defects if found not in excused]


def _add_suspects(tester: Tester) -> None:
    """For the failures and the errors that either end of a pair, or a switch, can cause."""
    outcome = tester.outcome
    bad_ports = {
        found.node
        for result in outcome.tests
        for found in result.defects
        if tester.targets[found.node].verdict_kind(found.device) == "nic"
    }
    suspects = {}
    for result in outcome.tests:
        failed = bool(result.errors) and not result.worker_errors
        if explains := bad_ports.intersection(result.nodes):
            if failed:
                for node in set(result.nodes) - explains:
                    outcome.add_gap(node, _cut_short_by(min(explains)))
            continue
        if failed:
            summary = f"The load test failed: {result.errors[0].text}"
            verdict = one_of(result.nodes, kinds.LOAD, summary, result.nodes)
            suspects[verdict.id] = verdict
        for each in result.path_errors:
            identity = f"{each.node}/{each.port}"
            advice = f"A switch or the partner may be the cause: run `railwatch check link {identity}`"
            summary = f"{each.text}. {advice}"
            suspects[identity] = Verdict(INCONCLUSIVE, identity, kinds.LOAD, summary, (each.node,), each.port)
    outcome.verdicts += suspects.values()


async def _faults_of(tester: Tester, node: str) -> _Faults:
    request = control_pb2.DescribeRequest()
    try:
        described = await tester.participants.call(node, lambda agent: agent.Describe(request, timeout=10))
    except RailwatchError:
        return None
    return {fault.id: fault for fault in described.faults}


async def _add_new_faults(tester: Tester, node: str, before: _Faults) -> None:
    """Faults that the agent raised during the load, such as for an Xid, which no counter shows."""
    outcome = tester.outcome
    after = await _faults_of(tester, node)
    if before is None or after is None:
        outcome.add_gap(node, "the agent did not say which faults it raised during the load")
        return
    devices = {each.id for each in tester.targets[node].inventory.devices}
    for fault in after.values():
        is_notable = fault.severity != fault_pb2.SEVERITY_INFO and not fault.code.startswith(CODE_PREFIX)
        if not is_notable or not _is_new(fault, before.get(fault.id)):
            continue
        device = fault.device if fault.device in devices else ""
        text = f"{fault.code}: {fault.summary}"
        if fault.code in _FAULTS_OF_THE_PATH:
            outcome.notes.append(f"{node}/{device}: {text}. The cause may be anywhere on the path")
        elif fault.code == _LOG_LOST:
            outcome.add_gap(node, text)
        else:
            found = FoundDefect(node, device, Defect.OWN_FAULT, text)
            tester.keep(TestResult(len(outcome.rounds), kinds.LOAD, (node,), defects=[found]))


def _is_new(fault: fault_pb2.Fault, before: fault_pb2.Fault | None) -> bool:
    """A state that lasts is seen again in every sample, so its time says nothing. Nor need clocks agree."""
    if before is None or fault.first_seen_unix_s != before.first_seen_unix_s:
        return True
    became_critical = fault.severity == fault_pb2.SEVERITY_CRITICAL != before.severity
    return became_critical or fault.count > before.count


def _add_gaps(tester: Tester) -> None:
    outcome = tester.outcome
    loaded_lanes: dict[str, set[str]] = defaultdict(set)
    for result in outcome.tests:
        if len(result.nodes) == 2:
            first, second = (tester.targets[node] for node in result.nodes)
            for node in result.nodes:
                loaded_lanes[node] |= first.ports.keys() & second.ports.keys()
    for node, target in tester.targets.items():
        for lane in sorted(loaded_lanes[node]):
            if gap := tester.switch_counters.why_unverified(target, lane):
                outcome.add_gap(node, gap)
        unloaded = [port.label for lane, port in target.ports.items() if lane not in loaded_lanes[node]]
        if not target.accelerators and not target.ports:
            outcome.skipped.setdefault(node, "the node has no accelerator and no rail to load")
        elif unloaded and node not in outcome.skipped:
            rails = f"the rails {', '.join(unloaded)}" if loaded_lanes[node] else "the rails"
            outcome.add_gap(
                node, f"{rails} were not loaded: there was no partner node. Include another node of its rack"
            )


def _add_passes(tester: Tester) -> None:
    outcome = tester.outcome
    blamed = {(found.node, found.device) for result in outcome.tests for found in result.defects}
    suspects = {node for verdict in outcome.verdicts for node in verdict.nodes}
    for target in tester.leased():
        if target.name in outcome.tested and target.name not in outcome.gaps and target.name not in suspects:
            parts = ["", *target.accelerators, *(port.label for port in target.ports.values())]
            outcome.passes[target.name] |= {
                PassedTest(kinds.LOAD, part) for part in parts if (target.name, part) not in blamed
            }
