"""What the chart renders, read by the code that will read it. test_kubernetes_pods.py installs it."""

import base64
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import msgspec
import pytest
import yaml

from railwatch import __version__, config
from railwatch_monitor.enrollment.settings import Settings
from tests.support import needs
from tests.support.pods.installed import GUIDE, blocks_of, merged

CHART = needs.REPOSITORY / "deploy/helm/railwatch"


def helm_template(values):
    return subprocess.run(
        [needs.kubernetes() / "helm", "template", "rw", CHART, "--namespace=health", "--values=-"],
        input=json.dumps(merged({"image": {"repository": "railwatch"}}, values)),
        capture_output=True,
        text=True,
    )


class Rendered:
    def __init__(self, values):
        done = helm_template(values)
        assert done.returncode == 0, done.stderr
        documents = filter(None, yaml.load_all(done.stdout, yaml.CSafeLoader))
        self.objects = {(each["kind"], each["metadata"]["name"]): each for each in documents}
        secret = {
            name: base64.b64decode(text)
            for name, text in self.objects["Secret", "rw-monitor"]["data"].items()
        }
        self.monitor = config.parse(secret["railwatch.toml"].decode(), Path("monitor"))
        self.authority = msgspec.json.decode(secret["authority.json"], type=Settings)
        self.agent = config.parse(
            self.objects["ConfigMap", "rw-agent"]["data"]["railwatch.toml"], Path("agent")
        )
        self.agent_pod = self.objects["DaemonSet", "rw-agent"]["spec"]["template"]["spec"]

    def rights(self):
        return {
            (each["metadata"].get("namespace"), resource, *rule.get("resourceNames", ()), verb)
            for (kind, _), each in self.objects.items()
            if kind.endswith("Role")
            for rule in each["rules"]
            for resource in rule["resources"]
            for verb in rule["verbs"]
        }


@pytest.fixture(scope="module")
def default():
    return Rendered({})


def test_by_default_the_monitor_has_the_least_rights_and_drains_nothing(default):
    assert default.rights() == {
        *((None, "nodes", verb) for verb in ("get", "list", "watch")),
        *((None, "pods", verb) for verb in ("list", "watch")),
        (None, "nodes/status", "patch"),
        (None, "tokenreviews", "create"),
        ("default", "events", "create"),
        *(("rw-probes", "pods", verb) for verb in ("create", "patch", "delete")),
        *(("health", "configmaps", "rw-trust", verb) for verb in ("get", "patch")),
    }
    bindings = [each for (kind, _), each in default.objects.items() if kind.endswith("Binding")]
    assert {subject["name"] for each in bindings for subject in each["subjects"]} == {"rw-monitor"}
    assert default.monitor.kubernetes == config.KubernetesConfig(
        enabled=True,
        probe_namespace="rw-probes",
        probe_image=f"railwatch:{__version__}",
        probe_priority_class="rw-probe",
    )
    assert ("Service", "rw-external") not in default.objects
    assert "data" not in default.objects["ConfigMap", "rw-trust"]


def test_values_reach_the_configs_with_their_types(default):
    check = {"name": "clocks", "command": ["sh", "-c", 'echo "<é>"\n'], "interval_s": 0.5, "nagios": True}
    values = {
        "drain": True,
        "mostDrainedShare": 1,
        "config": {"log_level": "debug", "faults": {"rules": {"port-symbol-errors": {"limit": 10_000_000}}}},
        "external": {"host": "2001:db8::1"},
        "agent": {
            "nodeSelector": {"nvidia.com/gpu.present": "true"},
            "stopForDriverUpgrades": True,
            "config": {
                "log_level": "error",
                "agent": {"accelerators": 8, "site_checks": [check], "metrics": None},
            },
        },
    }
    for block in blocks_of("Values", "yaml"):
        values = merged(values, yaml.safe_load(block))
    rendered = Rendered(values)

    assert rendered.rights() - default.rights() == {(None, "nodes", "patch")}
    assert (rendered.agent.log_level, rendered.monitor.log_level) == ("error", "debug")
    assert rendered.agent.agent.accelerators == 8
    assert rendered.agent.agent.site_checks == [config.SiteCheckConfig(**check)]
    assert rendered.monitor.faults.overrides["port-symbol-errors"].limit == 10_000_000
    assert rendered.monitor.monitor.webhooks[0].token_file == Path("/etc/pager/token")
    assert rendered.authority.outside_broker_url == "mqtts://[2001:db8::1]:30883"
    assert "nvidia.com/gpu.deploy.client" in rendered.agent_pod["nodeSelector"]
    # That label changes during an upgrade, and the monitor must go on following the node.
    assert rendered.monitor.kubernetes.node_selector == {"nvidia.com/gpu.present": "true"}


