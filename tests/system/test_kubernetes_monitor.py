"""The monitor and agents as processes, with Mosquitto and a real API server. No kubelet runs."""

import json
import signal

import pytest

from railwatch.schedulers.kubernetes.objects import CONDITION, TAINT
from railwatch.v1 import fleet_pb2
from tests.support import kubernetes_objects as objects
from tests.support.api_server import ApiServer
from tests.support.roots import xid
from tests.support.waiting import until

pytestmark = [pytest.mark.hosts, pytest.mark.waits]

LEAF = "fabric.topograph.run/tier-0"
UPGRADE = "nvidia.com/gpu-driver-upgrade-state"


class Watched:
    def __init__(self, cluster, server, agents="ab", environment=None, **settings):
        self.cluster, self.server = cluster, server
        server.empty()
        server.create(
            *(objects.node(name, {LEAF: "leaf1", "gpu": "yes"}) for name in "abc"), objects.node("cpu")
        )
        cluster.broker()
        self.bus = cluster.subscriber()
        own = {
            "enabled": True,
            "kubeconfig": str(server.kubeconfig),
            "poll_s": 0.5,
            "node_selector": {"gpu": "yes"},
        }
        self.monitor = cluster.monitor("--config", cluster.config("monitor", kubernetes=own | settings))
        self.agents = {name: cluster.agent(name, environment) for name in agents}

    def condition(self, name):
        conditions = self.server.get(f"nodes/{name}")["status"]["conditions"]
        return {each["type"]: (each["status"], each.get("reason")) for each in conditions}

    def has(self, name, status):
        return until(
            lambda: self.condition(name).get(CONDITION, ())[:1] == (status,), what=f"{name}: {status}"
        )

    def is_tainted(self, name):
        return any(
            each["key"] == TAINT for each in self.server.get(f"nodes/{name}")["spec"].get("taints", [])
        )

    def incidents(self, **wanted):
        events = (json.loads(each.payload) for each in self.bus.on("incidents"))
        return [each for each in events if wanted.items() <= each.items()]

    def last(self, topic, kind):
        return kind.FromString(b"".join(each.payload for each in self.bus.on(topic)[-1:]))


def test_by_default_a_fault_sets_the_condition_and_an_event_names_its_job_and_nothing_is_tainted(
    cluster, api_server
):
    site = Watched(cluster, api_server)
    api_server.create(objects.pod("llama-0", "a", labels={objects.JOB_LABEL: "llama"}))
    site.has("a", "False")
    site.has("c", "Unknown")
    until(lambda: site.bus.on("jobs/team.llama"))
    cluster.root("a").log(xid(79))
    site.has("a", "True")
    assert site.condition("a") == {"Ready": ("True", None), CONDITION: ("True", "Xid79")}
    assert list(site.condition("cpu")) == ["Ready"]
    until(lambda: "Affected jobs: team.llama" in api_server.kubectl("describe", "node", "a"))
    until(lambda: "if kubernetes.drain were true" in cluster.railwatch("kubernetes", "drains").stdout)
    assert not site.is_tainted("a")

    site.monitor.terminate()
    site.monitor.wait()
    cluster.monitor("--config", "monitor.toml")
    assert cluster.railwatch("faults", "clear", "a", "xid-79").returncode == 0
    site.has("a", "False")
    assert [each["reason"] for each in api_server.get("namespaces/default/events")["items"]] == ["Xid79"]


