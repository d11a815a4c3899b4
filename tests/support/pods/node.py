"""Starts and stops the node: etcd, the control plane, a kubelet, kube-proxy, containerd and runc.

All of it runs in namespaces of its own, from node.sh. Its network has one other host, `outside`, from which
the tests run kubectl, helm and railwatch.
"""

import contextlib
import json
import os
import secrets
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support import needs
from tests.support.pods import device_plugin, image
from tests.support.waiting import until

NAME = "gpu-node-1"
ADDRESS = "192.0.2.10"
_OUTSIDE = "192.0.2.20"
_CNI_PLUGINS = "/usr/lib/cni"
_CGROUPS = Path("/sys/fs/cgroup")
# Only a test that fails waits this long.
PATIENCE_S = 180


class Node:
    def __init__(self, folder):
        self.folder = folder
        self._cgroup = f"railwatch-test-{os.getpid()}"
        self._process = None
        self._pid = None
        (folder / "home").mkdir()
        (folder / "logs").mkdir()
        self.environment = {
            "PATH": f"{needs.BIN}:{needs.kubernetes('kubelet')}:/usr/sbin:/usr/bin:/sbin:/bin",
            "HOME": str(folder / "home"),
            "KUBECONFIG": str(folder / "kubeconfig"),
            "LANG": "C.UTF-8",
            "USER": "alice",
        }

    @property
    def root(self):
        """The node's own view of the file system, in which /run, /var/lib and /var/log are its own."""
        return Path(f"/proc/{self._pid}/root")

    def outside(self, *words):
        """The words that run a command on the other host."""
        return ["nsenter", f"--net={self.root}/run/netns/outside", *map(str, words)]

    def inside(self, *words):
        """The words that run a command on the node itself."""
        return ["nsenter", f"--target={self._pid}", "--mount", "--net", "--pid", *map(str, words)]

    def run(self, *words, check=True, stdin=None):
        """Runs a command on the other host, in its home folder."""
        done = subprocess.run(
            self.outside(*words),
            env=self.environment,
            cwd=self.folder / "home",
            input=stdin or "",
            capture_output=True,
            text=True,
            timeout=2 * PATIENCE_S,
        )
        assert done.returncode == 0 or not check, f"{words}: {done.stdout}{done.stderr}"
        return done

    def kubectl(self, *words, **options):
        return self.run("kubectl", *words, **options).stdout

    def get(self, *words):
        """`kubectl get`, parsed."""
        return json.loads(self.kubectl("get", *words, "--output=json"))

    def apply(self, *objects):
        self.kubectl(
            "apply", "--filename=-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        )

    def start(self):
        image.build(self.folder)
        self._write_configs()
        for hierarchy in _hierarchies():
            (hierarchy / self._cgroup).mkdir()
        namespaces = ["--net", "--mount", "--uts", "--ipc", "--pid", "--fork", "--kill-child", "--mount-proc"]
        with (self.folder / "logs/node.log").open("w") as log:
            self._process = subprocess.Popen(
                ["unshare", *namespaces, Path(__file__).with_name("node.sh"), NAME, ADDRESS, _OUTSIDE],
                cwd=self.folder,
                env=self.environment | {"PYTHON": sys.executable, "PYTHONPATH": str(needs.REPOSITORY)},
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
            )
        until(self._has_booted, PATIENCE_S, "the node's start")
        self._pid = int(Path(f"/proc/{self._process.pid}/task/{self._process.pid}/children").read_text())
        until(self._is_ready, PATIENCE_S, "the node's readiness")
        self.apply(*map(self._volume, ("one", "two")))

    def stop(self):
        if self._process:
            self._process.stdin.close()
            self._process.wait(PATIENCE_S)
        until(self._remove_cgroups, what="the removal of the node's cgroups")
        # pytest keeps its last few folders, and this one has a copy of the image.
        shutil.rmtree(self.folder / "containerd", ignore_errors=True)

    def _has_booted(self):
        assert self._process.poll() is None, (self.folder / "logs/node.log").read_text()
        return (self.folder / "booted").exists()

    def _is_ready(self):
        node = self.get("node", NAME)
        has_gpus = node["status"]["allocatable"].get(device_plugin.RESOURCE) == str(device_plugin.GPUS)
        # No pod is admitted to a namespace before it has its account.
        return has_gpus and not node["spec"].get("taints") and self.get("serviceaccounts")["items"]

    def _remove_cgroups(self):
        own = [hierarchy / self._cgroup for hierarchy in _hierarchies()]
        for top in own:
            for folder, _, _ in os.walk(top, topdown=False):
                with contextlib.suppress(OSError):
                    os.rmdir(folder)
        return not any(top.exists() for top in own)

    def _volume(self, name):
        """A local volume belongs to root, until the kubelet gives it to the pod's group."""
        path = self.folder / "volumes" / name
        path.mkdir(parents=True)
        here = {"key": "kubernetes.io/hostname", "operator": "In", "values": [NAME]}
        spec = {
            "capacity": {"storage": "10Gi"},
            "accessModes": ["ReadWriteOnce"],
            "local": {"path": str(path)},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}},
        }
        return {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec}

    def _write_configs(self):
        folder = self.folder
        token = secrets.token_hex()
        server = {
            "server": f"https://{ADDRESS}:6443",
            "certificate-authority": str(folder / "api/apiserver.crt"),
        }
        network = {"type": "host-local", "subnet": "203.0.113.0/24", "routes": [{"dst": "0.0.0.0/0"}]}
        documents = {
            "kubeconfig": {
                "apiVersion": "v1",
                "kind": "Config",
                "clusters": [{"name": "test", "cluster": server}],
                "users": [{"name": "test", "user": {"token": token}}],
                "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
                "current-context": "test",
            },
            "cni/pods.conflist": {
                "cniVersion": "0.4.0",
                "name": "pods",
                "plugins": [{"type": "ptp", "ipam": network}],
            },
            "kubelet.json": {
                "apiVersion": "kubelet.config.k8s.io/v1beta1",
                "kind": "KubeletConfiguration",
                "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
                "authorization": {"mode": "AlwaysAllow"},
                "cgroupDriver": "cgroupfs",
                "cgroupRoot": f"/{self._cgroup}",
                "clusterDNS": [ADDRESS],
                "clusterDomain": "cluster.local",
                "resolvConf": "",
                "evictionHard": {"nodefs.available": "0%"},
                "imageGCHighThresholdPercent": 100,
                "failSwapOn": False,
                "oomScoreAdj": 0,
                "volumePluginDir": "/run/flex",
                # The defaults are 10 s and 1 min. The second is how long a ConfigMap takes to reach a pod.
                "nodeStatusUpdateFrequency": "2s",
                "syncFrequency": "3s",
            },
        }
        (folder / "cni").mkdir()
        for name, document in documents.items():
            (folder / name).write_text(json.dumps(document))
        (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
        (folder / "containerd.toml").write_text(
            f"""
            version = 2
            root = "{folder}/containerd"
            disabled_plugins = ["io.containerd.internal.v1.opt"]
            [plugins."io.containerd.grpc.v1.cri"]
            sandbox_image = "{image.PAUSE}"
            disable_apparmor = true
            restrict_oom_score_adj = true
            cni = {{ bin_dir = "{_CNI_PLUGINS}", conf_dir = "{folder}/cni" }}
            """
        )
        subprocess.run(
            ["openssl", "genrsa", "-out", folder / "accounts.key"], check=True, capture_output=True
        )


def _hierarchies():
    """Each of cgroup v1's, or the only one of v2."""
    if (_CGROUPS / "cgroup.procs").exists():
        return [_CGROUPS]
    return [path.parent for path in _CGROUPS.glob("*/cgroup.procs") if not path.parent.is_symlink()]


@contextlib.contextmanager
def running(folder):
    if os.geteuid() != 0:
        needs.lacking("root, to run a kubelet")
    for name in ("buildah", "busybox", "containerd", "ip", "iptables", "mmdebstrap", "openssl", "runc"):
        needs.program(name)
    needs.program("ptp", _CNI_PLUGINS)
    node = Node(folder)
    try:
        node.start()
        yield node
    finally:
        node.stop()
