"""From the kubelet's list to the pods that hold accelerators, and to whether the node is idle."""

import asyncio
import contextlib
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from railwatch.config import KubernetesConfig
from railwatch.errors import Busy, RailwatchError
from railwatch.formats import pod_resources_pb2 as pb
from railwatch.node.view import Pod, PodListing
from railwatch.readings import Device, Kind, Process
from railwatch.runtime.tasks import first_of
from railwatch_agent.collectors import pods
from railwatch_agent.job_follower import JobFollower
from railwatch_agent.probes.idle import why_unknown
from railwatch_agent.probes.lease import Lease
from tests.agent.test_metrics import POWER, SHARE, page, series
from tests.agent.test_state import started
from tests.support.nodes import Watched, gpu, npu
from tests.support.waiting import until

UID = "0f4c2a9e-7b1d-4c55-9e0a-3d2f6b8a1c77"
LLAMA = Pod("team-a.llama-0", "team-a", "llama-0", {"gpu1": "main"})


def given(resource, *ids, name="llama-0", namespace="team-a"):
    """A resource with no slash is a DRA driver."""
    container = pb.Container(name="main")
    if "/" in resource:
        container.devices.add(resource=resource, ids=ids)
    else:
        container.claims.add(devices=[pb.ClaimedDevice(driver=resource, name=each) for each in ids])
    return pb.Pod(name=name, namespace=namespace, containers=[container])


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def gpus():
    devices = [gpu(0), gpu(1)]
    for index, device in enumerate(devices):
        device.info["uuid"] = f"GPU-a{index}-0f"
    devices[1].partitions = ["MIG-b1-0f"]
    return devices


@pytest.fixture
def collector(tmp_path):
    (tmp_path / f"var/log/pods/team-a_llama-0_{UID}").mkdir(parents=True)
    config = KubernetesConfig(pod_resources_socket=tmp_path / "k.sock")
    return pods.Collector(tmp_path, config)


def listed(collector, devices, *answer, now_s=0):
    return collector.listing_of(pb.PodList(pods=answer), devices, now_s)


@pytest.mark.parametrize(
    ("resource", "device_id"),
    [
        ("nvidia.com/gpu", "GPU-a1-0f"),
        ("nvidia.com/gpu.shared", "GPU-a1-0f::3"),
        ("nvidia.com/mig-1g.10gb", "MIG-b1-0f"),
        ("nvidia.com/gpu", "MIG-b1-0f::0"),
        ("nvidia.com/gpu", "MIG-GPU-a1-0f/7/0"),
        ("gpu.nvidia.com", "gpu-0"),
        ("gpu.nvidia.com", "gpu-0-mig-1g10gb-19-0"),
        ("amd.com/gpu", "0000:28:00.0"),
        ("amd.com/cpx_nps4", "amdgpu_xcp_9"),
        ("gpu.amd.com", "gpu-10-137"),
    ],
)
def test_each_form_of_id_names_its_gpu(collector, tmp_path, resource, device_id):
    for address, minor in (("0000:18:00.0", 1), ("0000:28:00.0", 0)):
        text = f"Model: \t\t H100\nDevice Minor: \t {minor}\nGPU Excluded:\t No\n"
        write(tmp_path / f"proc/driver/nvidia/gpus/{address}/information", text)
    write(tmp_path / "sys/devices/platform/amdgpu_xcp_9/drm/renderD137/dev")
    for node, (location, minor) in enumerate(((0x1800, 128), (0x2801, 137))):
        text = f"location_id {location}\ndrm_render_minor {minor}\n"
        write(tmp_path / pods.pod_device_ids.amd_kfd.KFD / f"topology/nodes/{node}/properties", text)
    assert listed(collector, gpus(), given(resource, device_id)).pods == (LLAMA,)


@pytest.mark.parametrize(
    ("resource", "device_id"),
    [("nvidia.com/gpu", "1"), ("nvidia.com/gpu", ""), ("gpu.nvidia.com", "gpu-1"), ("", "")],
)
def test_an_id_that_is_not_understood_names_no_device_and_still_counts(collector, resource, device_id):
    (pod,) = listed(collector, gpus(), given(resource, device_id)).pods
    assert (pod.devices, pod.has_unmapped) == ({}, True)


