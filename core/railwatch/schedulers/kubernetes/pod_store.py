"""Our copy of the cluster's pods: those of jobs, and our own placeholders. Any other is dropped."""

from collections.abc import Callable

from railwatch.config import KubernetesConfig
from railwatch.schedulers.kubernetes.jobs import JobTracker
from railwatch.schedulers.kubernetes.nodes import Usage
from railwatch.schedulers.kubernetes.objects import PodObject
from railwatch.schedulers.kubernetes.placeholders import Placeholder, read_placeholder
from railwatch.schedulers.kubernetes.pods import read_pod


class PodStore:
    def __init__(self, config: KubernetesConfig, now_unix_s: Callable[[], float]) -> None:
        self._config = config
        self._now_unix_s = now_unix_s
        self.jobs = JobTracker()
        # By name.
        self.placeholders: dict[str, Placeholder] = {}
        # By waiting pod's uid, the node on which it has preempted others.
        self._nominations: dict[str, str] = {}

    def put(self, pod: PodObject) -> None:
        self._take(pod)
        self.jobs.settle(self._now_unix_s())

    def remove(self, pod: PodObject) -> None:
        """The deletion's event has the pod's last status."""
        self._take(pod)
        metadata = pod.metadata
        if metadata.namespace == self._config.probe_namespace:
            self.placeholders.pop(metadata.name, None)
        self._nominations.pop(metadata.uid, None)
        self.jobs.remove(metadata.uid, self._now_unix_s())
        self.jobs.settle(self._now_unix_s())

    def replace_all(self, pods: list[PodObject]) -> None:
        self.placeholders = {}
        self._nominations = {}
        for pod in pods:
            self._take(pod)
        self.jobs.keep_only({pod.metadata.uid for pod in pods}, self._now_unix_s())
        self.jobs.settle(self._now_unix_s())

    def usage(self) -> dict[str, Usage]:
        return dict.fromkeys(self._nominations.values(), Usage(is_promised=True)) | self.jobs.usage()

    def _take(self, pod: PodObject) -> None:
        # Only the namespace marks a placeholder, since any user can give a pod our annotations.
        if pod.metadata.namespace == self._config.probe_namespace and (placeholder := read_placeholder(pod)):
            self.placeholders[placeholder.name] = placeholder
            return
        self._nominations.pop(pod.metadata.uid, None)
        if pod.status.nominated_node_name and not pod.spec.node_name:
            self._nominations[pod.metadata.uid] = pod.status.nominated_node_name
        now_unix_s = self._now_unix_s()
        if member := read_pod(pod, self._config.accelerator_resources, now_unix_s):
            self.jobs.put(member, now_unix_s)
