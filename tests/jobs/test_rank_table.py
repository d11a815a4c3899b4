"""The older template of HCCL's rank table, which lists pods or devices in groups."""

import json

import pytest

from railwatch.devices.ascend import rank_table
from railwatch.errors import RailwatchError


def instance(server, *devices, **more):
    return {"server_id": server, "devices": [{"device_id": str(each)} for each in devices], **more}


def table(tmp_path, *groups):
    path = tmp_path / "hccl.json"
    path.write_text(json.dumps({"group_list": [{"instance_list": each} for each in groups]}))
    return path


def test_pods_are_numbered_by_server_and_device_whatever_their_order(tmp_path):
    pods = [instance("192.0.2.3", 2), instance("192.0.2.21", 5, 4)]
    path = table(tmp_path, pods, [instance("192.0.2.3", 0)])
    assert sorted(rank_table.ranks(path)) == [
        (0, ("192.0.2.21",), 4),
        (1, ("192.0.2.21",), 5),
        (2, ("192.0.2.3",), 0),
        (3, ("192.0.2.3",), 2),
    ]
    assert rank_table.devices(path, ["192.0.2.3"], None, None) == {"0": [2], "2": [3]}


def test_ranks_that_the_table_gives_are_kept(tmp_path):
    path = table(tmp_path, [instance("a", 0, rank_id="1"), instance("b", 7, rank_id="0")])
    assert sorted(rank_table.ranks(path)) == [(0, ("b",), 7), (1, ("a",), 0)]


def test_groups_without_devices_are_refused(tmp_path):
    with pytest.raises(RailwatchError, match="no server_list, rank_list or group_list with devices"):
        rank_table.ranks(table(tmp_path, [instance("a")]))