def test_a_tpu_is_found_by_its_device_file(collector, tmp_path):
    chips = [Device(f"0000:00:0{n}.0", f"tpu{n - 4}", Kind.TPU, f"0000:00:0{n}.0") for n in (4, 5)]
    bus = tmp_path / "sys/bus/pci/devices"
    write(bus / "0000:00:04.0/accel/accel1/dev")
    write(bus / "0000:00:05.1/vendor")
    (bus / "0000:00:05.1/iommu_group").symlink_to("../../../kernel/iommu_groups/0")
    for file, label in (("accel1", "tpu0"), ("0", "tpu1")):
        assert [*listed(collector, chips, given("google.com/tpu", file)).pods[0].devices] == [label]


def test_ascends_ids_are_believed_only_for_a_whole_node_and_otherwise_its_processes(collector, tmp_path):
    npus = [npu(index=0), npu(index=1)]
    (pod,) = listed(collector, npus, given("huawei.com/Ascend910", "Ascend910-1", "Ascend910-0")).pods
    assert (set(pod.devices), pod.has_unmapped) == ({"npu0", "npu1"}, False)
    one = given("huawei.com/Ascend910", "Ascend910-0")
    (pod,) = listed(collector, npus, one).pods
    assert (pod.devices, pod.has_unmapped) == ({}, True)
    write(tmp_path / "proc/7/cgroup", f"0::/kubepods/burstable/pod{UID}/abc\n")
    npus[1].processes = [Process(7, "python", 1)]
    assert listed(collector, npus, one).pods[0].pids == {7}
    # Its process may die of a fault before that is judged.
    npus[1].processes = []
    (pod,) = listed(collector, npus, one).pods
    assert ([*pod.devices], pod.has_unmapped) == (["npu1"], False)


def test_placeholders_finished_pods_and_other_resources_are_no_jobs(collector):
    others = (
        given("nvidia.com/gpu", "GPU-a0-0f", namespace="railwatch-probes"),
        given("nvidia.com/gpu"),
        given("rdma/hca", "0000:18:00.0"),
        given("compute-domain.nvidia.com", "channel-0"),
    )
    assert listed(collector, gpus(), *others) == PodListing()


@pytest.mark.parametrize(
    ("path", "is_found"),
    [
        (f"/kubepods/pod{UID}/abc", True),
        (f"/../../kubepods-besteffort-pod{UID.replace('-', '_')}.slice/cri-containerd-abc.scope", True),
        (f"/kubepods/pod{'1' * 32}/abc/kubepods/pod{UID}", False),
        (f"/user.slice/user-1000.slice/kubepods/pod{UID}", False),
    ],
)
def test_a_process_is_in_the_pod_that_its_cgroup_names(collector, tmp_path, path, is_found):
    write(tmp_path / "proc/7/cgroup", f"0::{path}\n")
    write(tmp_path / "proc/7/stat", "7 (python) R 1" + " 0" * 20)
    processes = pods.PodProcesses(tmp_path, collector)
    assert processes.scan({}).jobs == {}
    listed(collector, gpus(), given("nvidia.com/gpu", "GPU-a1-0f"))
    assert [*processes.scan({}).jobs] == ([LLAMA.id] if is_found else [])


def test_a_missing_folder_of_logs_is_a_notice(tmp_path):
    collector = pods.Collector(tmp_path, KubernetesConfig())
    listing = listed(collector, gpus(), given("nvidia.com/gpu", "GPU-a1-0f"))
    assert listing.pods == (LLAMA,) and "stalls cannot be seen" in listing.notice


@contextlib.contextmanager
def kubelet(tmp_path, answer):
    methods = {"List": grpc.unary_unary_rpc_method_handler(lambda request, context: answer)}
    handler = grpc.method_handlers_generic_handler("v1.PodResourcesLister", methods)
    server = grpc.server(ThreadPoolExecutor(1), [handler])
    server.add_insecure_port(f"unix:{tmp_path}/k.sock")
    server.start()
    try:
        yield
    finally:
        server.stop(0).wait()


