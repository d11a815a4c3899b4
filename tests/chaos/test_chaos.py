"""Promises 2 and 4 under fire. `make chaos` runs the long form."""

import asyncio
import json
import os
import time

import pytest

from railwatch.bus.viewer import Viewer
from railwatch.v1 import node_pb2
from tests.chaos.injector import KINDS, Injector
from tests.chaos.rig import CRITICAL_XID, NODES, Rig

pytestmark = [pytest.mark.hosts, pytest.mark.timeout(3600)]

ROUNDS, SEED = (int(os.environ.get(f"RAILWATCH_CHAOS_{name}", 2)) for name in ("ROUNDS", "SEED"))
# It forgets what was queued while there was no connection.
BROKEN_OUTBOX = """
from railwatch.bus.outbox import Outbox
deliver = Outbox.deliver
def forgetful(self, connection):
    self._waiting.clear()
    return deliver(self, connection)
Outbox.deliver = forgetful
"""


def picture(snapshot):
    return {
        name: (node.health, node.drain, sorted((fault.id, fault.state) for fault in node.faults))
        for name, node in snapshot.nodes.items()
    } | {"shared": sorted(fault.code for fault in snapshot.shared)}


def breaches(rig, planted, early):
    """Judged by the injector's record alone."""
    alerts, critical = rig.pager.alerts(), {each for each in planted if each.code == f"xid-{CRITICAL_XID}"}
    heard = {(each["node"], each["pci"], each["code"], each["event"]) for each in alerts}
    due = {(*each, "raised") for each in planted} | {(*each, "cleared") for each in set(planted) - critical}
    victims, posted = {each.node for each in critical}, rig.webhook.bodies()
    published = [json.loads(message.payload) for message in rig.pager.on("incidents")]
    latest = {each["id"]: each for each in {each["event_id"]: each for each in posted}.values()}
    drains = {(each["node"], each["pci"], each["code"]) for each in alerts if each["drain"]}
    found = {
        "lost alerts": due - heard,
        "false drains": drains - critical | rig.slurm.drained().keys() - victims,
        "false pages to drain": {each["subject"] for each in (*posted, *published) if each["drain"]}
        - victims,
        "missed drains": victims - rig.slurm.drained().keys(),
        "cleared by mistake": {each for each in critical if (*each, "cleared") in heard},
        "lost incidents": {each["event_id"] for each in posted} ^ {each["event_id"] for each in published},
        "wrong open incidents": {each["subject"] for each in latest.values() if each["event"] != "cleared"}
        ^ victims,
        "wrong health": {
            name
            for name, node in early.snapshot().nodes.items()
            if (node.health, len(node.faults))
            != ("unhealthy" if name in victims else "healthy", sum(each.node == name for each in critical))
        },
    }
    return {name: own for name, own in found.items() if own}


async def storm(cluster, rounds, patience_s, environment=None):
    rig = Rig(cluster, environment or {})
    early, injector = Viewer(rig.viewer_config), Injector(rig, SEED)
    following = asyncio.create_task(early.follow())
    try:
        await rig.start()
        await injector.run(rounds)
        deadline_s = time.monotonic() + patience_s
        while (found := breaches(rig, injector.planted, early)) and time.monotonic() < deadline_s:
            await asyncio.sleep(2)
        late = await Viewer(rig.viewer_config).look()
        if picture(late) != picture(early.snapshot()):
            found["viewers that disagree"] = picture(late), picture(early.snapshot())
        assert [name for name, process in rig.processes.items() if process.poll() is not None] == []
        return rig, injector, found
    finally:
        following.cancel()
        rig.close()


async def test_no_alert_is_lost_no_sound_node_is_drained_and_viewers_agree(cluster):
    rig, injector, found = await storm(cluster, ROUNDS, 120)
    now_s = time.time() - time.monotonic()
    statuses = [
        (node_pb2.Status.FromString(m.payload), m)
        for node in NODES
        for m in rig.pager.on(f"nodes/{node}/status")
    ]
    felt = {
        "statuses from a stepped clock": sum(s.sent_unix_s - now_s - m.monotonic_s > 20 for s, m in statuses),
        "full disks": sum(cluster.log(node).count("not being saved") for node in NODES),
        "lost nodes": len({each["event_id"] for each in rig.pager.alerts(code="node-lost", event="raised")}),
    }
    print(f"seed {SEED}: {injector.done.total()} injections {dict(injector.done)}")
    print(f"{len(injector.planted)} faults planted, {len(rig.pager.alerts())} alerts heard; {felt}")
    assert found == {}
    assert injector.done == {kind: ROUNDS * share for kind, (share, *_) in KINDS.items()}
    # In a short run, a harm may pass unfelt.
    assert ROUNDS < 10 or all(felt.values())


async def test_a_broken_outbox_is_caught(cluster):
    (cluster.folder / "sitecustomize.py").write_text(BROKEN_OUTBOX)
    *_, found = await storm(cluster, 1, 25, {"PYTHONPATH": str(cluster.folder)})
    assert "lost alerts" in found
