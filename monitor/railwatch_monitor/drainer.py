"""Follows the scheduler's jobs and nodes, and drains and returns nodes."""

import asyncio
import contextlib
import logging
import random
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from railwatch.bus.outbox import Outbox
from railwatch.checks import plan
from railwatch.checks.report import CheckReport, NodeStatus
from railwatch.config import Config
from railwatch.errors import RailwatchError
from railwatch.faults import fleet_rules, link_rules
from railwatch.faults.model import Fault, Health, Severity
from railwatch.fleet.fleet import MAX_PODS_OF_A_JOB, Fleet
from railwatch.fleet.node import Contact, Node
from railwatch.leader.checks.request import request_of
from railwatch.leader.checks.run import CheckOptions
from railwatch.runtime.store import Store
from railwatch.runtime.tasks import first_of, for_each, wait_up_to
from railwatch.schedulers import drain_acts, drains
from railwatch.schedulers.base import RUNNING, TAG, NodeState, Scheduler, setting
from railwatch.schedulers.drains import DrainRecord, Obstacle
from railwatch.schedulers.simulated import SimulatedCluster
from railwatch.util import hostlist
from railwatch.util.text import counted
from railwatch.v1 import fleet_pb2
from railwatch.wire import acts
from railwatch.wire.acts import Act, Actor
from railwatch.wire.history import ActKind
from railwatch_monitor.acts import ActRecorder
from railwatch_monitor.check_runner import CheckRunner
from railwatch_monitor.evaluator import FleetEvaluator
from railwatch_monitor.history import HistoryDb
from railwatch_monitor.job_recorder import JobRecorder
from railwatch_monitor.reserver import Reserver

log = logging.getLogger(__name__)

# Our choice: a restart of the scheduler's controller fails one or two polls, and should page no one.
_FAILURES_TO_ALERT = 3
# With these, a returning node makes the group of four that a search needs.
_PARTNERS = 3
_RETRY_POLLS = 60
_MAX_NOTES_LOGGED = 20
# A monitor that has just started or reconnected has every node as one of these.
_MAY_ANSWER = (Contact.UNCONFIRMED, Contact.NEVER)


class _LastPoll(NamedTuple):
    """What the next poll needs in order to find the drains that went beyond the limit."""

    # As read before it drained anything.
    states: dict[str, NodeState]
    # The nodes that it then drained.
    drained: list[str]
    # The new drains that it found beyond the limit, whoever had made them.
    surplus: list[str]


