"""What a user asks a check to do, and the request that asks the monitor to lead it."""

import dataclasses
import os
import random
from pathlib import Path
from typing import Any

import msgspec

from railwatch.checks import parameters, plan, plan_file
from railwatch.checks.baseline import BaselineKey
from railwatch.checks.plan import Method, Plan
from railwatch.errors import RailwatchError
from railwatch.leader.checks.run import CheckOptions, CheckRun, baseline_of
from railwatch.traffic import limits
from railwatch.util import hostlist, units
from railwatch.util.names import require_name
from railwatch.util.text import clean, quoted


class CheckRequest(msgspec.Struct):
    """It carries the contents of its files, so it names no file and no program for the monitor to open."""

    plan: Plan
    nodes: list[str]
    force: bool
    seed: int
    # One for each check.
    baselines: list[list[tuple[BaselineKey, float]]]
    idle_only: bool = False

    def options(self, run_id: str) -> CheckOptions:
        return CheckOptions(
            self.nodes,
            self.force,
            self.seed,
            baselines=list(map(dict, self.baselines)),
            run_id=run_id,
            idle_only=self.idle_only,
        )


def request_of(plan: Plan, options: CheckOptions) -> CheckRequest:
    _require_agents_only(plan)
    baselines = [list(baseline_of(check, options).items()) for check in plan.checks]
    checks = tuple(dataclasses.replace(check, baseline=None) for check in plan.checks)
    return CheckRequest(Plan(plan.name, checks), list(options.nodes), options.force, options.seed, baselines)


def read(payload: bytes) -> CheckRequest:
    """A request that has a path is refused, since no decoder for paths is given."""
    try:
        request = msgspec.json.decode(payload, type=CheckRequest)
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise RailwatchError(f"this version cannot read the check request: {clean(str(error))}") from None
    if not 0 < len(request.plan.checks) == len(request.baselines):
        raise RailwatchError("a check request needs at least one check, and a baseline for each")
    _require_agents_only(request.plan)
    return request


def _require_agents_only(plan: Plan) -> None:
    if any(check.method is Method.KUBERNETES for check in plan.checks):
        raise RailwatchError(
            f"{clean(plan.name)}: the monitor cannot launch checks on Kubernetes: run without --detach"
        )


def plan_named(name: str, duration: str | None) -> plan.Plan:
    if name == "burn-in":
        return plan.burn_in(units.parse_duration_s(duration) if duration else plan.BURN_IN_S)
    if duration:
        raise RailwatchError(f"only the burn-in plan takes a duration, and the plan is {quoted(name)}")
    if name == "quick":
        return plan.quick()
    path = os.path.expanduser(name)
    if not os.path.exists(path):
        raise RailwatchError(
            f"there is no plan {quoted(name)}: use {', '.join(plan.BUILT_IN)} or a plan file"
        )
    return plan_file.load(Path(path))


def link_plan(port: str, duration: str) -> plan.Plan:
    node, _, label = port.partition("/")
    if not label:
        raise RailwatchError(f"{quoted(port)}: write the node and its port, such as node7/mlx5_3")
    duration_s = units.parse_duration_s(duration)
    if duration_s > limits.MAX_DURATION_S:
        raise RailwatchError("--duration must be at most 1 day")
    return plan.link(require_name(node, "node"), clean(label, 64), duration_s)


def on_network(wanted: Plan, traffic_class: str | None, pkey: str | None) -> Plan:
    """The plan with these options' values, where they are given, in place of its own."""
    fields: dict[str, Any] = {}
    for option, field, text, read_value in (
        ("--traffic-class", "traffic_class", traffic_class, parameters.traffic_class),
        ("--pkey", "pkey", pkey, parameters.pkey),
    ):
        if text is not None:
            try:
                fields[field] = read_value(text)
            except RailwatchError as error:
                raise RailwatchError(f"{option} {error}, not {quoted(text)}") from None
    return Plan(wanted.name, tuple(dataclasses.replace(check, **fields) for check in wanted.checks))


def options_of(nodes: str | None, force: bool, seed: int | None, baseline_path: Path | None) -> CheckOptions:
    named = hostlist.nodes(nodes or "")
    if nodes is not None and not named:
        raise RailwatchError("the hostlist is empty: name the nodes, such as node[1-4]")
    return CheckOptions(named, force, random.randrange(10_000) if seed is None else seed, baseline_path)


def require_nodes(planned: CheckRun) -> None:
    if planned.plan.needs_agents and not planned.targets:
        why = next((f": {node}: {cause}" for node, cause in planned.absent.items()), "")
        raise RailwatchError(f"there is no node to check{why}")
