"""`railwatch doctor`: checks the files, the broker, the monitor and the agents, and prints the results."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from typing import TYPE_CHECKING

import msgspec

from railwatch.bus.connection import Broker
from railwatch.bus.viewer import Viewer
from railwatch.config import Config
from railwatch.errors import RailwatchError
from railwatch.files.disk import is_exposed, read_text
from railwatch.fleet.node import Contact
from railwatch.fleet.snapshot import Snapshot
from railwatch.rpc import monitor_client, operations
from railwatch.rpc.agent_client import NodeError, RoleRefused
from railwatch.runtime import revoked
from railwatch.runtime.tls import client_context, require_subject
from railwatch.util import hostlist, names
from railwatch.util.text import clean
from railwatch.v1 import control_pb2
from railwatch.wire.meanings import SLURM
from railwatch_tui.commands import output
from railwatch_tui.setup import broker_trials, doctor, prolog
from railwatch_tui.setup.advice import HELM, RENEW, SYSTEMD, Advice, for_scheduler
from railwatch_tui.setup.doctor import Grade, Remark
from railwatch_tui.text.tones import Toned

if TYPE_CHECKING:
    from railwatch.rpc.agent_client import Stub

# Enough to load torch from a shared file system.
_EXAMINE_S = 100.0
# In place of a node's name, for a remark about the host that runs the command.
_HERE = ""
# A person's own files are checked before the monitor has said which scheduler it uses.
_FROM_THE_CHART = "On Kubernetes, get a new config from `railwatch-authority`."
_TONES = {Grade.OK: "good", Grade.WARNING: "warn", Grade.PROBLEM: "bad", Grade.UNKNOWN: "unknown"}
# Each remark, with the node that it is about.
_Found = list[tuple[str, Remark]]


class _Result(msgspec.Struct):
    """One remark, with every node that it applies to."""

    grade: Grade
    about: str
    text: str
    fix: str | None = msgspec.field(name="mend")
    nodes: list[str]


class _DoctorReport(msgspec.Struct):
    remarks: list[_Result]
    simulated: bool


def run(config: Config, wanted: str | None, page: bool, as_json: bool) -> int:
    named = []
    if wanted is not None and wanted != "all":
        named = hostlist.nodes(wanted)
        if not named:
            raise RailwatchError("--nodes is empty: give a hostlist such as 'node[1-8]', or all")
    found, simulated = asyncio.run(_examine(config, named, wanted == "all", page))
    places: dict[Remark, list[str]] = defaultdict(list)
    for place, remark in found:
        places[remark].append(place)
    # The worst come last, next to the prompt. Within a grade, those about this host alone come first.
    ranked = sorted(places, key=lambda remark: (-list(Grade).index(remark.grade), places[remark] != [_HERE]))
    if as_json:
        results = [_result(remark, places[remark]) for remark in reversed(ranked)]
        output.print_json(_DoctorReport(results, simulated))
    else:
        if simulated:
            output.say(output.SIMULATED)
        for remark in ranked:
            _say(remark, places[remark])
    grades = {remark.grade for remark in places}
    if Grade.PROBLEM in grades:
        return 1
    return 2 if Grade.UNKNOWN in grades else 0


def _result(remark: Remark, places: list[str]) -> _Result:
    nodes = [place for place in places if place != _HERE]
    return _Result(remark.grade, remark.about, remark.text, remark.fix or None, nodes)


def _say(remark: Remark, places: list[str]) -> None:
    where = []
    if _HERE in places:
        where.append("here")
    if nodes := [place for place in places if place != _HERE]:
        where.append(hostlist.brief(nodes, 60))
    grade = remark.grade if remark.grade is Grade.OK else remark.grade.upper()
    output.say(
        Toned((f"{grade:<8}", _TONES[remark.grade]), f" {remark.about:<12} {', '.join(where)}: {remark.text}")
    )
    if remark.fix:
        output.say(f"{'':22}{remark.fix}")


async def _examine(config: Config, named: list[str], everyone: bool, page: bool) -> tuple[_Found, bool]:
    """Run every check that this config allows. Also returns whether the fleet is simulated."""
    simulated = False
    found: _Found = [(_HERE, remark) for remark in _of_files(config)]
    try:
        Broker(config)
    except RailwatchError:
        return found, simulated
    role = names.role_of(doctor.subject_of(read_text(config.tls.cert))) if config.tls.cert else ""
    is_node = bool(role) and not role.startswith("role:")
    found += [(_HERE, remark) async for remark in broker_trials.examine(config, role)]
    is_reached = (Grade.OK, "broker") in (remark[:2] for _, remark in found)
    if local := await operations.local_agent(config):
        found += await _of_agents(config, [local[0]], HELM if config.kubernetes.enabled else SYSTEMD)
    elif is_node:
        fix = "Run doctor as root. If the agent is stopped, run `systemctl enable --now railwatch-agent`."
        found.append((_HERE, Remark(Grade.PROBLEM, "agent", "this node's agent is not responding", fix)))
    is_refused = (Grade.PROBLEM, "subscribe") in (remark[:2] for _, remark in found)
    snapshot = None
    if is_reached and not is_refused and not is_node:
        snapshot = await Viewer(config).look(named or None)
    # The demo's Slurm is not this machine's.
    if _uses_slurm(config, snapshot) and not (snapshot and snapshot.simulated):
        found += [(_HERE, remark) for remark in await prolog.examine(config.slurm)]
    if snapshot:
        simulated = snapshot.simulated
        advice = for_scheduler(snapshot.scheduler)
        found += [(_HERE, remark) async for remark in _of_monitor(config, snapshot, page, advice)]
        listed = named or list(snapshot.names)
        found += _of_contact(snapshot, listed, advice)
        live = [name for name in listed if snapshot.node(name).live and name != (local and local[0])]
        if live and (named or everyone):
            # An agent's limit is for Slurm's hooks. Under any other scheduler, only the monitor drains.
            has_hooks = snapshot.scheduler in ("", SLURM)
            monitor_status = await monitor_client.find(config) if has_hooks else None
            found += await _of_agents(
                config, live, advice, monitor_status.most_drained_share if monitor_status else 0.0
            )
    elif named or everyone or page:
        text = "--nodes and --page were skipped: they need a working broker and an operator's config"
        found.append((_HERE, Remark(Grade.UNKNOWN, "nodes", text)))
    return found, simulated


def _uses_slurm(config: Config, snapshot: Snapshot | None) -> bool:
    """The monitor's word counts for more than this config, which may be left from another set-up."""
    if snapshot and snapshot.scheduler:
        return snapshot.scheduler == SLURM
    return config.slurm.enabled


