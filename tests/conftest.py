import contextlib
import gc
import os

import hypothesis
import pytest

from railwatch.config import Config
from railwatch_agent.scan import scan
from railwatch_tui.commands.scan import document
from tests.support import libraries
from tests.support.cluster import Cluster
from tests.support.hosts import joined
from tests.support.roots import Root
from tests.support.webhook import Webhook

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=150,
    # On a busy machine, it would fail a test whose examples are quick to make.
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("seeded")

# The last part of a worker's share has only quick tests, so that the workers end together.
_SLOW_PART = 0.7


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Mixes tests that wait for processes with tests that compute, so that no core is idle or swamped.

    xdist gives each worker one stretch of the list to start with.
    """
    workers = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 0))
    if not workers:
        return
    slow = [item for item in items if "cluster" in item.fixturenames]
    quick = [item for item in items if "cluster" not in item.fixturenames]
    place = {}
    for group, part in ((slow, _SLOW_PART), (quick, 1)):
        for index, item in enumerate(group):
            place[item] = index % workers, part * index / len(group)
    items.sort(key=place.get)


def pytest_collection_finish():
    """Each full garbage collection would otherwise walk every module and test again."""
    gc.freeze()


@pytest.fixture
def cluster(tmp_path):
    cluster = Cluster(tmp_path)
    yield cluster
    cluster.close()
    for log in sorted(tmp_path.glob("*.log")):
        text = log.read_text(errors="replace")
        # pytest shows this only for a test that failed.
        print(f"--- {log.name}\n{text[-3000:]}")
        assert "Traceback" not in text


@pytest.fixture(scope="module")
def api_server(tmp_path_factory):
    """With Kubernetes' scheduler. A module's tests share it."""
    from tests.support.api_server import ApiServer

    with contextlib.closing(Cluster(tmp_path_factory.mktemp("kubernetes"))) as cluster:
        server = ApiServer(cluster)
        server.prepare_for_probes()
        yield server


@pytest.fixture
def webhook():
    with contextlib.closing(Webhook()) as webhook:
        yield webhook


@pytest.fixture
def hosts(cluster):
    with joined(cluster) as hosts:
        yield hosts


@pytest.fixture
def root(tmp_path):
    return Root(tmp_path / "root")


@pytest.fixture(scope="session")
def built_libraries(tmp_path_factory):
    return libraries.build(tmp_path_factory.mktemp("libraries"))


@pytest.fixture
def nvml(built_libraries, tmp_path):
    return libraries.StandIn(built_libraries, "nvml", tmp_path / "nvml-control", 8)


@pytest.fixture
def dcmi(built_libraries, tmp_path):
    return libraries.StandIn(built_libraries, "dcmi", tmp_path / "dcmi-control", 8)


@pytest.fixture
def scanned(root, monkeypatch):
    """`railwatch scan --json`, in this process."""

    async def scanned(library=None, log=None, at=None, config=None):
        for variable, value in library.environment.items() if library else ():
            monkeypatch.setenv(variable, value)
        return document(await scan(config or Config(), at or root.path, log))

    return scanned
