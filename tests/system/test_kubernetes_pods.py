"""Railwatch in real pods, installed as docs/guides/install-on-kubernetes.md says.

The tests share one cluster, and each leaves it installed and healthy.
"""

import json
import subprocess
import sys

import pytest

from railwatch.identity import certificates
from railwatch.schedulers.kubernetes.objects import CONDITION, TAINT
from tests.support.api_server import PROBES
from tests.support.pods import device_plugin, image, node
from tests.support.pods.installed import NAMESPACE, blocks_of, installed, print_logs
from tests.support.roots import xid

pytestmark = [pytest.mark.hosts, pytest.mark.timeout(900)]

# Under MQTT 5, the broker says whether it has accepted a message.
PUBLISH = """
import sys, paho.mqtt.client as mqtt
host, folder, topic = sys.argv[1:]
client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, protocol=mqtt.MQTTv5)
client.tls_set(*(f"{folder}/{name}" for name in ("ca.crt", "tls.crt", "tls.key")))
client.on_connect = lambda *_: client.publish(topic, qos=1)
client.on_publish = lambda _, __, ___, reason, ____: sys.exit(str(reason) if reason.is_failure else 0)
client.connect(host, 30883)
client.loop_forever()
"""


@pytest.fixture(scope="module")
def _release(tmp_path_factory, built_libraries):
    values = {"drain": True, "undrain": True}
    with installed(tmp_path_factory.mktemp("pods"), built_libraries, values) as release:
        yield release


@pytest.fixture
def release(_release):
    yield _release
    print_logs(_release)


def test_the_agent_enrolls_and_reports_and_takes_no_gpu(release):
    def doctor_is_content():
        remarks = release.railwatch("doctor", "--nodes", "all").stdout
        print(remarks)
        wanted = (f"{release.name}: the agent is responding", "the monitor is responding")
        return all(words in remarks for words in wanted) and "PROBLEM" not in remarks

    release.until(doctor_is_content, "doctor's approval")

    release.start_job("every-gpu", script="echo $NVIDIA_VISIBLE_DEVICES", gpus=device_plugin.GPUS)
    release.job_pod("every-gpu", "Succeeded")
    assert sorted(release.kubectl("logs", "job/every-gpu").strip().split(",")) == device_plugin.UUIDS
    release.end_job("every-gpu")


def test_the_agent_watches_the_hosts_mounts_and_services(release):
    """The node's /var/log is a mount that the container lacks, and only the node has this systemctl."""
    setup = """
        mkdir -p /run/systemd/system
        mount -t tmpfs stand-in /usr/local/sbin
        printf '#!/bin/sh\\necho ActiveState=failed\\n' > /usr/local/sbin/systemctl
        chmod +x /usr/local/sbin/systemctl
    """
    subprocess.run(release.node.inside("sh", "-ec", setup), check=True)
    command = release.pod("agent")["spec"]["containers"][0]["command"]
    (root,) = [word for word in command if word.startswith("--root=")]
    config = '[agent]\nmounts = ["/var/log", "/dev/termination-log"]\nrequired_services = ["sshd"]'
    try:
        scan = ("railwatch", "scan", root, "--json", "--config=/dev/stdin")
        found = release.exec("agent", *scan, stdin=config, check=False).stdout
    finally:
        subprocess.run(
            release.node.inside("sh", "-ec", "umount /usr/local/sbin; rm -r /run/systemd"), check=True
        )
    states = {mount["point"]: mount["state"] for mount in json.loads(found)["mounts"]}
    assert (states["/var/log"], states["/dev/termination-log"]) == ("answers", "missing")
    assert "systemd reports failed" in found


