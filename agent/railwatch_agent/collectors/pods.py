"""The pods that hold this node's accelerators, from the kubelet. Only an agent under Kubernetes imports it.

Before Kubernetes 1.34 the kubelet also lists pods that have finished, but it frees their devices before it
answers (UpdateAllocatedDevices, in podresources/server_v1.go). So only a pod with a device counts.
"""

import dataclasses
import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import grpc
from google.protobuf.message import DecodeError

from railwatch.config import KubernetesConfig
from railwatch.formats import pod_resources_pb2 as pb
from railwatch.node.view import Pod, PodListing
from railwatch.readings import Device
from railwatch.util.names import fits_any, namespaced_id
from railwatch_agent.collectors import pod_device_ids
from railwatch_agent.collectors.job_processes import JobProcesses
from railwatch_agent.hardware import Hardware

_LIST = "/v1.PodResourcesLister/List"
_DEADLINE_S = 2.0
_OPTIONS = [
    ("grpc.enable_http_proxy", 0),
    ("grpc.default_authority", "localhost"),
    # Otherwise a new channel inherits the pause that followed the last one's failure.
    ("grpc.use_local_subchannel_pool", 1),
]
# Our choice: how long a kubelet that has restarted may take to get its pods from the API server.
_RESTART_S = 300.0
# A line of /proc/PID/cgroup: .../podUID/... or, under systemd, .../kubepods-podUID.slice/... with _ for -.
# From another cgroup namespace, the path begins with /.. instead. The first pod in it counts, since a pod can
# name the cgroups below its own, as a user can under user.slice.
_POD_CGROUP = re.compile(
    r"^[0-9]+:[^:\n]*:(?![^\n]*/user\.slice/)[^\n]*?[/-]pod([0-9a-f_-]{32,36})(?:\.slice|/|$)", re.MULTILINE
)
# The kubelet names each pod's folder of logs NAMESPACE_NAME_UID.
_LOG_FOLDER = re.compile(r"([^_]+)_([^_]+)_([0-9a-f-]+)")


class _Allocation(NamedTuple):
    container: str
    # An extended resource, or a DRA driver.
    resource: str
    device_id: str


def with_pods(hardware: Hardware, root: Path, config: KubernetesConfig) -> Hardware:
    collector = Collector(root, config)
    return dataclasses.replace(
        hardware, list_pods=collector.read, scan_jobs=PodProcesses(root, collector).scan
    )


def pod_uid(cgroups: str) -> str:
    found = _POD_CGROUP.search(cgroups)
    return found[1].replace("_", "-") if found else ""


