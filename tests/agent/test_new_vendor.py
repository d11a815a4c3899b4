"""A second vendor of GPUs works beside NVIDIA's, given only a registry entry and a collector."""

import logging
import sys

import pytest

from railwatch.devices import catalog, registry
from railwatch.errors import RailwatchError
from railwatch.faults.overrides import Override
from railwatch.readings import Device, Function, Kind, Sample, SourceState, Trouble, TroubleKind
from railwatch_agent.collectors import pci
from railwatch_agent.collectors.threaded import Threaded
from railwatch_agent.probes import idle
from tests.agent.test_state import started
from tests.support import acme
from tests.support.nodes import Watched, gpu
from tests.support.roots import xid

ADDRESS = "0000:e1:00.0"
HANG = f"ACME: engine hang on device {ADDRESS}"


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setattr(registry, "VENDORS", (*registry.VENDORS, acme.ACME))
    monkeypatch.setitem(sys.modules, "railwatch_agent.collectors.acme", acme)


def fit(root, bad_pages="0"):
    root.add_pci(ADDRESS, acme.PCI_VENDOR, "0x030200", driver="acme")
    root.pci(ADDRESS, **{"readings/bad_pages": bad_pages})


def codes(document):
    return {(fault["code"], fault["device"]) for fault in document["faults"]}


def acme_gpu(**values):
    return Device(ADDRESS, "gpu0", Kind.GPU, ADDRESS, values={"bad_pages": 0, "processes": 0} | values)


def mixed(**values):
    return Watched(["nvidia", "acme", "pci"]).sample(gpu(0)).sample(acme_gpu(**values), source="acme")


async def test_a_reading_and_a_live_line_raise_faults_beside_nvidias(root, nvml, scanned):
    fit(root, bad_pages="200")
    root.log(HANG, xid(79))
    assert codes(await scanned(nvml)) == {
        ("acme-bad-pages", "gpu0-acme"),
        ("acme-hang", "gpu0-acme"),
        ("xid-79", "gpu0"),
    }


# Only the vendor's `log_prefixes` can show where the message begins in a row of CSV.
@pytest.mark.parametrize("prefix", ["[  812.000001] ", "2025-02-14T05:03:42Z,node-a,"])
async def test_a_line_in_a_saved_log_raises_a_fault(root, scanned, tmp_path, prefix):
    fit(root)
    log = tmp_path / "kern.log"
    log.write_text(f"{prefix}{HANG}\n")
    assert codes(await scanned(log=log)) == {("acme-hang", "gpu0")}


async def test_its_card_without_a_driver_is_not_blamed_on_nvidia_and_is_not_healthy(root, scanned):
    root.add_pci(ADDRESS, acme.PCI_VENDOR, "0x030200")
    assert (pci.count(root.path, "acme"), pci.count(root.path, "nvidia")) == (1, 0)
    document = await scanned()
    assert (codes(document), document["health"]) == ({("device-not-probed", ADDRESS)}, "unknown")


def test_each_vendors_rules_apply_only_to_its_own_gpus():
    nvidia_faults = {"recovery_action": 2, "remap_failed": 1, "clock_reasons": 0x80}
    node = mixed(**nvidia_faults).sample(gpu(0, bad_pages=500))
    assert node.codes == []
    unreadable = acme_gpu()
    unreadable.failed["nvlinks_up"] = "busy"
    assert node.sample(unreadable, source="acme").device("gpu0-acme").health == "healthy"
    unreadable.failed["bad_pages"] = "busy"
    assert node.sample(unreadable, source="acme").device("gpu0-acme").health == "unknown"


def test_nvidias_clock_reasons_do_not_count_as_its_throttling():
    busy = {"utilisation_percent": 100, "clock_reasons": 0x80}
    node = mixed()
    for _ in range(5):
        node.sample(gpu(0, **busy)).sample(acme_gpu(**busy), source="acme")
    assert node.device("gpu0").device.values["hour_throttled_percent"] == 100
    assert "hour_throttled_percent" not in node.device("gpu0-acme").device.values


def test_nvmls_sign_of_a_reset_does_not_clear_its_faults():
    node = mixed().log(xid(119, bus=0xE1))
    node.sample(acme_gpu(recovery_action=1), source="acme").sample(acme_gpu(), source="acme")
    assert [code for code, *_ in node.codes] == ["xid-119"]


def test_its_switch_is_not_taken_for_an_nvswitch():
    for source, expected in (("acme", []), ("nvidia", [("nvlink-down", "gpu0", "critical")])):
        switch = Function("0000:e0:00.0", None, "switch", "driver", source=source)
        node = mixed().sample(source="pci", functions=[switch])
        assert node.sample(gpu(0, nvlinks=18, nvlinks_up=0)).codes == expected


def test_it_is_not_told_about_xids_when_the_log_cannot_be_read():
    node = mixed()
    node.watch.log_state(SourceState.FAILED, "no permission")
    assert "Xids" in node.device("gpu0").note
    assert node.device("gpu0-acme").health == "unknown"
    assert "Xid" not in node.device("gpu0-acme").note


def test_its_log_line_explains_why_its_gpu_is_lost():
    lost = Device("gpu0", "gpu0", Kind.GPU, trouble=Trouble(TroubleKind.LOST, "it is gone"))
    assert mixed().sample(lost, source="acme").codes == [("device-lost", "gpu0-acme", "critical")]
    assert mixed().log(HANG).sample(lost, source="acme").codes == [("acme-hang", "gpu0-acme", "critical")]


def test_a_fault_follows_its_gpu_when_nvidias_are_listed_later():
    node = Watched(["nvidia", "acme"]).sample(acme_gpu(bad_pages=200), source="acme")
    assert node.fault.device == "gpu0"
    assert node.sample(gpu(0)).sample(acme_gpu(bad_pages=200), source="acme").fault.device == "gpu0-acme"


def test_the_node_is_idle_only_if_its_gpus_are():
    assert (idle.job_on(mixed().view, idle.OwnProcesses()), idle.why_unknown(mixed().view)) == ("", "")
    assert "gpu0-acme" in idle.job_on(mixed(processes=1).view, idle.OwnProcesses())
    failed = mixed().sample(source="acme", state=SourceState.FAILED, detail="sysfs hangs")
    assert "sysfs hangs" in idle.why_unknown(failed.view)


def test_a_site_can_override_its_rules():
    catalog.check_override("acme-hang", Override(quiet_s=60))
    with pytest.raises(RailwatchError, match="did you mean 'acme-hang'"):
        catalog.check_override("acme-hnag", Override(quiet_s=60))


async def test_the_agents_log_tells_its_gpu_from_nvidias_of_the_same_number(root, tmp_path, caplog):
    def lost():
        return Device("gpu0", "gpu0", Kind.GPU, trouble=Trouble(TroubleKind.LOST, "it is gone"))

    caplog.set_level(logging.INFO)
    passive = {
        "nvidia": Threaded(lambda: Sample(devices=[gpu(0)])),
        "acme": Threaded(lambda: Sample(devices=[lost()])),
    }
    async with started(root, tmp_path / "agent.db", passive=passive) as sampler:
        for name, source in [*passive.items()] * 3:
            await sampler._sample(name, source)
    for source in passive.values():
        await source.close()
    assert [line for line in caplog.messages if "be read" in line] == ["gpu0-acme cannot be read: it is gone"]
