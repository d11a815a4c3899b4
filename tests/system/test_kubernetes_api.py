"""The `Kubernetes` scheduler against a real API server and scheduler, with no kubelet."""

import asyncio
import time
from unittest import mock

import pytest

from railwatch.errors import RailwatchError
from railwatch.schedulers.base import RESERVED_S
from railwatch.schedulers.kubernetes import mirror, probe_pods
from railwatch.schedulers.kubernetes.api import Refused
from railwatch.schedulers.kubernetes.objects import CONDITION, TAINT
from railwatch.wire.acts import Actor
from railwatch_monitor.liveness import Liveness
from tests.support import kubernetes_objects as objects
from tests.support.api_server import PROBES
from tests.support.drain_rig import DrainRig
from tests.support.roots import xid
from tests.support.scheduling import monitor_of
from tests.support.sites import KubernetesSite
from tests.support.waiting import eventually

pytestmark = [pytest.mark.hosts, pytest.mark.waits]

REASON = "railwatch: xid-79"


@pytest.fixture
async def site(api_server):
    async with KubernetesSite(api_server).running() as site:
        await site.scheduler.nodes()
        yield site


def taints(site, name):
    return {
        each["key"]: each.get("value") for each in site.server.get(f"nodes/{name}")["spec"].get("taints", [])
    }


# In these, the loop does not run between the other's change and our call, so our copy is out of date.
async def test_a_taint_that_another_has_just_added_outlives_ours(site):
    site.server.kubectl("taint", "node", "n0", "theirs=1:NoExecute")
    await site.scheduler.drain("n0", REASON)
    assert taints(site, "n0") == {"theirs": "1", TAINT: "fault"}
    site.server.kubectl("taint", "node", "n0", "theirs-", "later=2:NoSchedule")
    await site.scheduler.resume("n0")
    assert taints(site, "n0") == {"later": "2"}
    assert "annotations" not in site.server.get("nodes/n0")["metadata"]


@pytest.mark.parametrize("call", ["resume", "undrain", "drain", "remove_tag"])
async def test_a_drain_that_a_person_has_just_made_or_taken_over_is_left_alone(site, call):
    if call in ("resume", "undrain"):
        await site.scheduler.drain("n0", REASON)
    site.server.kubectl("taint", "node", "n0", "--overwrite", f"{TAINT}=mine:NoSchedule")
    arguments = {"drain": ("n0", REASON), "remove_tag": (["n0"],)}.get(call, ("n0",))
    with pytest.raises(RailwatchError, match="has just changed"):
        await getattr(site.scheduler, call)(*arguments)
    assert taints(site, "n0") == {TAINT: "mine"}


async def test_a_return_does_not_remove_a_takeover_that_came_after_the_poll(site):
    await site.scheduler.drain("n0", REASON)
    await site.scheduler.nodes()
    site.server.kubectl("taint", "node", "n0", "--overwrite", f"{TAINT}=mine:NoSchedule")
    await eventually(lambda: site.scheduler.node_store.objects["n0"].spec.taints[0].value == "mine")
    with pytest.raises(RailwatchError, match="has just changed"):
        await site.scheduler.resume("n0")


async def test_anothers_cordon_outlives_a_fault_its_repair_and_a_return_by_hand(site, tmp_path, monkeypatch):
    rig = DrainRig(tmp_path, monkeypatch, site)
    await rig.step(15)
    await site.block_resume("n0")
    await rig.break_and_reboot("n0")
    await rig.step(15)
    assert "kubectl uncordon n0" in (await rig.monitor.manual_drains.resume(["n0"], "", Actor("ana")))["n0"]
    assert (rig.drained, rig.checked) == (["n0"], [])
    await site.scheduler.resume("n0")
    assert site.server.get("nodes/n0")["spec"] == {"unschedulable": True}


async def test_a_monitor_that_does_not_see_the_fleet_keeps_a_true_condition(site, tmp_path, monkeypatch):
    async def statuses():
        await monitor.kubernetes.publish_conditions()
        return [site.server.get(f"nodes/{name}")["status"]["conditions"] for name in ("n0", "n1")]

    for name, status in (("n0", "True"), ("n1", "False")):
        await site.scheduler.set_condition(name, {"type": CONDITION, "status": status})
    monitor = monitor_of(tmp_path, site.config, site.scheduler)
    for expected in (["True", "False"], ["True", "Unknown"]):
        assert [
            own["status"] for each in await statuses() for own in each if own["type"] == CONDITION
        ] == expected
        monkeypatch.setattr(Liveness, "broker_is_down", True)


async def test_a_drain_by_hand_without_the_right_says_how_to_get_it(site):
    site.client._client._client.headers["Impersonate-User"] = "nobody"
    with pytest.raises(RailwatchError, match="Set `drain: true`"):
        await site.scheduler.drain("n0", "bad fan (ana)")


async def test_an_operators_drain_is_not_undone(site, tmp_path, monkeypatch):
    rig = DrainRig(tmp_path, monkeypatch, site)
    assert await rig.monitor.manual_drains.drain(["n1"], "bad fan", Actor("ana")) == {}
    rig.agents["n0"].log(xid(79))
    await rig.step(15)
    assert (taints(site, "n1"), rig.states["n1"].reason, rig.drained) == (
        {TAINT: "operator"},
        "bad fan (ana)",
        ["n0"],
    )


