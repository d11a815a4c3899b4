"""What a run of checks would do on a sound fleet, and about how long it would take."""

import math
from collections.abc import Sequence

import msgspec

from railwatch.checks import collective, trials
from railwatch.checks.outcome import Outcome
from railwatch.checks.plan import Check, Method
from railwatch.checks.search.planner import MOST_ROUNDS, Test
from railwatch.checks.targets import Target, by_hardware
from railwatch.leader.checks import burn_in, dcgm, kubernetes
from railwatch.leader.checks import groups as check_groups
from railwatch.leader.checks import search as check_search
from railwatch.leader.checks.run import CheckRun
from railwatch.util import hostlist

# Guesses, most of them the time to start torch and to form a group.
_GUESSES_S = {
    trials.MATMUL: 15.0,
    trials.RAIL: 5.0,
    trials.NODE_COLLECTIVE: 20.0,
    trials.PAIR_COLLECTIVE: 25.0,
}
_GROUP_S, _TRAINING_S = 60.0, 600.0


class Step(msgspec.Struct):
    check: str
    what: str
    groups: Sequence[tuple[str, ...]]
    seconds: float


class Estimate(msgspec.Struct, kw_only=True):
    """What `check run --dry-run --json` prints."""

    dry_run: bool = True
    simulated: bool
    seed: int
    rounds: int
    steps: list[Step]
    estimate_s: float
    # The rounds that suspects could add, and their time.
    more_rounds: int
    more_s: float
    busy: list[str]
    unreachable: list[str]


def forecast(run: CheckRun) -> Estimate:
    in_use = run.busy | run.in_maintenance
    idle = [target for name, target in run.targets.items() if name not in in_use]
    steps, more_rounds, more_s = list[Step](), 0, 0.0
    for index, check in enumerate(run.plan.checks):
        own = _steps(run, index, check, idle)
        scale = min(1.0, check.timeout_s / sum(s.seconds for s in own)) if check.timeout_s and own else 1.0
        steps += (msgspec.structs.replace(step, seconds=step.seconds * scale) for step in own)
        if own and check.retries and check.method not in (Method.KUBERNETES, Method.BURN):
            rounds = (
                1
                if check.method is Method.LINK
                else MOST_ROUNDS
                if check.method is Method.GROUPS
                else max(0, MOST_ROUNDS - len(own))
            )
            each_s = own[0].seconds if check.method is Method.LINK else max(_GUESSES_S.values())
            more_rounds, more_s = more_rounds + rounds, more_s + rounds * each_s
    return Estimate(
        simulated=run.simulated,
        seed=run.options.seed,
        rounds=len(steps),
        steps=steps,
        estimate_s=sum(step.seconds for step in steps),
        more_rounds=more_rounds,
        more_s=more_s,
        busy=hostlist.in_order(in_use),
        unreachable=list(run.absent),
    )


def _steps(run: CheckRun, index: int, check: Check, idle: list[Target]) -> list[Step]:
    alone = [(each.name,) for each in idle]
    match check.method:
        case Method.KUBERNETES:
            nodes = [(name,) for name in run.named if name not in run.busy]
            return [Step(check.name, "on Kubernetes", nodes, check.timeout_s or kubernetes.TIMEOUT_S)]
        case Method.DIAGNOSTIC:
            level = check.diagnostic_level
            nodes = [(each.name,) for each in idle if each.accelerators]
            return [Step(check.name, f"dcgm-{level}", nodes, dcgm.LONGEST_S[level] / 4)] * bool(nodes)
        case Method.BURN:
            slices = math.ceil(check.duration_s / burn_in.SLICE_S)
            return [
                Step(
                    check.name,
                    f"devices and rails, with {slices:,} turns of partners",
                    alone,
                    check.duration_s,
                )
            ] * bool(idle)
        case Method.LINK:
            return [Step(check.name, trials.RAIL, [tuple(each.name for each in idle[:2])], check.duration_s)]
        case Method.GROUPS:
            planned = check_groups.plan(run.tester(index, Outcome(check)), idle)
            groups = [tuple(each.name for each in group) for group in planned.values()]
            works = [(f"training {model}", _TRAINING_S) for model in check.models]
            works = works or [(collective.kind_name(kind), _GROUP_S) for kind in check.collectives]
            return [
                Step(check.name, what, groups, s)
                for what, s in works
                for _ in range(check.passes * bool(groups))
            ]
    searches = [
        check_search.search_for(check, own, run.topology, {}, run.options.seed)
        for own in by_hardware(idle).values()
    ]
    steps = []
    while tests := [(search, test) for search in searches for test in search.next_round()]:
        for search, test in tests:
            for gauge in test.gauges:
                lanes = set.intersection(*(search.lanes[node, gauge] for node in test.nodes)) or {""}
                search.record(gauge, test.nodes, dict.fromkeys(lanes, 1e9))
        steps.append(_step(check, [test for _, test in tests]))
    return steps


def _step(check: Check, tests: list[Test]) -> Step:
    gauges = dict.fromkeys(gauge for test in tests for gauge in test.gauges)
    seconds = max(sum(_GUESSES_S.get(gauge, 0) for gauge in test.gauges) for test in tests)
    return Step(check.name, ", ".join(gauges), [test.nodes for test in tests], seconds)
