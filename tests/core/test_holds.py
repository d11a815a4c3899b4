import pytest
from hypothesis import given
from hypothesis import strategies as st

from railwatch.devices.ascend import rank_table
from railwatch.errors import RailwatchError
from railwatch.faults.holds import (
    HCCL_RETRY,
    UCE,
    DeviceRef,
    JobReport,
    RawFault,
    RegisteredJob,
    Windows,
    judge,
)
from railwatch.readings import Process
from tests.support import needs
from tests.support.nodes import Watched, gpu, npu, site_rules
from tests.support.roots import xid

HERE = DeviceRef("node1", "Ascend910-0")
TOLERANT = [RegisteredJob("job1", True, frozenset([HERE]))]


def phase(now, reports=(), jobs=TOLERANT, fault=100_000, code=UCE, by="job1"):
    raw = RawFault(HERE, code, fault)
    verdict = judge([raw], jobs, [JobReport(by, HERE, *times) for times in reports], now, Windows()).get(raw)
    return verdict and verdict.phase


@pytest.mark.parametrize("code", [UCE, HCCL_RETRY])
@pytest.mark.parametrize(
    ("case", "now", "report", "other", "held"),
    [
        ("no job on the device", 100_000, (100_000,), {"jobs": []}, None),
        ("job not tolerant", 100_000, (100_000,), {"jobs": [TOLERANT[0]._replace(tolerant=False)]}, None),
        ("the reference case", 109_000, None, {}, "waiting"),
        ("last instant of waiting", 110_000, None, {}, "waiting"),
        ("job stayed silent", 110_001, None, {}, None),
        ("report just in time", 140_000, (110_000,), {}, "recovering"),
        ("recovery overran", 140_001, (110_000,), {}, None),
        ("report late", 110_001, (110_001,), {}, None),
        ("report before the fault", 129_999, (99_999,), {}, "recovering"),
        ("old report cannot shorten the wait", 105_000, (60_000,), {}, "waiting"),
        ("completed at the limit", 150_000, (105_000, 135_000), {}, "recovered"),
        ("completed late", 150_000, (105_000, 135_001), {}, None),
        ("completion before the report", 150_000, (105_000, 104_999), {}, None),
        ("completion before the fault", 150_000, (95_000, 99_999), {}, None),
        ("completed, but the report has expired", 165_001, (105_000, 120_000), {}, None),
        ("report from a job that does not own the device", 110_001, (105_000,), {"by": "job2"}, None),
        ("fault in the future", 50_000, None, {}, "waiting"),
        ("code absent from the time map", 109_000, None, {"fault": 0}, None),
        ("other codes on the same device", 100_000, (100_000,), {"code": "ascend-22222222"}, None),
    ],
)
def test_the_truth_table(code, case, now, report, other, held):
    assert phase(now, [report] if report else [], **{"code": code} | other) == held


TIMES = st.integers(0, 300).map(lambda seconds: 1000 * seconds)
REPORTS = st.lists(st.tuples(TIMES, st.none() | TIMES), max_size=8)


@given(REPORTS, REPORTS, TIMES)
def test_no_report_extends_a_hold_without_bound_or_ends_one(reports, more, now):
    assert phase(now + 170_001, reports) is None
    assert phase(now, reports + more) or not phase(now, reports)


ALICE, BOB, ROOT = 1001, 1002, 0
AIC = "80C98009"


def used(device, uid=ALICE, pid=7):
    device.processes.append(Process(pid, "train", None, uid))
    return device


class Host(Watched):
    def job(self, operation, uid=ALICE, devices=(), job="j", **options):
        jobs, listed, now_s = self.watch.jobs, self.watch.devices(), self.now.unix_s
        if operation == "register":
            jobs.register(
                job, uid, options.get("owner", uid), dict.fromkeys(devices, ()), True, listed, now_s
            )
        else:
            getattr(jobs, operation)(job, uid, list(devices), [], listed, now_s)
        return self.wait(0)

    def sick(self, *codes, seconds=1):
        return self.sample(used(npu(*codes)), times=seconds)

    @property
    def states(self):
        return {fault.code.removeprefix("ascend-"): fault.state for fault in self.view.faults}


@pytest.fixture
def host():
    return Host(["ascend"]).sick().job("register")


def test_a_job_that_recovers_is_never_announced_as_a_drain(host):
    assert (host.sick("80E01801").view.health, host.fault.hold.reason) == (
        "degraded",
        "waiting for job j to report the fault",
    )
    host.sick("80E01801", seconds=9).job("report").sick("80E01801", seconds=29)
    assert host.fault.hold.until_unix_s == host.now.unix_s + 1
    host.job("complete").sick("80E01801", seconds=20).sick()
    events = host.ledger.take_changes().events
    assert [event.fault.state for event in events] == ["held", "held", "held", "cleared"]


def test_a_silent_job_gets_its_drain_even_if_the_driver_has_hung(host):
    assert (host.sick("80E01801").wait(10).states, host.wait(0.1).states) == (
        {"80E01801": "held"},
        {"80E01801": "active"},
    )


def test_a_hold_survives_a_restart_and_is_not_begun_anew(host):
    restarted = Host(["ascend"], before=host.sick("80E01801").job("report")).sick("80E01801", seconds=30)
    assert (restarted.states, restarted.sick("80E01801").states) == (
        {"80E01801": "held"},
        {"80E01801": "active"},
    )


