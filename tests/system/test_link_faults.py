"""A real monitor, OpenSM and infiniband-diags, on the public 40-switch capture in ibsim."""

import json

import pytest

from railwatch.topology.formats import ibnetdiscover
from tests.support import ibsim
from tests.support.waiting import until

pytestmark = [pytest.mark.hosts, pytest.mark.waits]

LEAF = 0x2C5EAB0300B87B40
# It holds each sweep until the test allows one, so that the test can count them.
GATE = """#!/bin/sh
cd "{folder}"
touch waiting
until [ -e go ]; do sleep 0.02; kill -0 $PPID || exit 1; done
rm waiting go
exec "{tool}" "$@"
"""


class Site:
    def __init__(self, cluster, simulator):
        self.cluster = cluster
        self.gate = cluster.folder / "gate"
        self.gate.mkdir()
        script = self.gate / "ibnetdiscover"
        script.write_text(GATE.format(folder=self.gate, tool=simulator.bin / "ibnetdiscover"))
        script.chmod(0o755)
        self.path = f"{self.gate}:{simulator.path}"
        self.subscriber = cluster.subscriber()
        self.event_ids = set()
        self.start()

    def start(self):
        (self.gate / "waiting").unlink(missing_ok=True)
        config = self.cluster.config("monitor", monitor={"fabric_poll_s": 1})
        self.monitor = self.cluster.monitor("--config", config, environment={"PATH": self.path})

    def sweep(self):
        """Returns once the monitor has asked for the next one."""
        until((self.gate / "waiting").exists, what="the monitor's next sweep")
        (self.gate / "go").touch()
        until(lambda: not (self.gate / "go").exists(), what="the sweep's start")
        until((self.gate / "waiting").exists, what="the sweep's end")

    def new_events(self):
        events = (json.loads(message.payload) for message in self.subscriber.on("incidents"))
        return list(
            {each["event_id"]: each for each in events if each["event_id"] not in self.event_ids}.values()
        )

    def only_event(self):
        [event] = until(self.new_events, what="an incident's event")
        self.event_ids.add(event["event_id"])
        return event

    def assert_cleared(self, raised):
        event = self.only_event()
        assert (event["event"], event["id"]) == ("cleared", raised["id"])


def test_each_fault_is_one_incident_that_names_its_ends_and_clears(cluster, tmp_path):
    fabric = ibnetdiscover.read_fabric(ibsim.public_capture(), tmp_path)
    uplinks = {link.near.port: link for link in fabric.uplinks[LEAF]}
    cluster.broker()
    with ibsim.running(tmp_path / "ibsim") as simulator:
        simulator.set_counter(LEAF, 37, 1234)
        simulator.set_counter(LEAF, 38, 200, "LinkDownedCounter")
        site = Site(cluster, simulator)
        for _ in range(3):
            site.sweep()
        report = cluster.json("fabric", "show")[1]
        assert len(report["switches"]) == 40
        assert {link["state"] for link in report["links"]} == {"up"}
        assert site.new_events() == []

        simulator.unlink(LEAF, 35)
        site.sweep()
        raised = site.only_event()
        assert (raised["code"], raised["subject"]) == ("link-down", uplinks[35].name)
        assert (raised["severity"], raised["node_count"]) == ("warning", len(fabric.hosts_on[LEAF]))
        simulator.relink(LEAF, 35)
        site.sweep()
        site.assert_cleared(raised)

        simulator.set_counter(LEAF, 37, 1734)
        site.sweep()
        raised = site.only_event()
        assert (raised["code"], raised["subject"]) == ("link-errors", uplinks[37].name)
        assert "500 symbol errors" in raised["summary"]
        until(lambda: site.sweep() or site.new_events(), what="the end of the errors")
        site.assert_cleared(raised)

        spine = uplinks[35].far
        simulator.remove_switch(spine.guid)
        site.sweep()
        raised = site.only_event()
        assert (raised["code"], raised["subject"]) == ("switch-down", spine.name)
        simulator.restore_switch(spine.guid)
        site.sweep()
        site.assert_cleared(raised)

        # Only what the monitor has stored can show that this leaf is missing.
        site.monitor.terminate()
        site.monitor.wait()
        leaf = max(guid for guid, tier in fabric.tiers.items() if tier == 0 and guid != LEAF)
        simulator.remove_switch(leaf)
        site.start()
        site.sweep()
        raised = site.only_event()
        assert (raised["code"], raised["subject"]) == ("switch-down", fabric.switch_names[leaf])
        assert raised["severity"] == "critical"
        simulator.restore_switch(leaf)
        site.sweep()
        site.assert_cleared(raised)
        assert cluster.json("faults", "list")[1]["faults"] == []
