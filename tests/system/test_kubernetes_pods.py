"""Railwatch in real pods, installed as docs/guides/install-on-kubernetes.md says.

The tests share one cluster, and each leaves it installed and healthy.
"""

import pytest

from tests.support.pods import device_plugin
from tests.support.pods.installed import installed, print_logs

pytestmark = [pytest.mark.hosts, pytest.mark.timeout(900)]


@pytest.fixture(scope="module")
def _release(tmp_path_factory, built_libraries):
    with installed(
        tmp_path_factory.mktemp("pods"), built_libraries, {"drain": True, "undrain": True}
    ) as release:
        yield release


@pytest.fixture
def release(_release):
    yield _release
    print_logs(_release)


def test_the_agent_enrolls_and_reports_and_takes_no_gpu(release):
    remarks = release.railwatch("doctor", "--nodes", "all")
    assert f"{release.name}: the agent is responding" in remarks.stdout
    assert "the monitor is responding" in remarks.stdout
    assert "PROBLEM" not in remarks.stdout

    release.start_job("every-gpu", script="echo $NVIDIA_VISIBLE_DEVICES", gpus=device_plugin.GPUS)
    release.job_pod("every-gpu", "Succeeded")
    assert sorted(release.kubectl("logs", "job/every-gpu").strip().split(",")) == device_plugin.UUIDS
    release.end_job("every-gpu")