class Drainer:
    """Drains the nodes whose incidents call for it, and returns each one after it has passed a check."""

    def __init__(
        self,
        config: Config,
        scheduler: Scheduler,
        fleet: Fleet,
        evaluator: FleetEvaluator,
        store: Store,
        outbox: Outbox,
        history: HistoryDb,
        checks: CheckRunner,
        recorder: ActRecorder,
    ) -> None:
        self._config = config.scheduler
        self._table = scheduler.name.lower()
        self._down_rule = fleet_rules.KUBERNETES_DOWN if config.kubernetes.enabled else fleet_rules.SLURM_DOWN
        self.reserver = Reserver(config.scheduler, scheduler, evaluator.clock)
        self._scheduler = scheduler
        self._fleet = fleet
        self._evaluator = evaluator
        self._outbox = outbox
        self._checks = checks
        self._acts = recorder
        self._job_recorder = JobRecorder(history, evaluator.simulated)
        self._records = {record.node: record for record in store.facts("drains/", DrainRecord)}
        self._quick = request_of(plan.quick(), CheckOptions(baseline=config.monitor.baseline))
        # By id, each running job's message. None until the scheduler has answered.
        self.jobs: dict[str, bytes] | None = None
        self.states: dict[str, NodeState] = {}
        # By node, what its drain is or would be.
        self.notes: dict[str, str] = {}
        self.trouble = ""
        # Only in the demo. A simulated fault never drains a node in a real scheduler.
        self.has_simulated_scheduler = isinstance(scheduler, SimulatedCluster)
        # By node, why its last check could not return it, and when to try again.
        self._retries: dict[str, tuple[str, float]] = {}
        self._returnable: list[str] = []
        self._last_poll = _LastPoll({}, [], [])
        self._acting = asyncio.Lock()

    @property
    def outages(self) -> dict[str, str]:
        """By node, the state and reason of each that is out of service."""
        return {name: state.outage(self._scheduler.name) for name, state in self.states.items() if state.out}

    async def run(self) -> None:
        await first_of(self._keep_polling(), self._keep_returning())

    def forget(self, names: Sequence[str]) -> None:
        for name in self._records.keys() & names:
            del self._records[name]
            self._store_record(name)

    async def poll(self) -> None:
        """Reads the scheduler once, and drains what is due."""
        async with self._acting:
            await self._read_states()
            try:
                await self._undo_surplus()
                await self._drain()
            finally:
                await self._read_jobs()

    @contextlib.asynccontextmanager
    async def acting(self) -> AsyncIterator[dict[str, NodeState]]:
        """Gives the nodes' present states. No poll runs during the block, and one follows it soon."""
        async with self._acting:
            await self._read_states()
            yield self.states
            self._evaluator.news.set()
            # So that viewers see the change at once. The poll reports a failure.
            with contextlib.suppress(RailwatchError):
                await self._read_states()

    def why_unfit(self, name: str) -> Obstacle | None:
        node = self._fleet.node(name)
        return self._records.get(name, DrainRecord(name)).why_unfit(node) or self._other_fault(node)

    async def return_due(self) -> None:
        """Checks the nodes that the last poll found ready, and returns those that pass."""
        if names := list(self._returnable):
            try:
                await self._check_and_return(names)
            except RailwatchError as error:
                self._retry_later(names, str(error))

    async def _keep_polling(self) -> None:
        failures = 0
        has_answered = False
        while True:
            try:
                await self.poll()
                if self.trouble or not has_answered:
                    log.info(
                        "%s answers, and lists %s", self._scheduler.name, counted(len(self.states), "node")
                    )
                has_answered = True
                self.trouble = ""
                failures = 0
            except RailwatchError as error:
                if str(error) != self.trouble:
                    log.warning("cannot use %s: %s", self._scheduler.name, error)
                self.trouble = str(error)
                self._returnable = []
                failures += 1
            if failures == 0 or failures >= _FAILURES_TO_ALERT:
                self._evaluator.set_state(self._down_rule, self._table, self.trouble)
            # An incident brings the next poll forward. But each poll loads the scheduler, so there is a gap.
            gap_s = min(2.0, self._config.poll_s)
            await asyncio.sleep(gap_s)
            await wait_up_to(self._evaluator.news, self._config.poll_s - gap_s)

    async def _keep_returning(self) -> None:
        while True:
            await asyncio.sleep(min(1.0, self._config.poll_s))
            await self.return_due()

    async def _read_states(self) -> None:
        was_watched = bool(self.states)
        try:
            self.states = await self._scheduler.nodes()
        except RailwatchError:
            self.states = {}
            raise
        self._acts.follow_scheduler(self.states, self._scheduler.name, was_watched)

    async def _read_jobs(self) -> None:
        listed = await self._job_recorder.follow(self._scheduler, self.states)
        self.jobs = {
            job.id: fleet_pb2.Job(
                name=job.name,
                user=job.user,
                partition=job.partition,
                nodes=nodes,
                squeue_id=job.squeue_id,
                started_unix_s=started_unix_s or None,
                pods=pods if len(pods) <= MAX_PODS_OF_A_JOB else (),
            ).SerializeToString()
            for job, nodes, started_unix_s, _, state, pods in listed
            if state == RUNNING
        }

    def faults(self) -> dict[str, Fault]:
        """By node, the fault that calls for its drain, the oldest first.

        Only a node's own incident counts, and only while the node's last status agrees with it.
        """
        known = self._evaluator.known
        lost = self._evaluator.lost.severities()
        faults = {}
        for incident in sorted(self._evaluator.incidents.open.values(), key=lambda each: each.since_unix_s):
            lead = incident.lead
            if not lead.drains:
                continue
            node = self._fleet.node(lead.node)
            # Its next heartbeat may say that the fault has cleared.
            if (
                node.contact in _MAY_ANSWER
                and lead.node not in lost
                and lead.code != link_rules.NODE_ERRORS.code
            ):
                continue
            if lead.id in self._evaluator.ledger.entries:
                # The monitor's evidence against the node, which no status has.
                servers = (fault.sharing.name for fault in node.own_faults if fault.sharing)
                if lead.code != fleet_rules.LONE_MOUNT.code or lead.device in servers:
                    faults[lead.node] = lead
                continue
            # After a reboot the known faults lag, until the new connection is trusted.
            current = (*node.own_faults, *known.forgotten.get(lead.node, ()))
            if node.live and not any(fault.id == lead.id for fault in current):
                continue
            if any(fault.id == lead.id and fault.drains for fault in known.faults(lead.node)):
                faults[lead.node] = lead
        return faults

    async def _drain(self) -> None:
        config = self._config
        refusals = []
        faults = self.faults()
        due, over_limit, left, already_out = drains.plan(
            faults, self.states, config.most_drained_share, self._scheduler.name, self.has_simulated_scheduler
        )
        notes = {
            name: f"not drained yet: other nodes may turn out to have {fault.code} too"
            for name, fault in self._evaluator.incidents.sharing.undecided.items()
            if name not in faults
        }
        notes |= {name: why if name in already_out else f"not drained: {why}" for name, why in left.items()}
        reached = drains.limit_reached(config.most_drained_share, len(self.states), self._scheduler.name)
        notes |= dict.fromkeys(over_limit, f"{'not' if config.drain else 'would not be'} drained: {reached}")

        async def drain(name: str) -> None:
            reason = due[name]
            if not config.drain:
                key = setting(self._scheduler.name, "drain")
                notes[name] = f"would be drained if {key} were true: {reason.removeprefix(TAG)}"
                return
            try:
                await self._scheduler.drain(name, reason)
            except RailwatchError as error:
                refusals.append(error)
                notes[name] = f"not drained: {error}"
            else:
                # Whether it still has a job is not known until the next poll.
                self.states[name] = NodeState("draining", reason=reason, out=True, draining=True, ours=True)
                self._last_poll.drained.append(name)
                act = drain_acts.drained(name, reason, faults[name], acts.MONITOR, self._acts.now_unix_s())
                self._record_act(name, act, reason)

        await for_each(due, drain, self._scheduler.drains_at_once)
        if self._fleet.connected:
            evidence = ""
            if config.drain and over_limit:
                evidence = f"not drained: {hostlist.brief(over_limit)}; {reached}"
            self._evaluator.set_state(fleet_rules.DRAIN_LIMIT, self._table, evidence)
        notes |= self._review_drained()
        self._log_changes(notes)
        self.notes = notes
        if refusals:
            raise refusals[0]
        # A node with a fault is left, since its hook may be draining it just now.
        stale = [name for name, state in self.states.items() if state.has_stale_tag and name not in faults]
        if stale and config.drain:
            await self._scheduler.remove_tag(stale)

    async def _undo_surplus(self) -> None:
        """Nodes' hooks may have taken the same room under the limit as the last poll did."""
        last = self._last_poll
        surplus = drains.surplus(last.states, self.states, self._config.most_drained_share)
        own = [name for name in surplus if name in last.drained]
        for name in own:
            await self._scheduler.undrain(name)
            why = "other nodes reached the drain limit first"
            self._record_act(name, drain_acts.undrained(name, why, acts.MONITOR, self._acts.now_unix_s()))
        if own:
            self.states = await self._scheduler.nodes()
        # A hook undoes its own surplus drain within seconds, which the next poll sees.
        for name in self._records.keys() & self.states.keys() & {*own, *last.surplus}:
            if not self.states[name].ours:
                self._records[name].take_back_drain()
                self._store_record(name)
        self._last_poll = _LastPoll(dict(self.states), [], surplus)

    def _review_drained(self) -> dict[str, str]:
        """Updates the records, and finds the nodes that are ready for a check. Returns the drains' notes."""
        notes = {}
        stuck = {}
        self._returnable = []
        for name, node in self._fleet.nodes.items():
            record = self._records.setdefault(name, DrainRecord(name))
            state = self.states.get(name)
            before = replace(record)
            # A node that is not listed for a while, as when a label flaps, has not ended its drain.
            if state:
                record.follow(node, state, self._evaluator.clock.time())
            if record != before:
                self._store_record(name)
            if not (state and state.ours):
                self._retries.pop(name, None)
                continue
            if obstacle := self._obstacle(record, node, state):
                why = obstacle.text
                if obstacle.needs_person:
                    why += f". If the node is healthy, run: {self._scheduler.resume_command(name)}"
                    stuck[name] = why
            else:
                why, retry_s = self._retries.get(
                    name, ("the node returns to service when it passes a health check", 0.0)
                )
                if name in self._retries:
                    stuck[name] = why
                if self._evaluator.clock.monotonic() >= retry_s:
                    self._returnable.append(name)
            notes[name] = f"{'being drained' if state.draining else 'drained'} by Railwatch; {why}"
        self._evaluator.set_stuck(stuck, notes.keys(), self._scheduler)
        return notes

    def _obstacle(self, record: DrainRecord, node: Node, state: NodeState) -> Obstacle | None:
        if obstacle := record.why_not_return(node, state, self._scheduler.name) or self._other_fault(node):
            return obstacle
        if not self._config.undrain:
            return Obstacle(
                f"automatic return is off ({setting(self._scheduler.name, 'undrain')})", needs_person=True
            )
        return None

    def _other_fault(self, node: Node) -> Obstacle | None:
        """A fault that keeps the node out, though the node itself shows none that drains."""
        for fault in node.own_faults:
            # Its cause may have turned out to be shared. But the others could recover, and this node not.
            if fault.sharing and fault.severity is Severity.CRITICAL:
                return Obstacle(f"the fault {fault.code} is still active")
        if any(fault.drains for fault in self._evaluator.known.faults(node.name)):
            return Obstacle(
                "the agent no longer reports the fault, but the monitor has not confirmed that it cleared"
            )
        own = (entry.fault for entry in self._evaluator.ledger.entries.values())
        if codes := [fault.code for fault in own if fault.node == node.name and fault.drains]:
            if link_rules.NODE_ERRORS.code in codes:
                return Obstacle("the switch still counts errors on the node's cable")
            return Obstacle(f"the fault {codes[0]} is still active")
        return None

    async def _check_and_return(self, names: list[str]) -> None:
        partners = self._partners(names)
        request = replace(self._quick, nodes=[*names, *partners], seed=random.randrange(10_000))
        run_id = self._checks.start(request, Actor("the monitor, to return a node"))
        self.reserver.return_run_id = run_id
        report = await self._checks.running[run_id]
        targets = {each.node: each for each in report.targets} if isinstance(report, CheckReport) else {}
        async with self._acting:
            # In the meantime an operator may have taken a node over, or a new fault may have come.
            self.states = await self._scheduler.nodes()
            self._review_drained()
            for name in names:
                if name not in self._returnable:
                    continue
                self._returnable.remove(name)
                status = targets[name].status if name in targets else None
                if status is NodeStatus.PASSED:
                    await self._scheduler.resume(name)
                    # A hook may drain it again before the next poll, and that is a second drain.
                    self._records[name].is_drained = False
                    self._store_record(name)
                    phrase = f"returned to service after passing check {report.id}"
                    self._record_act(
                        name, acts.new(ActKind.RETURN, name, phrase, acts.MONITOR, self._acts.now_unix_s())
                    )
                elif status in (NodeStatus.FAILED, NodeStatus.SUSPECT):
                    self._records[name].failed_check = True
                    self._store_record(name)
                else:
                    cause = (
                        (targets[name].reason if name in targets else None)
                        or report.error
                        or "the check gave no result"
                    )
                    if not partners:
                        cause = f"{cause}; no other node is both idle and healthy"
                    self._retry_later([name], cause)
        self._evaluator.news.set()

    def _retry_later(self, names: list[str], cause: str) -> None:
        retry_s = self._evaluator.clock.monotonic() + _RETRY_POLLS * self._config.poll_s
        self._retries |= dict.fromkeys(names, (f"the health check will be retried: {cause}", retry_s))
        self._returnable = [name for name in self._returnable if name not in names]

    def _partners(self, names: list[str]) -> list[str]:
        """For each node, a few healthy ones with no job, the nearest first."""
        topology = self._fleet.topology
        partners: dict[str, None] = {}
        free = [
            name
            for name, state in self.states.items()
            if (state.idle or state.planned) and self._fleet.node(name).health is Health.HEALTHY
        ]
        for name in names:
            home = set(topology.place_of(name))
            free.sort(key=lambda other: -len(home.intersection(topology.place_of(other))))
            # Planned nodes only make up the number.
            free.sort(key=lambda other: self.states[other].planned)
            partners |= dict.fromkeys(free[:_PARTNERS])
        return list(partners)

    def _log_changes(self, notes: dict[str, str]) -> None:
        """Says why a node was not drained, or has not returned. Nodes with the same note share a line."""
        by_note = defaultdict(list)
        for name, note in notes.items():
            if note != self.notes.get(name):
                by_note[note].append(name)
        for note, names in list(by_note.items())[:_MAX_NOTES_LOGGED]:
            log.info("%s: %s", hostlist.brief(names), note)
        if len(by_note) > _MAX_NOTES_LOGGED:
            log.info("the drains of more nodes have changed: see `railwatch %s drains`", self._table)

    def _store_record(self, name: str) -> None:
        self._outbox.set_fact(f"drains/{name}", self._records.get(name))

    def _record_act(self, node: str, act: Act, reason: str | None = None) -> None:
        log.info("%s %s", node, act.record.what)
        self._acts.record_own(node, act, reason)