def _person_of(config: Config) -> str | None:
    return names.person_of(doctor.subject_of(read_text(config.tls.cert))) if config.tls.cert else None


def _of_files(config: Config) -> Iterator[Remark]:
    tls = config.tls
    now_unix_s = time.time()
    try:
        client_context(tls)
        Broker(config)
        if config.agent.node:
            require_subject(tls, config.agent.node)
    except RailwatchError as error:
        yield Remark(
            Grade.PROBLEM,
            "certificate",
            str(error),
            "Copy this role's folder, as `railwatch init` wrote it, here again.",
        )
        return
    if tls.ca:
        fix = "Run `railwatch init` with a new --dir, and copy every folder again."
        yield doctor.of_certificate("authority", read_text(tls.ca), now_unix_s, fix, "the CA certificate")
    if tls.cert:
        yield doctor.of_certificate(
            "certificate", read_text(tls.cert), now_unix_s, f"{RENEW} {_FROM_THE_CHART}"
        )
        try:
            revoked.require_unrevoked(tls, {doctor.subject_of(read_text(tls.cert))})
        except RailwatchError as error:
            person = _person_of(config)
            again = f"`railwatch init --operator {person}`" if person else "`railwatch init` again"
            fix = f"Run {again} on the host that has ca/, and copy this role's folder here. {_FROM_THE_CHART}"
            yield Remark(Grade.PROBLEM, "revocation", str(error), fix)
    secrets = filter(None, (tls.key, config.broker.password_file))
    yield from (doctor.exposed(str(path)) for path in secrets if is_exposed(path))


