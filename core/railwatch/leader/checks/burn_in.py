"""Leads long loads: of whole nodes for a burn-in, and of one port for a swapped cable."""

import math
import random
import time
from collections import defaultdict
from collections.abc import Sequence

from railwatch.checks import trials
from railwatch.checks.search.layout import Layout
from railwatch.checks.search.verdicts import INCONCLUSIVE, Verdict
from railwatch.checks.targets import CODE_PREFIX, Target, usual_rate
from railwatch.checks.trials import TestResult
from railwatch.errors import RailwatchError
from railwatch.leader.checks.tester import TEST_S, NotTaken, Tester
from railwatch.runtime.tasks import all_of
from railwatch.util.text import digits
from railwatch.v1 import control_pb2, fault_pb2
from railwatch.v1 import probe_pb2 as pb

LOAD = "load"
# Partners change this often, and what a crash could lose is no longer.
SLICE_S = 600.0
_FIRST_DEVICE_TASK = 1000
_MOST_PARTNERS = 2


async def burn(tester: Tester) -> None:
    slices, began_unix_s = math.ceil(tester.check.duration_s / SLICE_S), time.time()
    chance, outcome = random.Random(tester.seed), tester.outcome
    try:
        for _ in range(slices):
            ready = {each.name: each for each in tester.ready() if each.accelerators or each.ports}
            racks = (
                chance.sample(nodes, len(nodes)) for nodes in Layout(tester.topology, ready).racks.values()
            )
            pairs = [
                [ready[node] for node in nodes[at : at + 2]]
                for nodes in racks
                for at in range(0, len(nodes), 2)
            ]
            if pairs:
                tester.begin(len(pairs))
                outcome.tested.update(ready)
                await all_of(_load(tester, pair, tester.check.duration_s / slices) for pair in pairs)
    finally:
        await all_of(_add_new_faults(tester, node, began_unix_s) for node in outcome.tested)
    loaded: dict[str, set[str]] = defaultdict(set)
    for taken in outcome.tests:
        if len(taken.nodes) == 2:
            first, second = (tester.targets[node] for node in taken.nodes)
            for node in taken.nodes:
                loaded[node] |= first.ports.keys() & second.ports.keys()
    for target in tester.targets.values():
        unloaded = [port.label for lane, port in target.ports.items() if lane not in loaded[target.name]]
        if not target.accelerators and not target.ports:
            outcome.skipped.setdefault(target.name, "it has nothing to load")
        elif unloaded and target.name not in outcome.skipped:
            rails = f"its rails {', '.join(unloaded)}" if loaded[target.name] else "its rails"
            outcome.gaps[target.name][f"{rails} were not loaded, for want of a partner"] = None
    for target in (
        each for each in tester.ready() if not outcome.gaps.get(each.name) and each.name in outcome.tested
    ):
        blamed = {
            device for taken in outcome.tests for node, device, *_ in taken.troubles if node == target.name
        }
        devices = {"", *target.accelerators, *(port.label for port in target.ports.values())}
        outcome.passes[target.name] |= {(LOAD, device) for device in devices - blamed}


async def _load(tester: Tester, group: Sequence[Target], duration_s: float) -> None:
    lanes = group[0].ports.keys() & group[1].ports.keys() if len(group) > 1 else set()
    round_, taken = trials.device_round(group, duration_s, _FIRST_DEVICE_TASK), tester.taken(LOAD, group)
    for node, tasks in trials.rails_round(group, lanes, duration_s, in_turn=False).items() if lanes else ():
        round_.setdefault(node, []).extend(tasks)
    try:
        measurements, tally = await tester.perform(round_, taken, TEST_S + duration_s, settle=True)
    except NotTaken as cause:
        for target in (each for each in group if each.name != cause.node):
            tester.outcome.gaps[target.name][f"a part of its load was lost with {cause.node}"] = None
        return
    trials.read_rails(taken, tally, measurements)
    taken.troubles += trials.rising_errors(tally, measurements)
    for each in (each for each in measurements if each.probe == pb.PROBE_DEVICE):
        taken.values[f"{each.node}/{each.device}"] = each.figures.tflops
        if each.error:
            trouble = "wrong-values" if each.figures.wrong_values else "setup"
            taken.troubles.insert(0, (each.node, each.device, trouble, f"under load: {each.error}"))
    if taken.errors:
        summary = f"under load: {taken.errors[0].text}"
        tester.outcome.verdicts.append(
            Verdict(INCONCLUSIVE, " or ".join(taken.nodes), LOAD, summary, taken.nodes)
        )
    tester.keep(taken)


