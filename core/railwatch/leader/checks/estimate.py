"""What a run of checks would do on a healthy fleet, and about how long it would take."""

from collections import deque
from collections.abc import Sequence

import msgspec

from railwatch.checks import kinds
from railwatch.checks.outcome import Outcome
from railwatch.checks.plan import Check, Method
from railwatch.checks.search.planner import MAX_EXTRA_ROUNDS
from railwatch.checks.targets import Target, by_hardware
from railwatch.leader.checks import burn_in, dcgm, kubernetes
from railwatch.leader.checks import groups as check_groups
from railwatch.leader.checks import search as check_search
from railwatch.leader.checks.run import CheckRun
from railwatch.util import hostlist
from railwatch.util.text import counted

# Guesses, most of them the time to start torch and to form a group.
_GUESSES_S = {
    kinds.MATMUL: 15.0,
    kinds.LOOPBACK: 5.0,
    kinds.RAIL: 5.0,
    kinds.NODE_COLLECTIVE: 20.0,
    kinds.PAIR_COLLECTIVE: 25.0,
    kinds.NVLINK_COLLECTIVE: 25.0,
}
_GROUP_S = 60.0
_TRAINING_S = 600.0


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


def estimate_run(run: CheckRun) -> Estimate:
    in_use = run.busy | run.in_maintenance
    idle = [target for name, target in run.targets.items() if name not in in_use]
    steps: list[Step] = []
    more_rounds = 0
    more_s = 0.0
    for index, check in enumerate(run.plan.checks):
        own = _steps(run, index, check, idle)
        if not own:
            continue
        scale = min(1.0, check.timeout_s / sum(step.seconds for step in own)) if check.timeout_s else 1.0
        steps += (msgspec.structs.replace(step, seconds=step.seconds * scale) for step in own)
        rounds, each_s = _retests(check, own)
        more_rounds += rounds
        more_s += rounds * each_s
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


def _retests(check: Check, steps: Sequence[Step]) -> tuple[int, float]:
    """How many rounds suspects could add, and the time of each."""
    if not check.retries or check.method in (Method.KUBERNETES, Method.BURN):
        return 0, 0.0
    if check.method is Method.LINK:
        return 1, steps[0].seconds
    searched = 0 if check.method is Method.GROUPS else len(steps)
    rounds = check.passes + MAX_EXTRA_ROUNDS - searched
    return rounds, max(_GUESSES_S.values())


def _steps(run: CheckRun, index: int, check: Check, idle: list[Target]) -> list[Step]:
    match check.method:
        case Method.KUBERNETES:
            nodes = [(name,) for name in run.named if name not in run.busy]
            return [Step(check.name, "on Kubernetes", nodes, check.timeout_s or kubernetes.TIMEOUT_S)]
        case Method.DIAGNOSTIC:
            level = check.diagnostic_level
            nodes = [(each.name,) for each in idle if each.accelerators]
            return [Step(check.name, kinds.dcgm(level), nodes, dcgm.TIMEOUTS_S[level] / 4)] if nodes else []
        case Method.BURN:
            what = f"accelerators and rails, {counted(burn_in.count_of_slices(check.duration_s), 'pairing')}"
            nodes = [(each.name,) for each in idle]
            return [Step(check.name, what, nodes, check.duration_s)] if nodes else []
        case Method.LINK:
            return [Step(check.name, kinds.RAIL, [tuple(each.name for each in idle[:2])], check.duration_s)]
        case Method.GROUPS:
            planned = check_groups.plan(run.tester(index, Outcome(check)), idle)
            groups = [tuple(each.name for each in group) for group in planned.values()]
            if not groups:
                return []
            seconds = _TRAINING_S if check.models else _GROUP_S
            names = map(check_groups.name_of, check_groups.workloads(check))
            return [Step(check.name, name, groups, seconds) for name in names for _ in range(check.passes)]
    return _search_steps(run, check, idle)


def _search_steps(run: CheckRun, check: Check, idle: list[Target]) -> list[Step]:
    """Runs the real planner, and answers every test with the same good result."""
    planners = [
        check_search.planner_for(check, own, run.topology, {}, run.options.seed)
        for own in by_hardware(idle).values()
    ]
    steps = []
    while planned := check_search.next_round(planners):
        for search, group in planned:
            for step in group.steps:
                search.record(step.metric, step.nodes, dict.fromkeys(step.lanes, 1e9))
        for planner in planners:
            deque(planner.search.review(), maxlen=0)
        names = [dict.fromkeys(step.metric for step in group.steps) for _, group in planned]
        seconds = max(sum(_GUESSES_S.get(name, 0) for name in own) for own in names)
        what = ", ".join(dict.fromkeys(name for own in names for name in own))
        steps.append(Step(check.name, what, [group.nodes for _, group in planned], seconds))
    return steps
