"""railwatch doctor"""

import asyncio
import contextlib
import ssl
import time
import uuid
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from typing import TYPE_CHECKING

from railwatch import names
from railwatch.bus.connection import Broker
from railwatch.bus.viewer import Viewer
from railwatch.config import BrokerConfig, Config
from railwatch.errors import RailwatchError
from railwatch.files import is_exposed, read_text
from railwatch.fleet.node import Contact
from railwatch.fleet.snapshot import Snapshot
from railwatch.leader import monitor, operate
from railwatch.text import clean
from railwatch.tls import client_context, require_subject
from railwatch.topology import hostlist
from railwatch.v1 import control_pb2
from railwatch.wire.topics import Topics
from railwatch_tui.commands import output
from railwatch_tui.setup import advice
from railwatch_tui.setup.advice import Grade, Remark

if TYPE_CHECKING:
    from railwatch.leader.agents import Stub

_ACL = "Copy broker/acl and broker/mosquitto.conf from `railwatch init` again, and restart Mosquitto."
# Enough to load torch from a shared file system.
_EXAMINE_S = 100.0
_Found = list[tuple[str, Remark]]


def run(config: Config, wanted: str | None, page: bool, as_json: bool) -> int:
    named = [] if wanted in (None, "all") else hostlist.nodes(wanted or "")
    if wanted not in (None, "all") and not named:
        raise RailwatchError("the hostlist is empty")
    alike: dict[Remark, list[str]] = defaultdict(list)
    for node, remark in asyncio.run(_examine(config, named, wanted == "all", page)):
        alike[remark].append(node)
    ranked = sorted(alike.items(), key=lambda item: (-list(Grade).index(item[0].grade), item[1] != [""]))
    if as_json:
        listed = [
            r._asdict() | {"mend": r.mend or None, "nodes": list(filter(None, own))} for r, own in ranked
        ]
        output.print_json({"remarks": listed[::-1]})
    # The worst come last, where the eye is.
    for remark, nodes in [] if as_json else ranked:
        where = ", ".join(["here"] * ("" in nodes) + [hostlist.brief(filter(None, nodes), 60)] * any(nodes))
        grade = remark.grade if remark.grade is Grade.OK else remark.grade.upper()
        output.say(
            f"{grade:<8} {remark.about:<12} {where}: {remark.text}",
            *[f"{'':22}{remark.mend}"] * bool(remark.mend),
        )
    grades = {remark.grade for remark in alike}
    return 1 if Grade.PROBLEM in grades else 2 if Grade.UNKNOWN in grades else 0


async def _examine(config: Config, named: list[str], everyone: bool, page: bool) -> _Found:
    found: _Found = [("", remark) for remark in _of_files(config)]
    try:
        Broker(config)
    except RailwatchError:
        return found
    role = advice.subject_of(read_text(config.tls.cert)) if config.tls.cert else ""
    is_node = bool(role) and not role.startswith("role:")
    found += [("", remark) async for remark in _of_broker(config, role)]
    is_reached = (Grade.OK, "broker") in (remark[:2] for _, remark in found)
    if local := await operate.local_agent(config):
        found += await _of_agents(config, [local[0]])
    elif is_node:
        mend = "Run this as root. If it is not running: systemctl enable --now railwatch-agent"
        found.append(("", Remark(Grade.PROBLEM, "agent", "it does not answer", mend)))
    if is_reached and not is_node:
        snapshot = await Viewer(config).look(named or None)
        found += [("", remark) async for remark in _of_monitor(config, snapshot, page)]
        listed = named or list(snapshot.names)
        found += _of_contact(snapshot, listed)
        live = [name for name in listed if snapshot.node(name).live and name != (local and local[0])]
        if live and (named or everyone):
            standing = await monitor.find(config)
            found += await _of_agents(config, live, standing.most_drained_share if standing else 0.0)
    elif named or everyone or page:
        text = "other nodes and pages take the broker, and an operator's config"
        found.append(("", Remark(Grade.UNKNOWN, "nodes", text)))
    return found


def _of_files(config: Config) -> Iterator[Remark]:
    tls, now_unix_s = config.tls, time.time()
    try:
        client_context(tls)
        Broker(config)
        if config.agent.node:
            require_subject(tls, config.agent.node)
    except RailwatchError as error:
        yield Remark(
            Grade.PROBLEM, "certificate", str(error), "Copy this role's folder from `railwatch init` again."
        )
        return
    if tls.ca:
        mend = "Run `railwatch init` with a new --dir, and copy every folder again."
        yield advice.of_certificate("authority", read_text(tls.ca), now_unix_s, mend)
    if tls.cert:
        yield advice.of_certificate("certificate", read_text(tls.cert), now_unix_s)
    secrets = filter(None, (tls.key, config.broker.password_file))
    yield from (advice.exposed(str(path)) for path in secrets if is_exposed(path))


