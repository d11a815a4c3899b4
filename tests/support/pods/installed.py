"""Railwatch on the node, installed by the commands of its guide."""

import contextlib
import json
import re
import shutil
from pathlib import Path

import yaml

from railwatch.identity import certificates
from tests.support import libraries, needs
from tests.support.pods import device_plugin, image, node
from tests.support.roots import Root
from tests.support.waiting import until

NAMESPACE = "railwatch"
GUIDE = needs.REPOSITORY / "docs/guides/install-on-kubernetes.md"


def blocks_of(heading, language="sh"):
    """The code blocks under one of the guide's headings."""
    section = GUIDE.read_text().partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```$", section)


def merged(base, more):
    """As Helm merges values: tables by key, and anything else whole."""
    if isinstance(base, dict) and isinstance(more, dict):
        return base | {key: merged(base.get(key), value) for key, value in more.items()}
    return more


class Installed:
    def __init__(self, host, built_libraries):
        self.node = host
        self.name = node.NAME
        self.kubectl = host.kubectl
        self.get = host.get
        self.apply = host.apply
        self.home = host.folder / "home"
        self._libraries = built_libraries
        self._stand_ins = host.folder / "stand-ins"
        # `root.log(xid(79))` writes to the kernel log that the agent reads.
        self.root = Root(self._stand_ins / "root")
        self.root.link("var/log/pods", "/proc/1/root/var/log/pods")
        self.nvml = libraries.StandIn(built_libraries, "nvml", self._stand_ins / "nvml", device_plugin.GPUS)
        self._values = {}

    def shell(self, script, **variables):
        """As the user alice, on the other host."""
        words = [f"{name}={value}" for name, value in variables.items()]
        return self.node.run("env", *words, "bash", "-euo", "pipefail", "-c", script)

    def follow(self, heading, block=0, **variables):
        """Runs one of the guide's blocks."""
        return self.shell(blocks_of(heading)[block], **variables)

    def install(self, values):
        # What NVIDIA's GPU operator would have done.
        self.kubectl("label", "node", self.name, "nvidia.com/gpu.present=true")
        runtime = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "handler": "runc"}
        self.apply(runtime | {"metadata": {"name": "nvidia"}})
        (self.home / "deploy").symlink_to(needs.REPOSITORY / "deploy")
        self._values = merged(
            yaml.safe_load(blocks_of("2. Choose the values", "yaml")[0]), self._own_values()
        )
        self._write_values(values)
        self.follow("3. Install the chart")
        self.follow("4. Get your config")
        self.wait_until_healthy()

    def upgrade(self, values):
        """Adds to the values, and waits for the new pods."""
        self._write_values(values)
        self.follow("Upgrade")

    def until(self, condition, what="the condition"):
        return until(condition, node.PATIENCE_S, what)

    def railwatch(self, *words):
        """As the operator alice, from outside the cluster. It returns the finished process."""
        return self.node.run("railwatch", *words, check=False)

    def json(self, *words):
        """What a command prints with --json. None if it printed nothing, as when the broker is down."""
        return json.loads(self.railwatch(*words, "--json").stdout or "null")

    def health(self):
        nodes = (self.json("status") or {}).get("nodes", [])
        return next((each["health"] for each in nodes if each["name"] == self.name), None)

    def wait_until_healthy(self):
        """The broker retains an earlier pod's status, so this first waits for the present pod to connect."""
        self.until(lambda: "connected to" in self.logs("agent"), "the agent's connection")
        self.until(lambda: self.health() == "healthy", "the node's health")

    def pods(self, component):
        """Those of the agent, the monitor or the broker."""
        return self.get("pods", "-n", NAMESPACE, "-l", f"app.kubernetes.io/component={component}")["items"]

    def pod(self, component):
        """The one that is not being deleted. None if there is none."""
        return next((pod for pod in self.pods(component) if "deletionTimestamp" not in pod["metadata"]), None)

    def replace_pod(self, component):
        self.kubectl("delete", "pod", "-n", NAMESPACE, self.pod(component)["metadata"]["name"])

    def trust(self):
        """The files that the authority has published."""
        return self.get("configmap", "-n", NAMESPACE, "railwatch-trust").get("data", {})

    def node_certificate(self):
        return certificates.certificate_at(self.node.root / "var/lib/railwatch-agent/identity/tls.crt")

    def logs(self, component, container=None):
        """Empty until the container has started."""
        pod = self.pod(component)
        words = ("logs", "-n", NAMESPACE, "-c", container or component)
        return self.kubectl(*words, pod["metadata"]["name"], check=False) if pod else ""

    def exec(self, component, *words, container=None, **options):
        name = self.pod(component)["metadata"]["name"]
        place = ("-n", NAMESPACE, name, "-c", container or component)
        return self.node.run("kubectl", "exec", "-i", *place, "--", *words, **options)

    def start_job(self, name, gpus=device_plugin.GPUS, script="sleep 3600", namespace="default", **pod_spec):
        """Creates a Job of one pod that asks for GPUs. It does not wait: see `job_pod`."""
        container = {
            "name": "train",
            "image": image.NAME,
            "command": ["sh", "-c", script],
            "resources": {"limits": {device_plugin.RESOURCE: gpus}},
        }
        pod = {"restartPolicy": "Never", "terminationGracePeriodSeconds": 0, "containers": [container]}
        metadata = {"name": name, "namespace": namespace}
        spec = {"backoffLimit": 0, "template": {"spec": pod | pod_spec}}
        self.apply({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec})

    def job_pod(self, name, phase="Running", namespace="default"):
        """Waits until the job's pod is in that phase, and returns it."""
        selectors = ("-l", f"batch.kubernetes.io/job-name={name}", f"--field-selector=status.phase={phase}")
        return self.until(lambda: self.get("pods", "-n", namespace, *selectors)["items"], f"{name}: {phase}")[
            0
        ]

    def end_job(self, name, namespace="default"):
        self.kubectl("delete", "job", "-n", namespace, name, "--cascade=foreground")

    def pod_logs(self):
        """The logs of the release's containers that the kubelet still has, by file."""
        files = (self.node.root / "var/log/pods").glob(f"{NAMESPACE}_*/*/*.log")
        logs = {}
        for path in sorted(files):
            with contextlib.suppress(FileNotFoundError):
                logs["/".join(path.parts[-3:])] = path.read_text(errors="replace")
        return logs

    def _write_values(self, values):
        self._values = merged(self._values, values)
        (self.home / "railwatch.yaml").write_text(yaml.safe_dump(self._values))

    def _own_values(self):
        """The stand-ins and torch have the same paths in the agent's container, since they hold links."""
        (packages,) = needs.torch_python().parents[1].resolve().glob("lib/python3.11/site-packages")
        torch = self._stand_ins / "torch"
        (torch / "bin").mkdir(parents=True)
        (torch / "bin/python").symlink_to("/usr/bin/python3")
        own_packages = torch / "lib/python3.11/site-packages"
        own_packages.mkdir(parents=True)
        shutil.copy(Path(__file__).with_name("cpu_for_cuda.py"), own_packages)
        (own_packages / "stand-in.pth").write_text(f"{packages}\nimport cpu_for_cuda\n")
        (torch / "pyvenv.cfg").write_text("home = /usr/bin\n")
        folders = {"stand-ins": self._stand_ins, "libraries": self._libraries, "torch": packages}
        agent = {
            "config": {"agent": {"torch_python": str(torch / "bin/python")}},
            "extraArgs": [f"--root={self.root.path}"],
            "extraEnv": [{"name": name, "value": value} for name, value in self.nvml.environment.items()],
            "extraVolumes": [
                {"name": name, "hostPath": {"path": str(path)}} for name, path in folders.items()
            ],
            "extraVolumeMounts": [
                {"name": name, "mountPath": str(path), "readOnly": name != "stand-ins"}
                for name, path in folders.items()
            ],
        }
        own_image = {"repository": image.REPOSITORY, "tag": image.TAG, "pullPolicy": "Never"}
        return {"image": own_image, "external": {"host": node.ADDRESS}, "agent": agent}


@contextlib.contextmanager
def installed(folder, built_libraries, values):
    """`values` are added to the guide's own."""
    with node.running(folder) as host:
        release = Installed(host, built_libraries)
        try:
            release.install(values)
        except AssertionError:
            print(host.kubectl("get", "events", "--all-namespaces", check=False))
            print_logs(release)
            raise
        yield release


def print_logs(release):
    """pytest shows them only for a test that failed."""
    for name, text in release.pod_logs().items():
        print(f"--- {name}\n{text[-3000:]}")
        assert "Traceback" not in text