async def _add_new_faults(tester: Tester, node: str, since_unix_s: float) -> None:
    """Such as an Xid, which no counter shows. They have raised their own alerts."""
    try:
        described = await tester.crew.call(
            node, lambda agent: agent.Describe(control_pb2.DescribeRequest(), timeout=10)
        )
    except RailwatchError:
        return
    for fault in described.faults:
        if (
            fault.severity != fault_pb2.SEVERITY_INFO
            and fault.last_seen_unix_s >= since_unix_s
            and not fault.code.startswith(CODE_PREFIX)
        ):
            device = (
                fault.device
                if fault.device in {each.id for each in tester.targets[node].inventory.devices}
                else ""
            )
            trouble = (node, device, "own-fault", f"{fault.code}: {fault.summary}")
            tester.keep(TestResult(len(tester.outcome.rounds), LOAD, (node,), troubles=[trouble]))


async def link(tester: Tester) -> None:
    """The port is blamed only if it falls short with two partners that do well with each other."""
    (node, label), outcome = tester.check.port, tester.outcome
    if node not in tester.crew.leased:
        raise RailwatchError(f"{node}: {outcome.skipped[node]}")
    own = tester.targets[node]
    lane = next(lane for lane, port in own.ports.items() if port.label == label)
    partners = [each for each in tester.ready() if each is not own and lane in each.ports][:_MOST_PARTNERS]
    floor = tester.check.link_share * max(own.ports[lane].gbit_per_s, usual_rate(partners))
    causes: list[str] = []
    for partner in partners:
        tester.begin(1)
        try:
            (taken,) = await tester.rails([own, partner], [lane], tester.check.duration_s)
        except NotTaken:
            continue
        figure, troubles = taken.values.get(lane), {trouble[0]: trouble for trouble in taken.troubles}
        if node in troubles:
            return
        # What rises at the far end may have been damaged on either cable.
        taken.troubles.clear()
        if figure is not None and figure >= floor and not troubles:
            outcome.passes[node].add((trials.RAIL, label))
            outcome.proven = node, label
            outcome.notes.append(
                f"{node}/{label} gave {digits(figure)} Gb/s each way with {partner.name}, and no error"
            )
            return
        if figure is not None:
            slow = f"{digits(figure)} Gb/s, against {digits(floor)} for the floor"
            cause = taken.errors[0].text if taken.errors else slow
            causes.append(f"with {partner.name}: {troubles[partner.name][3] if troubles else cause}")
    if not causes:
        raise RailwatchError(
            f"{node}/{label} could not be tested" + ": it has no idle partner on that rail" * (not partners)
        )
    kind = "nic" if len(causes) >= _MOST_PARTNERS else INCONCLUSIVE
    if kind == "nic" and (doubt := await _doubt(tester, own, partners, lane, floor)):
        kind, causes = INCONCLUSIVE, [*causes, doubt]
    outcome.verdicts.append(Verdict(kind, f"{node}/{label}", trials.RAIL, "; ".join(causes), (node,), label))


async def _doubt(tester: Tester, own: Target, partners: list[Target], lane: str, floor: float) -> str:
    """Why the partners or the fabric may be the cause; empty if they are not."""
    if len(Layout(tester.topology, [each.name for each in (own, *partners)]).racks) > 1:
        return "its partners are not of its rack, so a switch may be the cause"
    tester.begin(1)
    try:
        (taken,) = await tester.rails(partners, [lane], tester.check.duration_s)
    except NotTaken:
        return "its partners could not be tested with each other"
    is_sound = taken.values.get(lane, 0) >= floor and not taken.troubles
    taken.troubles.clear()
    return "" if is_sound else "its partners fall short with each other too"
