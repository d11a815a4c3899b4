"""A run whose reservation cannot be renewed."""

import pytest

from railwatch.config import Config
from railwatch.errors import RailwatchError
from railwatch.leader import reservation
from railwatch.rpc import monitor_client
from railwatch.v1 import fleet_pb2, monitor_pb2
from tests.support.waiting import eventually


@pytest.mark.parametrize(
    ("scheduler", "out", "stops"),
    [("Kubernetes", "", True), ("Kubernetes", "drained", False), ("Slurm", "", False)],
)
async def test_it_stops_only_where_a_job_could_start_beside_it(monkeypatch, scheduler, out, stops):
    calls = []
    errors = []

    async def find(_):
        return fleet_pb2.Standing(has_slurm=True, scheduler=scheduler, nodes=[{"name": "n1", "out": out}])

    async def call(*_):
        calls.append(None)
        if len(calls) > 1:
            raise RailwatchError("the monitor is down")
        return monitor_pb2.ReserveResponse()

    monkeypatch.setattr(monitor_client, "find", find)
    monkeypatch.setattr(monitor_client, "call", call)
    monkeypatch.setattr(reservation, "_PROLONG_S", 0.005)
    monkeypatch.setattr(reservation, "_LAPSES_S", 0.02)
    async with reservation.reserved(Config(), "run", ["n1"], errors.append):
        await eventually(lambda: errors or len(calls) > 20)
    assert ["could not renew" in str(error) for error in errors] == [True] * stops