def test_only_the_monitor_has_rights_and_they_do_not_make_it_root(release):
    def rights(account):
        words = ("auth", "can-i", "--list", "-n", NAMESPACE)
        return release.kubectl(*words, f"--as=system:serviceaccount:{NAMESPACE}:{account}")

    assert (
        rights("railwatch-agent")
        == rights("railwatch-broker")
        == rights("default")
        != rights("railwatch-monitor")
    )
    for component, path in (
        ("agent", "/run/secrets/kubernetes.io"),
        ("agent", "/run/enrollment"),
        ("monitor", "/var/lib/railwatch/ca"),
    ):
        release.exec(component, "test", "!", "-e", path)

    as_monitor = f"--as=system:serviceaccount:{NAMESPACE}:railwatch-monitor"
    for namespace, cause in (
        ("railwatch-probes", "violates PodSecurity"),
        (NAMESPACE, "cannot create resource"),
    ):
        words = ("run", "root", "-n", namespace, f"--image={image.NAME}", "--privileged", as_monitor)
        assert cause in release.node.run("kubectl", *words, check=False).stderr


class Applicant:
    """Runs `railwatch-enroll` on the node's network, with a token from the real API server."""

    def __init__(self, release, folder):
        self._release = release
        self.folder = folder
        (folder / "ca.crt").write_text(release.trust()["ca.crt"])
        self._authority = release.get("service", "-n", NAMESPACE, "railwatch-monitor")["spec"]["clusterIP"]

    def enroll(self, name, pod, account="railwatch-agent", audience="railwatch-enrollment"):
        """Returns its error, which is empty if it got a certificate for that name."""
        options = [f"--audience={audience}"] if audience else []
        if pod:
            options += ["--bound-object-kind=Pod", f"--bound-object-name={pod['metadata']['name']}"]
        token = self.folder / "token"
        token.write_text(self._release.kubectl("create", "token", "-n", NAMESPACE, account, *options))
        files = (f"--ca={self.folder}/ca.crt", f"--token={token}", f"--dir={self.folder}")
        done = subprocess.run(
            self._release.node.inside("railwatch-enroll", f"--authority={self._authority}", *files, name),
            env=self._release.node.environment,
            capture_output=True,
            text=True,
        )
        assert (self.folder / "tls.crt").exists() == (done.returncode == 0), done.stderr
        return done.stderr if done.returncode else ""


@pytest.fixture
def pod_of_another_node(release):
    """That node has no kubelet, and none of the labels that the monitor selects."""
    spec = {
        "nodeName": "other",
        "serviceAccountName": "railwatch-agent",
        "tolerations": [{"operator": "Exists"}],
        "containers": [{"name": "agent", "image": image.NAME}],
    }
    pod = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "other", "namespace": NAMESPACE},
        "spec": spec,
    }
    release.apply({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "other"}}, pod)
    yield pod
    release.kubectl("delete", "-n", NAMESPACE, "pod/other", "node/other", "--force")


def test_no_other_token_gets_this_nodes_certificate(release, pod_of_another_node, tmp_path):
    applicant = Applicant(release, tmp_path)
    name = release.name
    own = release.pod("agent")
    assert f"not one for {name}" in applicant.enroll(name, pod_of_another_node)
    assert f"not one for {name}" in applicant.enroll(name, release.pod("broker"), "railwatch-broker")
    assert "does not accept the token" in applicant.enroll(name, own, audience="vault")
    assert "does not accept the token" in applicant.enroll(name, own, audience=None)
    assert "not of system:serviceaccount" in applicant.enroll(
        name, release.pod("monitor"), "railwatch-monitor"
    )
    assert "names no node" in applicant.enroll(name, None)
    assert applicant.enroll(name, own) == ""


def test_a_node_cannot_publish_as_another(release, pod_of_another_node, tmp_path):
    assert Applicant(release, tmp_path).enroll("other", pod_of_another_node) == ""

    def refusal(name):
        topic = f"railwatch/v1/prod/nodes/{name}/trial"
        return release.node.run(
            sys.executable, "-c", PUBLISH, node.ADDRESS, tmp_path, topic, check=False
        ).stderr

    assert refusal("other") == ""
    assert refusal(release.name) == "Not authorized\n"


def marks_of(release):
    """The values of the node's taints of ours, and the status of our condition."""
    own = release.get("node", release.name)
    statuses = {each["type"]: each["status"] for each in own["status"]["conditions"]}
    taints = [each["value"] for each in own["spec"].get("taints", []) if each["key"] == TAINT]
    return taints, statuses.get(CONDITION)


