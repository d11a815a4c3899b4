"""Follows Slurm's jobs and nodes, drains and returns nodes, and reserves them for probes."""

import asyncio
import logging
import random
import time
from collections.abc import Sequence

from msgspec.structs import replace

from railwatch.bus.outbox import Outbox
from railwatch.checks import plan
from railwatch.checks.report import CheckReport, NodeStatus
from railwatch.config import Config
from railwatch.errors import RailwatchError
from railwatch.faults import fleet_rules
from railwatch.faults.fleet_rules import NODE_LOST
from railwatch.faults.model import Fault, Health
from railwatch.fleet.fleet import Fleet
from railwatch.fleet.node import Contact, Node
from railwatch.leader.checks.request import request_of
from railwatch.leader.checks.run import Options
from railwatch.runtime.store import Store
from railwatch.runtime.tasks import first_of, wait_up_to
from railwatch.schedulers import drains
from railwatch.schedulers import reservations as scheduler_reservations
from railwatch.schedulers.slurm import Slurm
from railwatch.schedulers.slurm_text import RESERVATION_PREFIX, TAG, SlurmNode
from railwatch.util import hostlist
from railwatch.v1 import fleet_pb2
from railwatch_monitor.check_runner import CheckRunner
from railwatch_monitor.evaluator import FleetEvaluator
from railwatch_monitor.history import HistoryDb

log = logging.getLogger(__name__)

_FAILURES_TO_ALERT = 3
_PARTNERS = 3
_RETRY_POLLS = 60
# A monitor that has just started or reconnected has every node as one of these.
_MAY_ANSWER = (Contact.UNCONFIRMED, Contact.NEVER)


