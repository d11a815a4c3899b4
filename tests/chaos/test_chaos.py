"""No wrong drain, and no lost alert or page, while processes and links fail. `make chaos` runs longer."""

import asyncio
import json
import os
import time
from collections import Counter

import pytest

from railwatch.bus.viewer import Viewer
from railwatch.v1 import node_pb2
from tests.chaos.injector import KINDS, ROUND_S, Injector
from tests.chaos.planter import BROKEN, UNCABLED, Planter
from tests.chaos.rig import NODES, SWITCH_PORT, Rig

pytestmark = [pytest.mark.hosts, pytest.mark.waits, pytest.mark.timeout(3600)]

ROUNDS, SEED = (int(os.environ.get(f"RAILWATCH_CHAOS_{name}", 2)) for name in ("ROUNDS", "SEED"))
BOUNCE_CODES = ("port-bounced", "switch-ports")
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


def breaches(rig, planter, early):
    """Judged by the planter's record alone."""
    alerts, posted = rig.pager.alerts(), rig.webhook.bodies()
    published = [json.loads(message.payload) for message in rig.pager.on("incidents")]
    cable = UNCABLED, "0000:f1:00.0", "port-down"
    lasting, passing = {*planter.lasting, cable}, {*planter.brief, *planter.cured}
    critical = {*lasting, *planter.cured}
    received = {(each["node"], each["pci"], each["code"], each["event"]) for each in alerts}
    due = {(*each, "raised") for each in lasting | passing} | {(*each, "cleared") for each in passing}
    # An agent cannot tell its switch's fault from its cable's. Only the monitor can.
    to_drain = {(a["node"], a["pci"], a["code"]) for a in alerts if a["drain"] and a["device"] != SWITCH_PORT}
    drains_due = Counter(node for node, *_ in planter.cured) + Counter((BROKEN, UNCABLED))
    paged = rig.paged_to_drain()
    faults_due = Counter(node for node, *_ in lasting)
    faults = {
        name: sum(fault.code != "port-bounced" for fault in node.faults)
        for name, node in early.snapshot().nodes.items()
        if node.live and node.drain == (name in faults_due)
    }
    # A switch's bounce stays open, as a warning, for a minute.
    open_incidents = {name for name, code in rig.open_incidents().items() if code not in BOUNCE_CODES}
    found = {
        "lost alerts": due - received,
        "false alerts to drain": to_drain - critical,
        "cleared by mistake": {each for each in lasting if (*each, "cleared") in received},
        "missed pages": {*planter.cured, cable, *planter.lasting[:1]} - paged,
        "false pages to drain": paged - critical,
        "lost incidents": {each["event_id"] for each in posted} ^ {each["event_id"] for each in published},
        "wrong open incidents": open_incidents ^ {BROKEN, UNCABLED},
        "false drains": rig.ever_drained() - drains_due,
        "missed drains": drains_due - rig.ever_drained(),
        "wrongly in or out of service": rig.slurm.drained().keys() ^ {BROKEN, UNCABLED},
        "still awaited": dict(planter.awaited),
        "wrong health": {name for name in NODES if faults.get(name) != faults_due[name]},
    }
    return {name: own for name, own in found.items() if own}


async def storm(cluster, rounds, patience_s, environment=None):
    rig = Rig(cluster, environment or {})
    early, planter = Viewer(rig.viewer_config), Planter(rig, SEED)
    injector = Injector(rig, SEED, planter.log_xid)
    tasks = [asyncio.create_task(early.follow())]
    try:
        await rig.start()
        tasks.append(planting := asyncio.create_task(planter.run(rounds * ROUND_S)))
        await injector.run(rounds)
        planter.is_storm_over = True
        deadline_s = time.monotonic() + patience_s
        await asyncio.wait([planting], timeout=patience_s)
        if planting.done():
            planting.result()
        while True:
            found = breaches(rig, planter, early)
            if not found:
                late = await Viewer(rig.viewer_config).look()
                if picture(late) != picture(early.snapshot()):
                    found["viewers that disagree"] = picture(late), picture(early.snapshot())
            if not found or time.monotonic() >= deadline_s:
                break
            await asyncio.sleep(2)
        assert {name for name, process in rig.processes.items() if process.poll() is not None} <= rig.dead
        return rig, injector, planter, found
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        rig.close()


async def test_no_alert_page_or_drain_is_lost_no_healthy_node_is_drained_and_viewers_agree(cluster):
    rig, injector, planter, found = await storm(cluster, ROUNDS, 300)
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
    felt["pages for the switch"] = sum(
        e["code"] == "switch-ports" and e["event"] == "raised" for e in rig.events()
    )
    xids = len(planter.brief) + len(planter.lasting) + len(planter.cured)
    print(f"seed {SEED}: {injector.done.total()} injections {dict(injector.done)}")
    print(f"{xids} Xids and {dict(planter.done)} planted, {len(rig.pager.alerts())} alerts received; {felt}")
    assert found == {}
    assert injector.done == {kind: ROUNDS * share for kind, (share, *_) in KINDS.items()}
    assert planter.done["returns by the monitor"] == 2
    # In a short run, a harm may pass unfelt.
    assert ROUNDS < 10 or all(felt.values())


async def test_a_broken_outbox_is_caught(cluster):
    (cluster.folder / "sitecustomize.py").write_text(BROKEN_OUTBOX)
    *_, found = await storm(cluster, 1, 25, {"PYTHONPATH": str(cluster.folder)})
    assert "lost alerts" in found
