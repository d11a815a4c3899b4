"""A check for the monitor to lead. It carries what its files held, and names no file and no program."""

import dataclasses

import msgspec

from railwatch.checks.baseline import Key
from railwatch.checks.plan import Method, Plan
from railwatch.errors import RailwatchError
from railwatch.leader.checks import Options, baseline_of
from railwatch.text import clean


class Order(msgspec.Struct):
    plan: Plan
    nodes: list[str]
    force: bool
    seed: int
    # One for each check.
    baselines: list[list[tuple[Key, float]]]
    idle_only: bool = False

    def options(self, run_id: str) -> Options:
        return Options(
            self.nodes,
            self.force,
            self.seed,
            given=list(map(dict, self.baselines)),
            run_id=run_id,
            idle_only=self.idle_only,
        )


def order_of(plan: Plan, options: Options) -> Order:
    _require_agents_only(plan)
    baselines = [list(baseline_of(check, options).items()) for check in plan.checks]
    checks = tuple(dataclasses.replace(check, baseline=None) for check in plan.checks)
    return Order(Plan(plan.name, checks), list(options.nodes), options.force, options.seed, baselines)


def read(payload: bytes) -> Order:
    """A path is of a type that is not decoded, so an order that has one is refused."""
    try:
        order = msgspec.json.decode(payload, type=Order)
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise RailwatchError(f"not an order that this version reads: {clean(str(error))}") from None
    if not 0 < len(order.plan.checks) == len(order.baselines):
        raise RailwatchError("an order needs checks, and a baseline for each")
    _require_agents_only(order.plan)
    return order


def _require_agents_only(plan: Plan) -> None:
    if any(check.method is Method.KUBERNETES for check in plan.checks):
        raise RailwatchError(
            f"{clean(plan.name)}: the monitor launches nothing on Kubernetes: run this plan yourself"
        )