class Drainer:
    def __init__(
        self,
        config: Config,
        fleet: Fleet,
        desk: FleetEvaluator,
        store: Store,
        outbox: Outbox,
        history: HistoryDb,
        checker: CheckRunner,
    ) -> None:
        self._config, self._slurm = config.slurm, Slurm(config.slurm)
        self._fleet, self._desk, self._outbox, self._history, self._checker = (
            fleet,
            desk,
            outbox,
            history,
            checker,
        )
        self._records = {record.node: record for record in store.facts("drains/", drains.Record)}
        self._quick = request_of(plan.quick(), Options(baseline=config.monitor.baseline))
        # By id, each running job's message. None until Slurm has answered.
        self.jobs: dict[str, bytes] | None = None
        self.nodes: dict[str, SlurmNode] = {}
        # By node, what its drain is or would be.
        self.notes: dict[str, str] = {}
        self.trouble = ""
        # By node, why its last check could not return it, and when to try again.
        self._unproven: dict[str, tuple[str, float]] = {}
        self._returnable: list[str] = []
        # The run that is checking those.
        self._return_run_id = ""
        # The nodes that the last poll drained, and Slurm's nodes as it had read them.
        self._just_drained: list[str] = []
        self._before_drains: dict[str, SlurmNode] = {}
        # The new drains that the last poll found beyond the limit.
        self._surplus: list[str] = []
        self._acting = asyncio.Lock()

    @property
    def out(self) -> dict[str, str]:
        """By node, Slurm's state and reason for each that is out of service."""
        return {name: node.outage for name, node in self.nodes.items() if node.outage}

    async def run(self) -> None:
        await first_of(self._follow(), self._return_nodes())

    def forget(self, names: Sequence[str]) -> None:
        for name in self._records.keys() & names:
            del self._records[name]
            self._outbox.set_fact(f"drains/{name}", None)

    async def reserve(self, run_id: str, wanted: Sequence[str]) -> dict[str, str]:
        """Returns those that are refused. Slurm's own list is the only record, so it outlives a restart."""
        async with self._acting:
            nodes = await self._slurm.nodes()
            free, refused = scheduler_reservations.admit(
                wanted,
                nodes,
                await self._slurm.reservations(),
                self._config.most_probed_share,
                time.time(),
                # It is short, and the waiting job may well be waiting for the node that it returns.
                may_use_planned=run_id == self._return_run_id,
            )
            if free:
                await self._slurm.reserve(run_id, free)
            return refused

    async def prolong(self, run_id: str) -> None:
        """It gives up the nodes that another reservation is about to take, and keeps the rest."""
        reservations = {each.name: each for each in await self._slurm.reservations()}
        if not (own := reservations.pop(RESERVATION_PREFIX + run_id, None)):
            return
        taken = scheduler_reservations.booked(reservations.values(), time.time())
        kept = [name for name in own.nodes if name not in taken]
        if kept == own.nodes:
            await self._slurm.prolong(run_id)
        elif kept:
            await self._slurm.prolong(run_id, kept)

    async def unreserve(self, run_id: str) -> None:
        if any(each.name == RESERVATION_PREFIX + run_id for each in await self._slurm.reservations()):
            await self._slurm.unreserve(run_id)

    async def poll(self) -> None:
        """Reads Slurm once, and drains what is due."""
        async with self._acting:
            try:
                self.nodes = await self._slurm.nodes()
            except RailwatchError:
                self.nodes = {}
                raise
            try:
                await self._drain()
            finally:
                await self._read_jobs()

    async def _follow(self) -> None:
        failures = 0
        while True:
            try:
                await self.poll()
                self.trouble, failures = "", 0
            except RailwatchError as error:
                if str(error) != self.trouble:
                    log.warning("%s", error)
                self.trouble, self._returnable, failures = str(error), [], failures + 1
            if not 0 < failures < _FAILURES_TO_ALERT:
                self._desk.set_state(fleet_rules.SLURM_DOWN, "slurm", self.trouble)
            # Each call loads the controller, whatever storm of incidents there is.
            await asyncio.sleep(least_s := min(2.0, self._config.poll_s))
            await wait_up_to(self._desk.news, self._config.poll_s - least_s)

    async def _read_jobs(self) -> None:
        self.jobs = {
            job.id: fleet_pb2.Job(
                name=job.name, user=job.user, partition=job.partition, nodes=nodes, squeue_id=job.squeue_id
            ).SerializeToString()
            for job, nodes in (await self._slurm.jobs(self.nodes)).items()
        }

    def _faults(self) -> dict[str, Fault]:
        """Only a node's own incident counts, and only while the node's last word agrees with it."""
        lost = {e.fault.node for e in self._desk.ledger.entries.values() if e.fault.code == NODE_LOST.code}
        faults = {}
        for incident in sorted(self._desk.incidents.open.values(), key=lambda each: each.since_unix_s):
            lead = incident.lead
            if not lead.drains:
                continue
            node = self._fleet.node(lead.node)
            # Its next heartbeat may say that the fault has cleared.
            if node.contact in _MAY_ANSWER and lead.node not in lost:
                continue
            # After a reboot the known faults lag, until the new connection is trusted.
            current = (*node.own_faults, *self._desk.known.forgotten.get(lead.node, ()))
            if node.live and not any(fault.id == lead.id for fault in current):
                continue
            if any(fault.id == lead.id and fault.drains for fault in self._desk.known.faults(lead.node)):
                faults[lead.node] = lead
        return faults

    async def _drain(self) -> None:
        await self._undo_surplus()
        config = self._config
        refusals = []
        faults = self._faults()
        due, over_limit, left = drains.plan(faults, self.nodes, config.most_drained_share)
        notes = {name: f"not drained: {why}" for name, why in left.items()}
        reached = drains.limit_reached(config.most_drained_share, len(self.nodes))
        notes |= dict.fromkeys(over_limit, f"{'not' if config.drain else 'would not be'} drained: {reached}")
        for name, reason in due.items():
            if not config.drain:
                notes[name] = f"would be drained, if slurm.drain were on: {reason.removeprefix(TAG)}"
                continue
            try:
                await self._slurm.drain(name, reason)
            except RailwatchError as error:
                refusals.append(error)
                notes[name] = f"not drained: {error}"
            else:
                self.nodes[name] = SlurmNode("draining", reason)
                self._just_drained.append(name)
                self._did(name, f"drained: {reason.removeprefix(TAG)}")
        if self._fleet.connected:
            waiting = hostlist.brief(over_limit) if config.drain and over_limit else ""
            self._desk.set_state(
                fleet_rules.DRAIN_LIMIT, "slurm", waiting and f"not drained: {waiting}; {reached}"
            )
        self.notes = notes | self._follow_records()
        if refusals:
            raise refusals[0]
        # A node with a fault is left, since its hook may be draining it just now.
        stale = [name for name, node in self.nodes.items() if node.has_stale_tag and name not in faults]
        if stale and config.drain:
            await self._slurm.remove_tag(stale)

    async def _undo_surplus(self) -> None:
        """Nodes' hooks may have taken the same room as the last poll did."""
        before = self._before_drains
        new = [name for name in self.nodes if not (name in before and before[name].is_ours)]
        surplus = drains.surplus(new, before, self.nodes, self._config.most_drained_share)
        own = [name for name in surplus if name in self._just_drained]
        for name in own:
            await self._slurm.undrain(name)
            self._did(name, "undrained: other nodes reached the limit first")
        if own:
            self.nodes = await self._slurm.nodes()
        # A hook undoes its own surplus drain within seconds, which the next poll sees.
        for name in self._records.keys() & self.nodes.keys() & {*own, *self._surplus}:
            if not self.nodes[name].is_ours:
                self._records[name].take_back_drain()
                self._outbox.set_fact(f"drains/{name}", self._records[name])
        self._surplus = surplus
        self._just_drained = []
        self._before_drains = dict(self.nodes)

    def _follow_records(self) -> dict[str, str]:
        notes, stuck, self._returnable = {}, {}, []
        for name, node in self._fleet.nodes.items():
            record, slurm = self._records.setdefault(name, drains.Record(name)), self.nodes.get(name)
            before = replace(record)
            record.follow(node, slurm, time.time())
            if record != before:
                self._outbox.set_fact(f"drains/{name}", record)
            if not (slurm and slurm.is_ours):
                self._unproven.pop(name, None)
                continue
            unproven, retry_s = self._unproven.get(name, ("", 0.0))
            if obstacle := self._obstacle(record, node, slurm):
                why = obstacle.text
                is_stuck = obstacle.needs_person
            else:
                why = unproven or "it returns once it passes a check"
                is_stuck = bool(unproven)
                if time.monotonic() >= retry_s:
                    self._returnable.append(name)
            if is_stuck:
                stuck[name] = why
            notes[name] = f"{'being drained' if slurm.is_draining else 'drained'} by Railwatch; {why}"
        self._desk.set_stuck(stuck, {*notes})
        return notes

    def _obstacle(self, record: drains.Record, node: Node, slurm: SlurmNode) -> drains.Obstacle | None:
        if obstacle := record.why_not_return(node, slurm):
            return obstacle
        if any(fault.drains for fault in self._desk.known.faults(node.name)):
            return drains.Obstacle(
                "its agent no longer reports the fault, but the monitor has not confirmed that it cleared"
            )
        if not self._config.undrain:
            return drains.for_a_person(node.name, "slurm.undrain is off")
        return None

    async def _return_nodes(self) -> None:
        while True:
            await asyncio.sleep(min(1.0, self._config.poll_s))
            await self.return_due()

    async def return_due(self) -> None:
        """Checks the nodes that the last poll found ready, and returns those that pass."""
        if names := list(self._returnable):
            try:
                await self._prove(names)
            except RailwatchError as error:
                self._retry(names, str(error))

    async def _prove(self, names: list[str]) -> None:
        partners = self._partners(names)
        order = replace(self._quick, nodes=[*names, *partners], seed=random.randrange(10_000))
        self._return_run_id = self._checker.start(order, "the monitor, to return a node")
        report = await self._checker.running[self._return_run_id]
        targets = {each.node: each for each in report.targets} if isinstance(report, CheckReport) else {}
        async with self._acting:
            # An operator may have taken it over, or a fault come, in the meantime.
            self.nodes = await self._slurm.nodes()
            self._follow_records()
            for name in (name for name in names if name in self._returnable):
                self._returnable.remove(name)
                status = targets[name].status if name in targets else None
                if status is NodeStatus.PASSED:
                    await self._slurm.resume(name)
                    # A hook may drain it again before the next poll, and that is a second drain.
                    self._records[name].is_drained = False
                    self._outbox.set_fact(f"drains/{name}", self._records[name])
                    self._did(name, f"returned, having passed the check {report.id}")
                elif status in (NodeStatus.FAILED, NodeStatus.SUSPECT):
                    self._records[name].failed_check = True
                    self._outbox.set_fact(f"drains/{name}", self._records[name])
                else:
                    cause = (targets[name].reason if name in targets else None) or report.error or "no result"
                    if not partners:
                        cause = f"{cause}; no other node is both idle and healthy"
                    self._retry([name], cause)
        self._desk.news.set()

    def _retry(self, names: list[str], cause: str) -> None:
        retry_s = time.monotonic() + _RETRY_POLLS * self._config.poll_s
        self._unproven |= dict.fromkeys(names, (f"its check will be tried again: {cause}", retry_s))
        self._returnable = [name for name in self._returnable if name not in names]

    def _partners(self, names: list[str]) -> list[str]:
        """For each, a few empty and healthy nodes, the nearest first."""
        fleet, partners = self._fleet, dict[str, None]()
        idle = [
            name
            for name, node in self.nodes.items()
            if node.state in ("idle", "planned") and fleet.node(name).health is Health.HEALTHY
        ]
        for name in names:
            home = set(fleet.topology.place_of(name))
            idle.sort(key=lambda other: -len(home.intersection(fleet.topology.place_of(other))))
            # Planned nodes only make up the number.
            idle.sort(key=lambda other: self.nodes[other].state != "idle")
            partners |= dict.fromkeys(idle[:_PARTNERS])
        return list(partners)

    def _did(self, node: str, what: str) -> None:
        log.info("%s %s", node, what)
        self._history.action(node, what)