class Collector:
    """Asks the kubelet, and finds the accelerators that its ids mean."""

    def __init__(self, root: Path, config: KubernetesConfig) -> None:
        self._root = root
        self._config = config
        self._logs = root / str(config.pod_logs_dir).lstrip("/")
        # By UID, the id of each pod that holds an accelerator. Another thread reads it.
        self.ids: Mapping[str, str] = {}
        # By pod's id, the keys of the devices on which it has had a process.
        self._used: dict[str, set[str]] = {}
        self._failed_s: float | None = None

    def read(self, devices: Sequence[Device]) -> PodListing:
        """`devices` is the node's accelerators."""
        try:
            return self.listing_of(self._ask(), devices, time.monotonic())
        except grpc.RpcError as error:
            why = error.code().name.lower().replace("_", " ")
        except DecodeError:
            why = "its answer cannot be read"
        self._failed_s = time.monotonic()
        socket = self._config.pod_resources_socket
        return PodListing(why_unknown=f"cannot list the kubelet's pods at {socket}: {why}")

    def _ask(self) -> pb.PodList:
        """On a new channel each time, since the kubelet makes a new socket when it restarts."""
        with grpc.insecure_channel(f"unix:{self._config.pod_resources_socket}", _OPTIONS) as channel:
            call: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(_LIST)
            return pb.PodList.FromString(call(b"", timeout=_DEADLINE_S))

    def listing_of(self, answer: pb.PodList, devices: Sequence[Device], now_s: float) -> PodListing:
        has_restarted = self._failed_s is not None and now_s - self._failed_s < _RESTART_S
        if has_restarted and self._used and not answer.pods:
            return PodListing(why_unknown="the kubelet has restarted, and has not listed its pods yet")
        self._failed_s = None
        holding = {
            namespaced_id(pod.namespace, pod.name): (pod, allocations)
            for pod in answer.pods
            if pod.namespace != self._config.probe_namespace and (allocations := list(self._allocations(pod)))
        }
        self._used = {key: self._used.get(key, set()) for key in holding}
        notice = ""
        try:
            self.ids = {uid: key for uid, key in self._logged_pods() if key in holding} if holding else {}
        except OSError as error:
            self.ids = {}
            notice = (
                f"pods' stalls cannot be seen: cannot list {self._logs}, which tells the pod "
                f"of a process: {error.strerror}"
            )
        pids = self._find_processes(devices) if self.ids else {}
        pods = (self._pod(key, *holding[key], devices, pids.get(key, ())) for key in sorted(holding))
        return PodListing(tuple(pods), notice=notice)

    def _allocations(self, pod: pb.Pod) -> Iterator[_Allocation]:
        patterns = self._config.accelerator_resources
        for container in pod.containers:
            for given in container.devices:
                if fits_any(given.resource, *patterns):
                    yield from (_Allocation(container.name, given.resource, each) for each in given.ids)
            for device in (device for claim in container.claims for device in claim.devices):
                # With no driver's name, it may be an accelerator.
                if device.driver in ("", *pod_device_ids.DRA_DRIVERS) or fits_any(device.driver, *patterns):
                    yield _Allocation(container.name, device.driver, device.name)

    def _logged_pods(self) -> Iterator[tuple[str, str]]:
        """The kubelet's list has no UIDs, and a process's cgroup has nothing else."""
        for name in os.listdir(self._logs):
            if folder := _LOG_FOLDER.fullmatch(name):
                yield folder[3], namespaced_id(folder[1], folder[2])

    def _find_processes(self, devices: Sequence[Device]) -> dict[str, list[int]]:
        """By pod's id, its processes on the accelerators."""
        pids: dict[str, list[int]] = {}
        for device in devices:
            for process in device.processes:
                try:
                    cgroups = (self._root / f"proc/{process.pid}/cgroup").read_text(errors="replace")
                except OSError:
                    continue
                if key := self.ids.get(pod_uid(cgroups)):
                    pids.setdefault(key, []).append(process.pid)
                    self._used[key].add(device.key)
        return pids

    def _pod(
        self,
        key: str,
        pod: pb.Pod,
        allocations: Sequence[_Allocation],
        devices: Sequence[Device],
        pids: Sequence[int],
    ) -> Pod:
        all_ids = {each.device_id for each in allocations}
        containers: dict[str, str] = {}
        unmapped = set()
        for each in allocations:
            if device := pod_device_ids.device_of(self._root, *each[1:], all_ids, devices):
                containers.setdefault(device.label, each.container)
            else:
                unmapped.add(each.device_id)
        # A pod can also use a device that it was not given, and a fault of that one affects it too.
        used = [
            each.label for each in devices if each.key in self._used[key] and each.label not in containers
        ]
        containers |= dict.fromkeys(used, "")
        return Pod(key, pod.namespace, pod.name, containers, len(unmapped) > len(used), frozenset(pids))


class PodProcesses(JobProcesses):
    """To an agent, each pod that holds an accelerator is a job."""

    def __init__(self, root: Path, pods: Collector) -> None:
        super().__init__(root)
        self._pods = pods

    def _job_of(self, pid: int, ancestors: int = 0) -> str:
        """What is remembered is the UID, since a process can be seen before the kubelet's next list."""
        return self._pods.ids.get(super()._job_of(pid), "")

    def _find_job(self, pid: int, ancestors: int) -> str:
        return pod_uid(self._read(f"{pid}/cgroup").decode(errors="replace"))