def test_the_pods_are_unknown_until_a_restarted_kubelet_has_them_again(collector, tmp_path):
    answer = pb.PodList(pods=[given("nvidia.com/gpu", "GPU-a1-0f")]).SerializeToString()
    with kubelet(tmp_path, answer):
        assert collector.read(gpus()).pods == (LLAMA,)
    assert collector.read(gpus()).why_unknown.endswith("k.sock: unavailable")
    for bad, why in ((b"\xff", "cannot be read"), (b"", "has not listed its pods yet")):
        with kubelet(tmp_path, bad):
            assert why in collector.read(gpus()).why_unknown
    with kubelet(tmp_path, answer):
        assert collector.read(gpus()).pods == (LLAMA,)
    assert listed(collector, gpus()) == PodListing()


def node_with(listing, device=None):
    node = Watched().sample(gpu(0), device or gpu(1))
    node.watch.pods.listed(listing, node.now_s)
    return node


@pytest.mark.parametrize(
    ("listing", "error", "words"),
    [
        (PodListing([LLAMA]), Busy, "pod team-a/llama-0 holds gpu1"),
        (PodListing([LLAMA._replace(devices={}, has_unmapped=True)]), Busy, "holds an accelerator"),
        (PodListing(why_unknown="no socket"), RailwatchError, "whether the node is idle: no socket"),
    ],
)
async def test_a_pod_with_no_process_ends_a_probe_and_keeps_others_off(listing, error, words):
    node = node_with(PodListing())
    lease = Lease(lambda: node.view)
    lease.acquire("run1", "me")
    node.watch.pods.listed(listing, node.now_s)
    lease.sampled()
    with pytest.raises(RailwatchError, match=words):
        lease.require("run1")
    with pytest.raises(error, match=words):
        lease.acquire("run2", "me")


def test_a_list_that_is_old_is_a_notice_and_no_fault():
    node = node_with(PodListing([LLAMA])).sample(gpu(0), gpu(1), times=6)
    status = node.status()
    assert (node.view.health, node.codes, [*status.pods]) == ("healthy", [], [])
    assert "no probe or check can run" in status.notices[0]


def test_a_pod_that_has_ended_is_listed_for_five_minutes():
    node = node_with(PodListing([LLAMA]))
    assert [*node.status().jobs] == [LLAMA.id]
    for wait_s, ended in ((299, [LLAMA.id]), (2, [])):
        node.wait(wait_s).watch.pods.listed(PodListing(), node.now_s)
        assert ([*node.status().pods], [pod.id for pod in node.status().ended_pods]) == ([], ended)


def test_a_status_has_all_of_the_pods_or_none():
    many = [LLAMA._replace(id=f"a.p{number}") for number in range(129)]
    assert [len(node_with(PodListing(some)).status().pods) for some in (many[1:], many)] == [128, 0]


async def test_an_agent_is_not_idle_until_it_has_asked_the_kubelet(root, tmp_path):
    async with started(root, tmp_path / "agent.db", list_pods=lambda _: PodListing([LLAMA])) as sampler:
        follower = JobFollower(sampler)
        assert "not been listed yet" in why_unknown(sampler.view())
        has_pod = asyncio.to_thread(until, lambda: sampler.watch.pods.listing(0, 0).pods == [LLAMA])
        await first_of(follower.run(), has_pod)
        assert sampler.watch.pods.listing(0, 0) == PodListing([LLAMA], ended=[])


def test_metrics_name_the_pod():
    device = gpu(1, power_w=300)
    device.processes = [Process(7, "python", 5, 0), Process(8, "other", 9, 0)]
    text = page(node_with(PodListing([LLAMA._replace(pids=frozenset([7]))]), device))
    assert series(text, POWER, "job_id", "user", "pod") == [(LLAMA.id, "team-a", "llama-0", 300)]
    assert series(text, SHARE, "device", "pod") == [("gpu1", "llama-0", 1)]
    assert series(text, "railwatch_job_memory_used_bytes", "pod") == [("llama-0", 5)]
    labels = ("namespace", "pod", "container", "hpc_job")
    assert series(text, "DCGM_FI_DEV_POWER_USAGE", *labels) == [("team-a", "llama-0", "main", "", 300)]
