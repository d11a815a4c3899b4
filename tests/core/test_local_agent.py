"""A command does not act on this machine's agent when its config is for another cluster."""

import contextlib
from pathlib import Path
from types import SimpleNamespace

import pytest

from railwatch.config import AgentConfig, BrokerConfig, Config
from railwatch.rpc import operations
from railwatch.v1 import control_pb2

OURS = BrokerConfig(url="mqtt://127.0.0.1:1")


@pytest.mark.parametrize(
    ("config", "is_used"),
    [
        (Config(), True),
        (Config(cluster="lab", broker=OURS), True),
        (Config(cluster="other", broker=OURS), False),
        (Config(cluster="lab", broker=BrokerConfig(url="mqtt://127.0.0.1:2")), False),
        (Config(cluster="other", agent=AgentConfig(state_dir=Path("named"))), True),
    ],
)
async def test_the_local_agent_is_used_only_for_its_own_cluster(monkeypatch, config, is_used):
    async def describe(request, timeout):
        return control_pb2.DescribeResponse(node="n1", cluster="lab", broker=OURS.url)

    monkeypatch.setattr(
        operations, "reach", lambda *_: contextlib.nullcontext(SimpleNamespace(Describe=describe))
    )
    assert (await operations.local_agent(config) is not None) == is_used
