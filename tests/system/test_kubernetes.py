"""The launcher, with real kubectl, helm and API server. No pod runs: the test labels the nodes, and
sets the status of pods. There is no broker.
"""

import json
import signal

import pytest

from tests.support import needs
from tests.support.api_server import ApiServer
from tests.support.waiting import until

pytestmark = [pytest.mark.hosts, pytest.mark.timeout(300)]

LABEL = "site/result"
K2 = "k2.zone.example"
HOSTILE = 'a,b={{ fail "no" }} "\n---\nkind: Secret'
CONFIG_MAP = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: %s}\ndata:\n  text: %s\n"
JOB = """\
apiVersion: batch/v1
kind: Job
metadata:
  name: check-{{ .Values.RUN_ID }}
  annotations: {told: "{{ .Values.NODE_COUNT }} {{ .Values.NODES }}"}
spec:
  template:
    spec:
      nodeName: {{ .Values.pod.host }}
      restartPolicy: Never
      containers: [{name: c, image: i}]
"""


class Kubernetes(ApiServer):
    def __init__(self, cluster):
        super().__init__(cluster)
        self.create(
            *(
                {"kind": "Node", "metadata": {"name": name, "labels": {LABEL: "pass"}}}
                for name in ("k1", K2, "k3")
            )
        )

    def set_status(self, kind, name, status):
        patch = json.dumps({"status": status})
        self.kubectl("patch", kind, name, "--subresource=status", "--type=merge", "-p", patch)

    def things(self):
        listed = json.loads(self.kubectl("get", "configmaps,jobs,secrets", "-n", "default", "-o", "json"))[
            "items"
        ]
        return {(each["kind"], each["metadata"]["name"]): each for each in listed}

    def lead(self, launcher, timeout_s=200):
        check = (
            f"name: HEALTH_CHECK_DCGM result_label: '{LABEL}' timeout {{ seconds: {timeout_s} }} {launcher}"
        )
        check += f" health_check_params {{ name: 'TEXT' value: {json.dumps(HOSTILE)} }}"
        (self.cluster.folder / "plan.textpb").write_text(f"health_checks {{ {check} }}")
        command = (
            f"exec {needs.BIN}/railwatch check run plan.textpb --nodes k1,k2,k4 --yes --json > report.json"
        )
        return self.cluster.spawn("leader", "/bin/sh", "-c", command, environment=self.environment)

    def ending(self, leader):
        status, report = leader.wait(100), json.loads((self.cluster.folder / "report.json").read_text())
        return status, [each["status"] for each in report["targets"]], report["error"]


@pytest.fixture
def kubernetes(cluster):
    return Kubernetes(cluster)


def test_a_manifest_is_launched_judged_by_fresh_labels_and_removed(kubernetes):
    job = (needs.REPOSITORY / "examples/checks/job.yaml").read_text()
    (kubernetes.cluster.folder / "job.yaml").write_text(f"{job}---\n{CONFIG_MAP % ('ours', '$TEXT')}")
    leader = kubernetes.lead("yaml_file: 'job.yaml'")
    things = until(lambda: len(found := kubernetes.things()) == 2 and found, 60, "the workload")
    assert things.pop(("ConfigMap", "ours"))["data"] == {"text": HOSTILE}
    assert [each["spec"]["completions"] for each in things.values()] == [2]
    assert kubernetes.kubectl("get", "nodes", "-l", LABEL, "-o", "name") == "node/k3\n"
    kubernetes.kubectl("label", "node", "k1", f"{LABEL}=pass")
    kubernetes.kubectl("label", "node", K2, f"{LABEL}=crash")
    assert kubernetes.ending(leader) == (1, ["passed", "failed", "skipped"], None) and not kubernetes.things()

    # The last run's pass is not believed.
    timed_out = kubernetes.ending(kubernetes.lead("yaml_file: 'job.yaml'", timeout_s=3))
    assert timed_out == (2, ["skipped"] * 3, "dcgm: timed out after 3 s") and not kubernetes.things()

    # What was there already is not adopted, and so not removed.
    kubernetes.kubectl("create", "configmap", "ours")
    assert "already exists" in kubernetes.ending(kubernetes.lead("yaml_file: 'job.yaml'"))[2]
    assert list(kubernetes.things()) == [("ConfigMap", "ours")]


def test_a_chart_is_installed_with_its_values_and_removed_on_a_cancel(kubernetes):
    (chart := kubernetes.cluster.folder / "chart/templates").mkdir(parents=True)
    (chart.parent / "Chart.yaml").write_text("apiVersion: v2\nname: chart\nversion: 1.0.0\n")
    (chart / "map.yaml").write_text(CONFIG_MAP % ("ours", "{{ .Values.TEXT | toJson }}"))
    leader = kubernetes.lead(
        "helm_config { chart: 'chart' chart_version: '1.0.0' install_flags: '-n default' }"
    )
    made = until(lambda: kubernetes.things().get(("ConfigMap", "ours")), 60, "the release")
    assert made["data"] == {"text": HOSTILE}
    leader.send_signal(signal.SIGINT)
    assert kubernetes.ending(leader) == (2, ["skipped"] * 3, "interrupted") and not kubernetes.things()

    # A release for each node. One's pod cannot start, which is reported without a wait for the timeout.
    (chart / "map.yaml").write_text(JOB)
    split = "health_check_params { name: 'NODES_PER_LAUNCH' value: '1' }"
    pinned = "health_check_params { name: 'pod.host' value: '$NODE0' }"
    leader = kubernetes.lead(f"helm_config {{ chart: 'chart' }} {split} {pinned}")
    dry_run = ("check", "run", "plan.textpb", "--nodes", "k1,k2,k4", "--dry-run")
    ahead = kubernetes.cluster.json(*dry_run, environment=kubernetes.environment)[1]
    assert [step["groups"] for step in ahead["steps"]] == [[["k1"], ["k2"]]]

    def jobs():
        found = [each for (kind, _), each in kubernetes.things().items() if kind == "Job"]
        return len(found) == 2 and {each["spec"]["template"]["spec"]["nodeName"]: each for each in found}

    by_node = until(jobs, 60, "a release for each node")
    assert {node: job["metadata"]["annotations"]["told"] for node, job in by_node.items()} == {
        "k1": "1 k1",
        K2: f"1 {K2}",
    }
    job = by_node[K2]
    owner = {"apiVersion": "batch/v1", "kind": "Job"} | {key: job["metadata"][key] for key in ("name", "uid")}
    metadata = {"name": "p", "namespace": "default", "ownerReferences": [owner]}
    kubernetes.create(
        {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": job["spec"]["template"]["spec"]}
    )
    waiting = {"waiting": {"reason": "ErrImageNeverPull", "message": "not present"}}
    container = {
        "name": "c",
        "image": "i",
        "imageID": "",
        "ready": False,
        "restartCount": 0,
        "state": waiting,
    }
    kubernetes.set_status("pod", "p", {"containerStatuses": [container]})
    kubernetes.kubectl("label", "node", "k1", f"{LABEL}=pass")
    assert (
        kubernetes.ending(leader) == (2, ["passed", "skipped", "skipped"], None) and not kubernetes.things()
    )
    report = json.loads((kubernetes.cluster.folder / "report.json").read_text())
    assert report["targets"][1]["reason"] == "Pod p cannot start: ErrImageNeverPull: not present"
    assert not report["culprits"]