@pytest.mark.parametrize(
    ("at", "host"), [("mqtt.example.com:1234", "mqtt.example.com"), ("[2001:db8::1]", "2001:db8::1")]
)
def test_the_sites_own_broker_replaces_mosquitto(at, host):
    rendered = Rendered({"broker": {"url": f"mqtts://{at}"}})
    assert not [key for key in rendered.objects if key[1] == "rw-broker"]
    assert rendered.agent.broker.url == rendered.authority.outside_broker_url == f"mqtts://{at}"
    assert (rendered.authority.broker_account, rendered.authority.broker_hosts) == ("", [host])


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"image": {"repository": ""}}, "set image.repository"),
        ({"agent": {"nodeSelecter": {}}}, "nodeSelecter"),
        ({"image": {"repository": "registry.example.com:5000/railwatch:0.1.0"}}, "repository"),
        ({"external": {"brokerPort": 8883}}, "brokerPort"),
        ({"external": {"monitorPort": 32768}}, "monitorPort"),
        ({"monitor": {"storage": {"size": "10GB"}}}, "size"),
        ({"drian": True}, "drian"),
        ({"undrain": True}, "undrain also needs drain"),
        ({"broker": {"url": "mqtt://plain"}}, "url"),
        ({"probes": {"namespace": "health"}}, "probes.namespace must differ"),
        ({"monitor": {"config": {"kubernetes": {"drain": True}}}}, "must not set kubernetes.drain"),
    ],
)
def test_bad_values_are_refused(values, words):
    done = helm_template(values)
    assert done.returncode != 0
    assert words in done.stderr


def test_a_registrys_port_a_load_balancers_port_and_a_decimal_size_are_accepted():
    values = {
        "image": {"repository": "registry.example.com:5000/railwatch"},
        "external": {"host": "railwatch.example.com", "type": "LoadBalancer", "brokerPort": 8883},
        "monitor": {"storage": {"size": "1.5G"}},
    }
    assert helm_template(values).returncode == 0


def test_the_guide_names_every_value():
    guide = GUIDE.read_text()
    for name, value in yaml.safe_load((CHART / "values.yaml").read_text()).items():
        for key in value if isinstance(value, dict) and value else [name]:
            assert any(form in guide for form in (f"`{key}`", f"`{name}.{key}`", f"`{key}.")), key


@pytest.mark.parametrize(
    ("at_start", "later", "restarts"),
    [
        # The driver's version, and when the GPU operator validated its toolkit. 0 is not yet.
        ((None, None), (None, None), False),
        (("570", None), ("570", None), False),
        (("570", None), ("580", None), True),
        ((None, None), ("580", None), True),
        (("570", 100), (None, 0), False),
        (("570", 100), ("580", 0), False),
        (("570", 100), ("580", 200), True),
        (("570", 0), ("570", 200), True),
    ],
)
def test_the_agent_restarts_only_once_another_driver_is_ready(tmp_path, at_start, later, restarts):
    def probe(version, ready_unix_s):
        shutil.rmtree(tmp_path / "host", ignore_errors=True)
        (tmp_path / "host").mkdir()
        if version:
            (tmp_path / "host/version").write_text(version)
        if ready_unix_s is not None:
            (tmp_path / "host/validations").mkdir()
        if ready_unix_s:
            (path := tmp_path / "host/validations/toolkit-ready").touch()
            os.utime(path, (ready_unix_s, ready_unix_s))
        script = re.sub(
            "/proc/1/root/run/nvidia|/sys/module/nvidia", "host", (CHART / "files/same-driver.sh").read_text()
        )
        return subprocess.run(["sh", "-c", script.replace("/tmp/", "")], cwd=tmp_path).returncode

    assert (probe(*at_start), probe(*later)) == (0, restarts)
