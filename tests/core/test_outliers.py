"""Devices that are hotter or slower than their peers, and versions that differ from the rest."""

import pytest

from railwatch.faults.ledger import Ledger
from railwatch.fleet import versions
from railwatch.fleet.annotations import Annotations, ScheduledJob
from railwatch.incidents import outliers
from railwatch.v1 import node_pb2
from tests.support.incidents import JOB, live


def gpus(**odd):
    typical = {"kind": "DEVICE_KIND_GPU", "utilisation_percent": 99, "temperature_c": 60, "clock_mhz": 1980}
    return [typical | {"id": f"gpu{n}"} | odd.get(f"gpu{n}", {}) for n in range(4)]


def test_an_outlier_must_last_be_busy_and_stand_out_from_its_slot():
    at_the_back = {"gpu3": {"temperature_c": 78}}
    odd = {
        "a": {"gpu0": {"temperature_c": 80}},
        "b": {"gpu1": {"clock_mhz": 1500}},
        "c": {"gpu2": {"clock_mhz": 300, "utilisation_percent": 0}},
    }
    nodes = {
        n: live(n, devices=gpus(**at_the_back, **own), annotations=Annotations((JOB,)))
        for n, own in odd.items()
    }
    nodes["d"] = live(
        "d",
        devices=gpus(**{f"gpu{n}": {"clock_mhz": 900} for n in range(4)}),
        annotations=Annotations((ScheduledJob("8"),)),
    )
    judge = outliers.Outliers(ledger := Ledger())
    for look in range(20):
        assert not ledger.faults
        judge.evaluate(nodes, look)
    assert [(f.node, f.device, f.code, f.drains) for f in ledger.faults] == [
        ("a", "gpu0", "peer-hot", False),
        ("b", "gpu1", "peer-slow", False),
    ]


@pytest.mark.parametrize(("odd_nodes", "typical"), [(1, "580"), (2, None)])
def test_outliers_are_of_one_model(odd_nodes, typical):
    def inventory(driver="580", model="H", firmware=("1", "1", "1")):
        devices = [
            {"id": f"gpu{n}", "kind": 1, "info": {"model": model, "firmware": f}}
            for n, f in enumerate(firmware)
        ]
        return node_pb2.Inventory(versions={"nvidia_driver": driver}, devices=devices)

    fleet = {
        "a": inventory(firmware="112"),
        "b": inventory(model="A", firmware="9"),
        "c": inventory("570" if odd_nodes > 1 else "580"),
        "d": inventory("570", firmware="11"),
    }
    found = {(v.what, v.value): (v.places, v.most_common) for v in versions.variants(fleet) if v.differs}
    assert found.pop(("nvidia driver", "570"))[1] == typical
    assert (found.pop(("nvidia driver", "580"), None) is None) == bool(typical)
    assert found == {("H firmware", "2"): (["a/gpu2"], "1"), ("number of H", "2"): (["d"], "3")}