def wait_for_jobs(release, *ids):
    def listed():
        return sorted(job["id"] for job in (release.json("job", "list") or {}).get("jobs", [{"id": "?"}]))

    release.until(lambda: listed() == sorted(ids), f"the jobs {ids}")


def test_a_job_preempts_a_probe_and_the_probe_stops_before_the_job_starts(release):
    def placeholders():
        return release.get("pods", "-n", PROBES)["items"]

    wait_for_jobs(release)
    run_id = release.json("check", "run", "burn-in", "--nodes", release.name, "--detach", "--yes")["id"]
    release.until(
        lambda: [pod["status"]["phase"] for pod in placeholders()] == ["Running"], "the placeholder"
    )
    release.until(lambda: f"run {run_id}: " in release.logs("agent"), "the probe's lease")
    release.start_job("urgent", gpus=1)
    release.job_pod("urgent")
    assert f"run {run_id} has ended on this node: a job has started: it has preempted" in release.logs(
        "agent"
    )
    release.until(lambda: f"check {run_id} has ended" in release.logs("monitor"), "the check's end")
    assert (placeholders(), marks_of(release)) == ([], ([], "False"))
    release.end_job("urgent")


def test_an_xid_names_its_job_and_taints_the_node_until_it_is_repaired_and_passes_a_check(release):
    release.until(lambda: marks_of(release) == ([], "False"), "the condition")
    error = "[rank0]: RuntimeError: CUDA error: uncorrectable ECC error encountered"
    script = (
        f"echo $NVIDIA_VISIBLE_DEVICES; until [ -e /tmp/die ]; do sleep 0.2; done; echo '{error}'; exit 1"
    )
    release.start_job("llama", gpus=1, script=script)
    release.start_job("neighbor", gpus=1)
    pod = release.job_pod("llama")["metadata"]["name"]
    release.job_pod("neighbor")
    wait_for_jobs(release, "default.llama", "default.neighbor")
    index = device_plugin.UUIDS.index(release.until(lambda: release.kubectl("logs", pod).strip()))

    release.root.log(xid(79, bus=0x18 + 0x10 * index))
    release.until(lambda: marks_of(release) == (["fault"], "True"), "the taint and the condition")
    named = "Affected jobs: default.llama\n"
    release.until(lambda: named in release.kubectl("describe", "node", release.name), "the Event")
    release.kubectl("exec", pod, "--", "touch", "/tmp/die")
    wait_for_jobs(release, "default.neighbor")
    release.until(lambda: release.json("job", "why", "default/llama")["state"] == "failed", "the job's end")
    why = release.json("job", "why", "default/llama")
    verdict = [why["verdict"][key] for key in ("class", "node", "device", "ranks")]
    assert (verdict, why["files"]["logs"]) == (["hardware", release.name, f"gpu{index}", [0]], 1)

    # One GPU is free, and the neighbor was not evicted.
    release.start_job("next", gpus=1)
    release.until(
        lambda: "untolerated taint" in json.dumps(release.job_pod("next", "Pending")), "the refusal"
    )
    release.job_pod("neighbor")

    release.kubectl("cordon", release.name)
    release.end_job("neighbor")
    release.root.empty_log()
    release.root.write("proc/sys/kernel/random/boot_id", "boot-2\n")
    release.replace_pod("agent")
    release.until(
        lambda: "state is cordoned" in release.railwatch("kubernetes", "drains").stdout, "the repair"
    )
    assert (marks_of(release)[0], release.get("node", release.name)["spec"]["unschedulable"]) == (
        ["fault"],
        True,
    )

    release.kubectl("uncordon", release.name)
    release.job_pod("next")
    release.until(lambda: marks_of(release) == ([], "False"), "the return")
    release.until(lambda: "after passing check" in release.railwatch("history").stdout, "the return's record")
    for name in ("next", "llama"):
        release.end_job(name)


# The tests below restart the services, so they come last.


