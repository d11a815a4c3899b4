"""A real etcd and Kubernetes API server on loopback. No kubelet runs, so a test sets what one would."""

import contextlib
import http.client
import json
import os
import ssl
import subprocess

import httpx2
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from railwatch.config import KubernetesConfig
from tests.support import needs
from tests.support.cluster import free_port
from tests.support.waiting import until

PROBES = KubernetesConfig().probe_namespace


class ApiServer:
    """`kubeconfig` is that of the user `monitor`. The other methods act as an admin."""

    def __init__(self, cluster):
        self.cluster, folder, self._programs = cluster, cluster.folder, needs.kubernetes()
        clients, peers, port = (f"127.0.0.1:{free_port()}" for _ in range(3))
        urls = {"listen-client-urls": clients, "advertise-client-urls": clients, "listen-peer-urls": peers}
        self.etcd = cluster.spawn(
            "etcd",
            self._programs / "etcd",
            *("--data-dir=etcd", "--unsafe-no-fsync"),
            *(f"--{key}=http://{value}" for key, value in urls.items()),
        )
        form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        (folder / "key").write_bytes(rsa.generate_private_key(65537, 2048).private_bytes(*form))
        (folder / "tokens").write_text("admin,admin,1,system:masters\nmonitor,monitor,2\n")
        self._options = {
            "etcd-servers": f"http://{clients}",
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "endpoint-reconciler-type": "none",
            "secure-port": port.partition(":")[2],
            "cert-dir": "certs",
            "token-auth-file": "tokens",
            "authorization-mode": "RBAC",
            # With no controller manager, nothing would create a service account or untaint a new node.
            "disable-admission-plugins": "ServiceAccount,TaintNodesByCondition",
            "service-account-issuer": "test",
            "service-account-key-file": "key",
            "service-account-signing-key-file": "key",
            "service-cluster-ip-range": "192.0.2.0/24",
        }
        for user in ("admin", "monitor"):
            config = {
                "clusters": [
                    {"name": "c", "cluster": {"server": f"https://{port}", "insecure-skip-tls-verify": True}}
                ],
                "users": [{"name": "u", "user": {"token": user}}],
                "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
                "current-context": "x",
            }
            (folder / f"{user}.kubeconfig").write_text(json.dumps(config))
        self.kubeconfig = folder / "monitor.kubeconfig"
        self.environment = {
            "PATH": f"{self._programs}:{os.environ['PATH']}",
            "KUBECONFIG": str(folder / "admin.kubeconfig"),
            "HOME": str(folder),
            "NO_PROXY": "127.0.0.1",
        }
        self._http = httpx2.Client(
            base_url=f"https://{port}",
            verify=False,
            trust_env=False,
            timeout=60,
            headers={"Authorization": "Bearer admin"},
        )
        self.start()
        self.kubectl(
            "create", "clusterrolebinding", "monitor", "--clusterrole=cluster-admin", "--user=monitor"
        )
        until(lambda: self.kubectl("auth", "can-i", "list", "pods", "--as=monitor", check=False) == "yes\n")

    def start(self):
        options = (f"--{key}={value}" for key, value in self._options.items())
        self.process = self.cluster.spawn("apiserver", self._programs / "kube-apiserver", *options)

        def is_ready():
            with contextlib.suppress(httpx2.TransportError):
                return all(
                    self._http.get(path).is_success for path in ("/readyz", "/api/v1/namespaces/default")
                )

        until(is_ready, 120, "the API server's start")

    def prepare_for_probes(self):
        """What the chart makes for placeholder pods, a namespace for jobs, and Kubernetes' own scheduler."""
        restricted = {"pod-security.kubernetes.io/enforce": "restricted"}
        self.create({"kind": "Namespace", "metadata": {"name": PROBES, "labels": restricted}})
        self.create({"kind": "Namespace", "metadata": {"name": "team"}})
        self.kubectl(
            "create", "priorityclass", "railwatch-probe", "--value=-1000", "--preemption-policy=Never"
        )
        options = (
            f"--kubeconfig={self.environment['KUBECONFIG']}",
            "--leader-elect=false",
            "--secure-port=0",
        )
        self.cluster.spawn("scheduler", self._programs / "kube-scheduler", *options)

    def throttle_the_monitor(self):
        """The server's own flow control answers it with 429, until the returned connection is closed.

        That holds the user's only seat, with a request whose body never comes.
        """
        api = {"apiVersion": "flowcontrol.apiserver.k8s.io/v1", "metadata": {"name": "throttled"}}
        limited = {
            "nominalConcurrencyShares": 0,
            "borrowingLimitPercent": 0,
            "limitResponse": {"type": "Reject"},
        }
        everything = {
            "verbs": ["*"],
            "apiGroups": ["*"],
            "resources": ["*"],
            "namespaces": ["*"],
            "clusterScope": True,
        }
        rule = {"subjects": [{"kind": "User", "user": {"name": "monitor"}}], "resourceRules": [everything]}
        schema = {
            "priorityLevelConfiguration": {"name": "throttled"},
            "matchingPrecedence": 2,
            "rules": [rule],
        }
        for kind, spec in (
            ("PriorityLevelConfiguration", {"type": "Limited", "limited": limited}),
            ("FlowSchema", schema),
        ):
            self.kubectl("create", "-f", "-", input=json.dumps(api | {"kind": kind, "spec": spec}))
        as_monitor = {"Authorization": "Bearer monitor"}

        def hold_the_seat():
            url = self._http.base_url
            holder = http.client.HTTPSConnection(url.host, url.port, context=ssl._create_unverified_context())
            holder.request(
                "POST",
                "/api/v1/nodes",
                headers=as_monitor | {"Content-Length": "9", "Content-Type": "application/json"},
            )
            # The monitor's own request may have had the seat, but not for all of these.
            if all(
                self._http.get("/api/v1/nodes", headers=as_monitor).status_code == 429 for _ in range(100)
            ):
                return holder
            return holder.close()

        return until(hold_the_seat, what="the throttling")

    def config(self, **settings):
        return KubernetesConfig(enabled=True, kubeconfig=self.kubeconfig, probe_image="railwatch", **settings)

    def request(self, method, path, body=None, **options):
        """`path` is below /api/v1."""
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        answer = self._http.request(
            method, f"/api/v1/{path}", json=body, headers={"Content-Type": kind}, **options
        )
        assert answer.is_success or (method, answer.status_code) == ("DELETE", 404), answer.text
        return answer.json()

    def create(self, *items):
        for item in items:
            namespace = item["metadata"].get("namespace")
            within = f"namespaces/{namespace}/" if namespace else ""
            self.request("POST", f"{within}{item['kind'].lower()}s", item)

    def get(self, path):
        return self.request("GET", path)

    def patch(self, path, **fields):
        self.request("PATCH", path, fields)

    def delete(self, path):
        """At once, as a kubelet does when a pod has stopped."""
        self.request("DELETE", path, params={"gracePeriodSeconds": 0})

    def placeholders(self):
        return self.get(f"namespaces/{PROBES}/pods")["items"]

    def finish_deletions(self):
        for pod in self.placeholders():
            if "deletionTimestamp" in pod["metadata"]:
                self.delete(f"namespaces/{PROBES}/pods/{pod['metadata']['name']}")

    def empty(self):
        for path in (
            f"namespaces/{PROBES}/pods",
            "namespaces/team/pods",
            "nodes",
            "namespaces/default/events",
        ):
            self.delete(path)

    def kubectl(self, *words, check=True, **options):
        return subprocess.run(
            ["kubectl", *words], env=self.environment, capture_output=True, text=True, check=check, **options
        ).stdout