def test_other_codes_stay_and_a_repeat_is_not_held(host):
    assert host.sick("80E01801", "22222222").states == {"22222222": "active", "80E01801": "held"}
    fault = host.sick().sick("80E01801").fault
    assert (fault.state, fault.action) == ("active", "repair")


def test_core_errors_are_grouped_into_the_uce_before_or_after_it_and_may_outlast_it(host):
    assert host.sick(AIC, seconds=3).states == {AIC: "held"}
    assert host.sick(AIC, "80E01801", "80CB8009").fault.related == (f"ascend-{AIC}", "ascend-80CB8009")
    assert host.sick(AIC, seconds=50).states == {AIC: "held"}
    assert not any(event.fault.drains for event in host.ledger.take_changes().events)
    assert host.sick(AIC, seconds=20).states == {AIC: "active"}


def test_a_core_error_alone_is_real_after_five_seconds():
    node = Host(["ascend"]).sick(AIC, seconds=6)
    assert (node.states, node.sick(AIC).states) == ({AIC: "held"}, {AIC: "active"})


def test_a_contained_nvidia_error_is_held_ends_with_the_recovery_and_escalates_on_a_repeat():
    node = Host().sample(used(gpu(0))).job("register")
    assert node.log(xid(94), xid(94), xid(45)).states == {"xid-94": "held"}
    assert node.job("report").wait(20).job("complete").states == {}
    assert (node.wait(60).log(xid(94)).fault.severity, node.fault.state) == ("warning", "active")


@pytest.mark.parametrize("line", [xid(48), xid(94, text="Contained: SM. RST: Yes, D-RST: No")])
def test_no_drain_hides_within_a_held_fault(line):
    rules = site_rules({"xid-94": {"severity": "critical", "action": "reset-device"}})
    node = Host(rules=rules).sample(used(gpu(0))).job("register").log(xid(94))
    assert (node.view.health, node.log(line).view.health) == ("degraded", "unhealthy")


def test_only_its_owner_or_root_acts_for_a_job(host):
    for operation, options, refusal in (
        ("report", {}, "belongs to another user"),
        ("register", {"devices": ["Ascend910-0"]}, "in use by another user"),
        ("register", {"owner": ALICE}, "only root"),
    ):
        with pytest.raises(RailwatchError, match=refusal):
            host.job(operation, BOB, **options)
    assert "recovering" in host.sick("80E01801").job("report", ROOT).fault.hold.reason


def test_a_claim_on_an_idle_device_counts_only_once_its_user_is_on_it():
    node = Host(["ascend"]).sample(npu()).job("register", BOB, ["0"])
    with pytest.raises(RailwatchError, match="only on devices where its user has a process"):
        node.job("report", BOB)
    assert (node.sick("80E01801").states, node.view.jobs) == ({"80E01801": "active"}, [])
    assert node.sample(used(npu("80E01801"), BOB)).states == {"80E01801": "held"}


def test_a_job_is_forgotten_when_idle_and_at_a_reboot(host):
    assert Host(["ascend"], before=host, boot_id="boot-2").view.jobs == []
    assert host.wait(500).sick().wait(500).sample(npu()).view.jobs == ["j"]
    assert host.wait(101).sample(npu()).view.jobs == []


def test_its_users_next_job_does_not_keep_a_dead_one_alive(host):
    assert host.sick().wait(400).sick().wait(400).sick().view.jobs == ["j"]
    assert host.sample(used(npu("80E01801"), pid=8)).states == {"80E01801": "active"}
    assert host.wait(601).sample(used(npu(), pid=8)).watch.jobs.registered.jobs == []


def test_an_unregistered_user_on_the_device_prevents_a_hold(host):
    assert host.sample(used(used(npu("80E01801")), ROOT, 9)).states == {"80E01801": "held"}
    assert host.sample(used(used(npu("80E01801")), BOB, 9)).states == {"80E01801": "active"}


def test_rank_tables(tmp_path):
    real = needs.capture("ascend/ranktable/rank_table_16pcs.json")
    assert rank_table.devices(real, (), None, 9) == {str(device): [8 + device] for device in range(8)}
    with pytest.raises(RailwatchError, match="found 2 servers"):
        rank_table.devices(real, ["10.*.*.*"], None, None)
    (path := tmp_path / "hccl.json").write_text(
        '{"rank_list": [{"rank_id": 4, "device_id": 1}, {"rank_id": 5, "device_id": 2}]}'
    )
    assert rank_table.devices(path, (), None, 5) == {"2": [5]}
    path.write_text('{"status": "initializing"}')
    with pytest.raises(RailwatchError, match="wait until it is 'completed'"):
        rank_table.devices(path, (), None, None)


def test_a_clock_that_steps_back_does_not_lengthen_a_hold():
    node = Host().wait(86_400).sample(used(gpu(0))).job("register").log(xid(94)).wait(-86_400)
    assert (node.wait(10).states, node.wait(1).states) == ({"xid-94": "held"}, {"xid-94": "active"})


def test_a_sample_just_after_the_clock_steps_back_announces_no_longer_hold():
    node = Host().wait(86_400).sample(used(gpu(0))).job("register").log(xid(94)).wait(11)
    node.events()
    node.now_s -= 86_400
    node.sample(used(gpu(0)))
    holds = [event.fault.hold for event in node.ledger.take_changes().events]
    assert [hold.until_unix_s - node.now.unix_s for hold in holds] == [10]