async def _of_broker(config: Config, role: str) -> AsyncIterator[Remark]:
    """A broker drops what its ACL denies without a word, so this sees which empty messages come back."""
    broker, topics, name, heard = Broker(config), Topics(config.cluster), uuid.uuid4().hex[:16], set[str]()
    denied, allowed = f"{topics.root}doctor/{name}", topics.run(name)
    try:
        async with broker.connect(
            f"railwatch-doctor-{name}", lambda topic, *_: heard.add(topic)
        ) as connection:
            await connection.subscribe([denied, allowed], qos=1)
            for topic in (denied, allowed):
                await connection.publish(topic, b"", qos=1)
            await asyncio.sleep(0.5)
    except RailwatchError as error:
        mend = "On the broker's host, see `systemctl status mosquitto`, its log, and its firewall."
        if config.broker == BrokerConfig():
            mend = "No config names a broker. Give --config: a node's is /etc/railwatch/agent/railwatch.toml."
        yield Remark(Grade.PROBLEM, "broker", str(error), mend)
        return
    yield Remark(Grade.OK, "broker", f"{broker.address} takes this login")
    if broker.address.tls:
        with contextlib.suppress(OSError):
            _, writer = await asyncio.wait_for(
                asyncio.open_connection(*broker.address.at, ssl=client_context(config.tls)), 10
            )
            own = writer.get_extra_info("ssl_object").getpeercert(binary_form=True)
            writer.transport.abort()
            remark = advice.of_certificate("broker", ssl.DER_cert_to_PEM_cert(own), time.time())
            yield remark._replace(text=remark.text.replace("it", "its certificate", 1))
    if denied in heard and role:
        yield Remark(
            Grade.PROBLEM, "acl", "this role may write anywhere, so a node could speak for another", _ACL
        )
    elif denied in heard:
        yield Remark(
            Grade.WARNING, "acl", "there is none", "For more than one machine, use `railwatch init`."
        )
    elif allowed not in heard and role in (names.OPERATOR, names.MONITOR):
        text = f"this role may not read or write the cluster '{config.cluster}'"
        yield Remark(Grade.PROBLEM, "acl", text, f"Look at `cluster` in the config. {_ACL}")
    else:
        yield Remark(Grade.OK, "acl", "this role cannot write outside its own topics")


async def _of_monitor(config: Config, snapshot: Snapshot, page: bool) -> AsyncIterator[Remark]:
    mend = "See `systemctl status railwatch-monitor`. Without it, no incident pages anyone."
    if snapshot.monitor_silent or not (standing := await monitor.find(config)):
        if all(node.contact is Contact.NEVER for node in snapshot.nodes.values()):
            mend = f"No node is heard either: is the cluster called '{config.cluster}'? If so: {mend}"
        yield Remark(
            Grade.PROBLEM, "monitor", "it is silent" if snapshot.monitor_silent else "none is heard", mend
        )
        return
    try:
        await monitor.history(config, ["-"], 0)
    except RailwatchError as error:
        yield Remark(Grade.PROBLEM, "monitor", str(error), "Open its port, or set monitor.advertise.")
    else:
        yield Remark(Grade.OK, "monitor", "it answers")
        for name, refusal in (await monitor.try_webhooks(config) if page else {}).items():
            yield advice.of_webhook(name, refusal)
    for notice in standing.notices:
        yield Remark(Grade.PROBLEM, "monitor", clean(notice), "See `journalctl -u railwatch-monitor`.")
    if not standing.webhooks:
        mend = "Add [[monitor.webhooks]] to its config."
        yield Remark(Grade.WARNING, "monitor", "it has no webhook, so a dead broker would page no one", mend)


def _of_contact(snapshot: Snapshot, listed: list[str]) -> Iterator[tuple[str, Remark]]:
    for node in map(snapshot.node, listed):
        if node.twinned or any(each.code == "node-twinned" for each in node.findings):
            mend = "Give each node its own folder from `railwatch init`."
            yield node.name, Remark(Grade.PROBLEM, "reporting", "two agents have this name", mend)
        elif node.live:
            yield node.name, Remark(Grade.OK, "reporting", "it is heard")
        else:
            mend = "On it, run `railwatch doctor --config /etc/railwatch/agent/railwatch.toml`."
            mend += " If it has left, `railwatch retire` it." * (node.contact is not Contact.NEVER)
            yield node.name, Remark(Grade.PROBLEM, "reporting", node.reason, mend)


async def _of_agents(config: Config, nodes: list[str], drained_share: float = 0.0) -> _Found:
    async def examine(node: str, agent: "Stub") -> list[Remark]:
        answer = await agent.Examine(control_pb2.ExamineRequest(node=node), timeout=_EXAMINE_S)
        return list(advice.of_agent(answer, time.time(), drained_share))

    found: _Found = []
    for node, answer in (await operate.on_each(config, nodes, examine)).items():
        if not isinstance(answer, RailwatchError):
            found += [(node, remark) for remark in answer]
        elif "operator's certificate" in str(answer):
            found.append(
                (node, Remark(Grade.UNKNOWN, "agent", "examining it takes an operator's certificate"))
            )
        else:
            text, mend = str(answer).removeprefix(f"{node}: "), "Open its port, or set agent.advertise."
            found.append((node, Remark(Grade.PROBLEM, "agent", text, mend)))
    return found