def test_a_revoked_person_is_refused_everywhere_and_a_viewer_cannot_act(release):
    def config_of(who):
        folder = release.home / who.replace(" ", "-")
        block = blocks_of("4. Get your config")[0].replace('operator "$USER"', who)
        release.shell(block.replace("~/.config/railwatch", str(folder)))
        return f"--config={folder}/railwatch.toml"

    viewer = config_of("viewer")
    assert release.railwatch("history", viewer).returncode == 0
    refused = release.railwatch("maintenance", "start", release.name, "--for=1m", "--reason=test", viewer)
    assert "needs an operator's certificate" in refused.stderr + refused.stdout

    bob = config_of("operator bob")
    assert release.railwatch("history", bob).returncode == 0
    release.follow("Revoke a certificate", NAME="bob")
    release.until(lambda: "not revoked" in release.railwatch("status", bob).stderr, "the broker's refusal")
    for component, folder in (("monitor", "/var/lib/railwatch/monitor"), ("agent", "/etc/railwatch/trust")):
        listed = ("grep", "-q", "role:operator:bob", f"{folder}/revoked.txt")
        release.until(lambda c=component, words=listed: release.exec(c, *words, check=False).returncode == 0)
    assert release.railwatch("history").returncode == 0


def test_a_revoked_node_stays_out_until_it_is_readmitted(release):
    release.follow("Revoke a certificate", NAME=release.name)
    release.replace_pod("agent")
    release.until(lambda: "has been revoked. Once" in release.logs("agent", "enroll"), "the refusal")
    assert f"{release.name} has been revoked" in release.logs("monitor", "authority")

    release.follow("Revoke a certificate", 1, NAME=release.name)
    release.wait_until_healthy()
    assert certificates.subject_of(release.node_certificate()).startswith(f"{release.name}:")


def test_the_agent_starts_without_the_monitor_and_an_upgrade_keeps_the_ca(release):
    before = release.trust()["ca.crt"], release.node_certificate(), release.pod("broker")["metadata"]["uid"]
    scale = ("scale", "-n", NAMESPACE, "deployment/railwatch-monitor")
    release.kubectl(*scale, "--replicas=0")
    release.until(lambda: not release.pods("monitor"), "the monitor's end")
    release.replace_pod("agent")
    release.wait_until_healthy()

    release.kubectl(*scale, "--replicas=1")
    release.upgrade({"monitor": {"config": {"monitor": {"keep_days": 30}}}})
    release.until(lambda: "history: 30 days" in release.logs("monitor"), "the monitor's new config")
    release.until(lambda: release.railwatch("history").returncode == 0, "the monitor's answer")
    after = release.trust()["ca.crt"], release.node_certificate(), release.pod("broker")["metadata"]["uid"]
    assert after == before


def test_a_new_install_has_the_old_ca_and_port_forward_reaches_it(release):
    before = release.trust()["ca.crt"]
    release.follow("Uninstall")
    release.until(lambda: not release.get("pods", "-n", NAMESPACE)["items"], "the pods' end")
    release.shell(f"{blocks_of('3. Install the chart')[0].splitlines()[-1]} --set external.host=")
    release.follow("4. Get your config")
    assert release.trust()["ca.crt"] == before

    forward = blocks_of("4. Get your config")[1]
    release.shell(f"trap 'kill $(jobs -p)' EXIT\n{forward}\nuntil railwatch history; do sleep 0.5; done")
    release.upgrade({})
    release.follow("4. Get your config")
    release.wait_until_healthy()


def test_a_lost_ca_is_replaced_only_when_asked(release):
    before = release.trust()["ca.crt"]
    release.exec("monitor", "rm", "-r", "/var/lib/railwatch/ca", container="authority")
    release.replace_pod("monitor")
    release.until(
        lambda: "the monitor's volume has no CA" in release.logs("monitor", "prepare"), "the refusal"
    )
    release.wait_until_healthy()

    release.follow("Replace the CA")
    release.kubectl("rollout", "status", "-n", NAMESPACE, "deployment/railwatch-monitor")
    release.follow("4. Get your config")
    release.wait_until_healthy()
    assert release.trust()["ca.crt"] != before
