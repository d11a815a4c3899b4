"""Nodes and pods, as Kubernetes' API has them."""

GPU = "nvidia.com/gpu"
JOB_LABEL = "batch.kubernetes.io/job-name"


def node(name, labels=None, gpus=8, **spec):
    resources = {GPU: str(gpus), "cpu": "64", "memory": "512Gi", "pods": "110"}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels or {}},
        "spec": spec,
        "status": {
            "capacity": resources,
            "allocatable": resources,
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }


def pod(name, node="", gpus=8, labels=None, namespace="team", **spec):
    container = {
        "name": "main",
        "image": "trainer",
        "resources": {"limits": {GPU: str(gpus)} if gpus else {}},
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": namespace, "labels": labels or {}},
        "spec": {"nodeName": node, "containers": [container], "restartPolicy": "Never"} | spec,
    }