def test_the_topology_follows_the_labels_and_a_node_that_is_removed_is_not_lost(cluster, api_server):
    site = Watched(cluster, api_server, "abc")

    def leaves():
        return {each.name: list(each.nodes) for each in site.last("topology", fleet_pb2.Topology).switches}

    until(lambda: leaves() == {"leaf1": ["a", "b", "c"]})
    api_server.patch("nodes/c", metadata={"labels": {LEAF: "leaf2"}})
    until(lambda: leaves() == {"leaf1": ["a", "b"], "leaf2": ["c"]})

    for name in "cb":
        site.has(name, "False")
        site.agents[name].terminate()
        until(lambda name=name: b"stopped" in site.bus.on(f"nodes/{name}/presence")[-1].payload)
    # A node that loses its GPUs can lose its label too. And the agent of a still reports.
    api_server.patch("nodes/c", metadata={"labels": {"gpu": None}})
    until(lambda: "leaf2" not in leaves())
    for name in "ab":
        api_server.delete(f"nodes/{name}")
    until(lambda: list(site.last("roster", fleet_pb2.Roster).retired) == ["b"])
    assert list(site.last("roster", fleet_pb2.Roster).nodes) == ["a", "c"]
    assert not site.incidents()


def test_a_node_that_loses_its_label_and_then_its_agent_does_not_stay_healthy(cluster, api_server):
    site = Watched(cluster, api_server, "a")
    site.has("a", "False")

    def placed():
        return [name for each in site.last("topology", fleet_pb2.Topology).switches for name in each.nodes]

    until(lambda: "a" in placed())
    api_server.patch("nodes/a", metadata={"labels": {"gpu": None}})
    until(lambda: "a" not in placed())
    site.agents["a"].terminate()
    site.has("a", "Unknown")


def test_a_driver_upgrade_is_maintenance_and_a_persons_maintenance_outlives_it(cluster, api_server, nvml):
    site = Watched(cluster, api_server, environment=nvml.environment, drain=True)
    for name in "ab":
        site.has(name, "False")

    def maintenance(name):
        return site.bus.statuses(name)[-1].maintenance.note

    cluster.railwatch("maintenance", "start", "b", "--reason", "new fan")
    until(lambda: maintenance("b"))
    for name in "ba":
        api_server.patch(f"nodes/{name}", metadata={"labels": {UPGRADE: "pod-restart-required"}})
    assert "upgrading the driver" in until(lambda: maintenance("a"))
    for name in "ba":
        api_server.patch(f"nodes/{name}", metadata={"labels": {UPGRADE: "upgrade-done"}})
    until(lambda: not maintenance("a"))
    site.has("a", "False")
    assert (maintenance("b"), site.incidents()) == ("new fan", [])


@pytest.mark.timeout(400)
@pytest.mark.parametrize("outage", ["down", "frozen", "throttling"])
def test_an_outage_of_the_api_server_is_one_incident_and_delays_only_the_taint(cluster, outage):
    server = ApiServer(cluster)
    site = Watched(cluster, server, drain=True, most_drained_share=1)
    site.has("a", "False")
    cluster.root("b").log(xid(79))
    until(lambda: site.is_tainted("b"))

    if outage == "throttling":
        seat = server.throttle_the_monitor()
    else:
        server.process.send_signal(signal.SIGKILL if outage == "down" else signal.SIGSTOP)
    until(lambda: site.incidents(code="kubernetes-down"), 90)
    cluster.root("a").log(xid(79))
    until(lambda: site.incidents(subject="a"))
    (notice,) = site.last("standing", fleet_pb2.Standing).notices
    assert notice.startswith("cannot use Kubernetes") and ("throttling" in notice) == (outage == "throttling")

    if outage == "throttling":
        seat.close()
        server.kubectl("delete", "flowschema", "throttled")
    elif outage == "down":
        server.process.wait()
        server.start()
    else:
        server.process.send_signal(signal.SIGCONT)
    until(lambda: site.is_tainted("a") and site.incidents(code="kubernetes-down", event="cleared"), 90)
    site.has("a", "True")
    assert site.is_tainted("b")
    assert len({each["id"] for each in site.incidents()}) == 3


def test_a_config_without_credentials_gets_one_line(cluster):
    (cluster.folder / "kubeconfig").write_text("clusters: 7\n")
    config = cluster.config("monitor", kubernetes={"enabled": True, "kubeconfig": "kubeconfig"})
    assert cluster.monitor("--config", config).wait(60) == 2
    assert "cannot get Kubernetes credentials" in cluster.log("monitor")