async def _of_monitor(
    config: Config, snapshot: Snapshot, page: bool, advice: Advice
) -> AsyncIterator[Remark]:
    fix = f"{advice.silent_monitor} Without the monitor, no one is paged."
    monitor_status = None if snapshot.monitor_silent else await monitor_client.find(config)
    if not monitor_status:
        if all(node.contact is Contact.NEVER for node in snapshot.nodes.values()):
            fix = f"No node is reporting either. Is '{config.cluster}' the right cluster name? {fix}"
        text = "the monitor is not reporting" if snapshot.monitor_silent else "no monitor has reported"
        yield Remark(Grade.PROBLEM, "monitor", text, fix)
        return
    notices = list(monitor_status.notices)
    try:
        await monitor_client.history(config, ["-"], 0)
    except RoleRefused as error:
        yield Remark(Grade.PROBLEM, "monitor", str(error), "Upgrade the monitor.")
    except RailwatchError as error:
        yield Remark(Grade.PROBLEM, "monitor", str(error), doctor.for_failed_call(error, "monitor"))
    else:
        yield Remark(Grade.OK, "monitor", "the monitor is responding")
        for name, refusal in (await monitor_client.try_webhooks(config) if page else {}).items():
            yield doctor.of_webhook(name, refusal)
        try:
            fabric = await monitor_client.fabric(config, monitor_status)
        except RailwatchError as error:
            yield Remark(Grade.WARNING, "fabric", f"the fabric is unknown: {error}")
        else:
            yield doctor.of_fabric(fabric, not set(notices).isdisjoint(fabric.notices))
            if fabric.switches and not snapshot.fabric:
                yield await broker_trials.of_fabric_topic(config)
            notices = [notice for notice in notices if notice not in fabric.notices]
    for notice in notices:
        yield Remark(Grade.PROBLEM, "monitor", clean(notice), advice.monitor_notice)
    if not monitor_status.webhooks:
        text = "the monitor has no webhook, so no one is paged if the broker goes down"
        yield Remark(Grade.WARNING, "monitor", text, advice.no_webhook)


def _of_contact(snapshot: Snapshot, listed: list[str], advice: Advice) -> Iterator[tuple[str, Remark]]:
    for node in map(snapshot.node, listed):
        if node.name_is_shared:
            fix = "Give each node its own nodes/NAME folder from `railwatch init`."
            yield node.name, Remark(Grade.PROBLEM, "reporting", "two agents use this node name", fix)
        elif node.live:
            yield node.name, Remark(Grade.OK, "reporting", "heartbeats are arriving")
        else:
            fix = advice.silent_agent
            if node.contact is not Contact.NEVER:
                fix += " If the node has left the cluster, run `railwatch retire NODE`."
            yield node.name, Remark(Grade.PROBLEM, "reporting", node.reason, fix)


async def _of_agents(config: Config, nodes: list[str], advice: Advice, drained_share: float = 0.0) -> _Found:
    async def examine(node: str, agent: "Stub") -> list[Remark]:
        answer = await agent.Examine(control_pb2.ExamineRequest(node=node), timeout=_EXAMINE_S)
        remarks = list(doctor.of_agent(answer, time.time(), drained_share, advice))
        return [*remarks, *doctor.of_revocations(answer.revoked, refused, advice)]

    refused = revoked.subjects(config.tls)
    found: _Found = []
    for node, answer in (await operations.on_each(config, nodes, examine)).items():
        if not isinstance(answer, RailwatchError):
            found += [(node, remark) for remark in answer]
        elif isinstance(answer, RoleRefused) and _person_of(config):
            text = "the agent is too old to accept a person's certificate"
            fix = "Upgrade the agent. Until then, use the shared operator/ folder for this node."
            found.append((node, Remark(Grade.PROBLEM, "agent", text, fix)))
        elif isinstance(answer, RoleRefused):
            found.append(
                (
                    node,
                    Remark(
                        Grade.UNKNOWN,
                        "agent",
                        "not checked: checking an agent needs an operator's certificate",
                    ),
                )
            )
        else:
            text = answer.cause if isinstance(answer, NodeError) else str(answer)
            fix = doctor.for_failed_call(answer, "agent")
            found.append((node, Remark(Grade.PROBLEM, "agent", text, fix)))
    return found
