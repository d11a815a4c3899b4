import contextlib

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
    "seeded", derandomize=True, deadline=None, database=None, max_examples=150
)
hypothesis.settings.load_profile("seeded")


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
