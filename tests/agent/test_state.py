"""What the agent keeps in its state file."""

import contextlib
import dataclasses
import sqlite3
from pathlib import Path

from railwatch.bus.outbox import Outbox
from railwatch.config import Config
from railwatch.runtime.store import Store
from railwatch_agent.machine import real_hardware
from railwatch_agent.sampler import Sampler
from tests.support.nodes import TOPICS
from tests.support.waiting import until


@contextlib.asynccontextmanager
async def started(root, path, **hardware):
    """One life of an agent, without its broker and its vendors' libraries."""
    config = Config()
    store = Store(path)
    outbox = Outbox(store, TOPICS)
    edge = dataclasses.replace(real_hardware(root.path, config.agent), vendors={}, **hardware)
    try:
        yield Sampler("node1", edge, config, store, outbox)
    finally:
        await outbox.close()


async def state_id(root, path, boot_id="boot-1"):
    async with started(root, path, boot_id=boot_id) as sampler:
        return sampler.state_id


async def test_a_state_file_keeps_its_id_through_restarts_and_reboots(root, tmp_path):
    first = await state_id(root, tmp_path / "agent.db")
    assert first == await state_id(root, tmp_path / "agent.db")
    assert first == await state_id(root, tmp_path / "agent.db", boot_id="boot-2")
    assert await state_id(root, tmp_path / "fresh.db") not in ("", first)


async def test_a_released_state_file_gets_an_id_at_its_first_start(root, tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "agent.db")) as db:
        db.executescript((Path(__file__).parents[1] / "core/schema-1.sql").read_text())
    assert await state_id(root, tmp_path / "agent.db") == await state_id(root, tmp_path / "agent.db")


def test_the_status_carries_the_id(cluster):
    cluster.broker()
    subscriber = cluster.subscriber()
    agent = cluster.agent("node1")
    published = until(lambda: subscriber.statuses("node1"))[0].state_id
    agent.terminate()
    agent.wait()
    with contextlib.closing(Store(cluster.folder / "node1/agent.db")) as store:
        assert published == store.fact("state_id", "none")