async def test_lists_come_in_pages_and_a_watch_resumes_without_one(api_server, monkeypatch, caplog):
    monkeypatch.setattr(mirror, "_PAGE", 3)
    monkeypatch.setattr(mirror, "_WATCH_S", 0.7)
    caplog.set_level("INFO", "httpx2")

    def requests(word):
        return [line for line in caplog.messages if "/nodes?" in line and word in line]

    async with KubernetesSite(api_server).running() as site:
        assert len(await site.scheduler.nodes()) == 8
        await eventually(lambda: len(requests("watch=true")) >= 3)
        await site.block_resume("n7")
        assert len(requests("limit=3")) == 3


# Python ends a line at U+0085. And the server writes each < as six characters, which makes over 1 MiB.
@pytest.mark.parametrize("text", ["next\u0085line", "<" * 200_000], ids=["line break", "large"])
async def test_no_text_in_a_pod_breaks_the_watch(site, text, caplog):
    caplog.set_level("INFO", "httpx2")
    pod = objects.pod("odd", "n0")
    pod["metadata"]["annotations"] = {"note": text}
    site.server.create(pod)
    await site.start_job(["n1"])
    assert {each.job.id for each in await site.scheduler.jobs({"n0", "n1"})} == {"team.odd", "team.llama"}
    assert not [line for line in caplog.messages if "/v1/pods?limit=500" in line]


async def test_a_watch_does_not_wait_for_a_version_from_before_a_restore_of_etcd(api_server, monkeypatch):
    monkeypatch.setattr(mirror, "_WATCH_S", 0.7)
    async with KubernetesSite(api_server).running() as site:
        await site.scheduler.nodes()
        site.scheduler.node_store.objects["n0"].metadata.resourceVersion = "999999999"
        site.scheduler._node_mirror._version = "999999999"
        await eventually(lambda: site.scheduler._node_mirror._version != "999999999")
        await site.block_resume("n0")


async def test_a_node_that_loses_its_label_during_its_repair_has_still_had_one_drain(
    site, tmp_path, monkeypatch
):
    rig = DrainRig(tmp_path, monkeypatch, site)
    await rig.step(15)
    await rig.break_and_reboot("n0")
    others = {name: state for name, state in rig.states.items() if name != "n0"}
    with mock.patch.object(site.scheduler, "nodes", return_value=others):
        await rig.step()
    await rig.step(15)
    assert rig.drained == []


async def test_nodes_whose_condition_is_refused_do_not_hold_up_the_others(site, tmp_path, monkeypatch):
    rig = DrainRig(tmp_path, monkeypatch, site)
    await rig.step(15)
    written = []

    async def set_condition(node, _):
        if node != "n7":
            raise Refused("denied by a webhook", 403)
        written.append(node)

    monkeypatch.setattr(site.scheduler, "set_condition", set_condition)
    monkeypatch.setattr(rig.monitor._liveness, "is_current", lambda _: True)
    with pytest.raises(Refused):
        await rig.monitor.kubernetes.publish_conditions()
    assert written == ["n7"]


async def test_a_placeholder_takes_all_gpus_and_only_a_job_of_any_priority_preempts_it(site):
    assert await site.scheduler.reserve("run", ["n0", "n1"]) == {}
    own = {pod["spec"]["nodeName"]: pod for pod in site.server.placeholders()}
    assert own["n0"]["spec"]["containers"][0]["resources"]["requests"] == {objects.GPU: "8"}
    assert (await site.scheduler.nodes())["n0"].idle

    site.server.patch("nodes/n0", metadata={"labels": {"pick": "me"}})
    site.server.create(objects.pod("job", gpus=1, nodeSelector={"pick": "me"}))
    pods = site.scheduler.probe_pods
    assert [pod.node for pod in await eventually(pods.preempted)] == ["n0"]
    await site.wait_for(lambda states: states["n0"].planned)
    assert [each.nodes for each in await site.scheduler.reservations()] == [["n1"]]
    await site.settle()
    await site.wait_for(lambda states: states["n0"].word == "allocated")

    await site.scheduler.unreserve("run")
    await eventually(lambda: all(pod.is_being_deleted for pod in pods._store.placeholders.values()))
    assert pods.preempted() == []


async def test_a_job_that_got_the_node_first_keeps_it(site, monkeypatch):
    monkeypatch.setattr(probe_pods, "_BIND_PATIENCE_S", 5)
    await site.start_job(["n0"])
    refused = await site.scheduler.reserve("run", ["n0"])
    assert "Insufficient nvidia.com/gpu" in refused["n0"]
    assert site.server.placeholders() == []
    assert "deletionTimestamp" not in site.server.get("namespaces/team/pods/llama-n0")["metadata"]


async def test_a_placeholder_that_has_ended_or_is_not_renewed_has_expired(site):
    pods = site.scheduler.probe_pods
    for run_id, name in (("renewed", "n0"), ("forgotten", "n1"), ("ended", "n2")):
        await site.scheduler.reserve(run_id, [name])
    (ended,) = (pod for pod in site.server.placeholders() if pod["spec"]["nodeName"] == "n2")
    site.server.patch(
        f"namespaces/{PROBES}/pods/{ended['metadata']['name']}/status", status={"phase": "Succeeded"}
    )
    assert [pod.run_id for pod in await eventually(lambda: pods.expired(time.monotonic()))] == ["ended"]
    await asyncio.sleep(0.01)
    before_s = time.monotonic()
    await site.scheduler.prolong("renewed")
    assert {pod.run_id for pod in pods.expired(before_s + RESERVED_S)} == {"forgotten", "ended"}
