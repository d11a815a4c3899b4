"""A run of traffic patterns: its rounds are a script's experiments."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from railwatch.config import Config
from railwatch.errors import RailwatchError
from railwatch.leader import probes
from railwatch.leader.run import RoundsRun
from railwatch.rpc.agent_client import CALL_TIMEOUT_S
from railwatch.traffic import live, perftest, report
from railwatch.traffic.plan import Round, bind, common_rails
from railwatch.traffic.script import Script
from railwatch.util import hostlist
from railwatch.v1 import fleet_pb2, node_pb2


class TrafficSettings(NamedTuple):
    # None is the first that the nodes share, and an empty list is all of them.
    rails: Sequence[int] | None = None
    perftest: bool = False
    gpu_memory: bool = False


class TrafficReport(probes.ProbeReport, kw_only=True):
    failed: bool
    planned_experiments: int
    experiments: list[dict[str, Any]]

    @property
    def exit_status(self) -> int:
        return 1 if self.failed else super().exit_status


class TrafficRun(RoundsRun):
    SETTLES = True

    def __init__(
        self,
        script: Script,
        cast: dict[int, str],
        inventories: dict[str, node_pb2.Inventory],
        setting: TrafficSettings,
    ) -> None:
        rails = common_rails(inventories, setting.rails or [])
        rounds: list[Round] = []
        tasks = 0
        for experiment in script.experiments:
            rounds.append(bind(experiment.plan, cast, rails[:1] if setting.rails is None else rails, tasks))
            tasks += sum(map(len, rounds[-1].values()))
            if setting.perftest:
                perftest.hand_over(rounds[-1], inventories, setting.gpu_memory)
        super().__init__(f"{script.title} on {hostlist.brief(inventories, 80)}", rounds, inventories)
        self.gather_s = min(script.gather_s or CALL_TIMEOUT_S, CALL_TIMEOUT_S)
        self.script = script
        self._view = live.LiveSummary(self.nodes)

    @property
    def expected_s(self) -> float:
        """At most."""
        return sum(live.length_s(part.task for part in each.plan.parts) for each in self.script.experiments)

    def message(self) -> fleet_pb2.Run:
        message = super().message()
        name = self.script.experiments[max(0, len(self.tallies) - 1)].name
        if self.tallies and self.started_s is not None:
            self._view.update(self.tallies[-1], time.monotonic() - self.started_s)
        message.traffic.CopyFrom(self._view.message)
        message.traffic.experiment = name
        return message

    def report(self, error: str | None) -> TrafficReport:
        named = zip(self.script.experiments, self.tallies, strict=False)
        experiments = [{"name": each.name or None} | report.experiment(tally) for each, tally in named]
        return TrafficReport(
            **msgspec.structs.asdict(probes.report(self, self._failure() or error)),
            failed=bool(self._failure()),
            planned_experiments=len(self.script.experiments),
            experiments=experiments,
        )

    def _goes_on(self) -> bool:
        return not self._failure()

    def _failure(self) -> str:
        """The first, since one failure brings others after it."""
        failed = (f"{each.node}: {each.error}" for each in self.measurements if each.error)
        return next(failed, "") or next(
            (why for tally in self.tallies[-1:] for why in report.undelivered(tally)), ""
        )


async def plan(config: Config, script: Script, named: Sequence[str], setting: TrafficSettings) -> TrafficRun:
    if setting.gpu_memory and not setting.perftest:
        raise RailwatchError("--memory gpu needs --engine perftest")
    for experiment in script.experiments if setting.perftest else ():
        perftest.check(experiment.plan)
    cast = script.cast(named)
    # A follower with no role needs no node.
    used = (
        follower for each in script.experiments for follower, parts in each.plan.followers.items() if parts
    )
    names = list(dict.fromkeys(cast[follower] for follower in sorted(set(used))))
    return TrafficRun(script, cast, await probes.fetch_inventories(config, names), setting)
