"""A job's verdict, from its files and its nodes' faults together."""

import datetime

import pytest
from msgspec.structs import replace

from railwatch.devices import catalog
from railwatch.jobs.diagnosis import causes, hardware
from railwatch.jobs.diagnosis.origins import WallTime
from railwatch.util.names import FLEET
from railwatch.wire.faults import timestamp
from railwatch.wire.history import FaultRecord, JobRecord
from railwatch.wire.incidents import JobDocument
from railwatch.wire.job_records import FileVerdict, JobFacts, Stall, StuckProcess

END_S = 1_800_000_000.0


def fault(
    code, before_s, node="n43", device="gpu5", severity="critical", action="reboot", cleared_s=None, jobs=1
):
    cleared = None if cleared_s is None else timestamp(END_S - cleared_s)
    record = FaultRecord(
        node, "id", device, code, severity, code, timestamp(END_S - before_s), False, ["x"], cleared
    )
    return replace(
        record, action=action, jobs=[JobDocument(str(n), None, None, None, None) for n in range(jobs)]
    )


def facts(*faults, state="failed", unwatched="", stall=None):
    ended = None if state == "running" else timestamp(END_S)
    job = JobRecord(id="7", nodes="n[1-64]", started=timestamp(END_S - 86400), ended=ended, state=state)
    return JobFacts(job, END_S, list(faults), unwatched, stall=stall)


def logged(cause, node=None, ranks=(), before_s=None):
    verdict = replace(cause.verdict(["a line"]), node=node, ranks=list(ranks))
    return FileVerdict(verdict, None if before_s is None else END_S - before_s)


def essence(verdict):
    return verdict.failure_class, verdict.node, verdict.device


def test_an_xid_just_before_the_first_error_is_the_cause():
    verdict = hardware.verdict_of(
        facts(fault("xid-79", 32)), logged(causes.DEVICE_ERROR, "n43.lab", [341], 30)
    )
    assert verdict.headline == "hardware: n43/gpu5: xid-79, 2 s before the first error"
    assert (verdict.ranks, verdict.confidence) == ([341], "high") and "a line" in verdict.evidence


def test_no_fault_is_said_only_of_the_nodes_that_were_watched():
    assert (
        hardware.verdict_of(facts()).evidence[-1] == "no hardware fault was seen on its 64 nodes while it ran"
    )
    *_, seen, unseen = hardware.verdict_of(facts(unwatched="n[1-2]")).evidence
    assert "on 62 of its 64 nodes" in seen and unseen.endswith("may have been missed: n[1-2]")
    assert not any("no hardware" in each for each in hardware.verdict_of(facts(unwatched="n[1-64]")).evidence)


@pytest.mark.parametrize(
    "unrelated",
    [
        fault("xid-79", 7200),
        fault("xid-79", -60),
        fault("gpu-slowdown", 5, action="repair"),
        fault("xid-63", 5, severity="warning", action="none"),
        fault("xid-45", 5, severity="info", action="restart-job"),
        fault("node-lost", 900, device="", action="none", cleared_s=800),
    ],
)
def test_a_fault_of_another_time_or_kind_is_not_blamed(unrelated):
    assert essence(hardware.verdict_of(facts(unrelated))) == ("unknown", None, None)


@pytest.mark.parametrize(
    ("files", "wanted"),
    [
        (logged(causes.DEVICE_MEMORY, "n43", [341]), "memory"),
        (logged(causes.EXCEPTION, "n2", [9]), "application"),
        (logged(causes.TIME_LIMIT), "scheduler"),
        (logged(causes.EXCEPTION, "n43", [341]), "hardware"),
        (logged(causes.HANG), "hardware"),
    ],
)
def test_a_log_that_states_another_cause_comes_first_and_the_fault_is_still_listed(files, wanted):
    verdict = hardware.verdict_of(facts(fault("xid-79", 5)), files)
    assert verdict.failure_class == wanted and "n43/gpu5 xid-79" in " ".join(verdict.evidence)


def test_an_applications_xid_is_not_hardware():
    xid = fault("xid-31", 2, severity="info", action="restart-job")
    verdict = hardware.verdict_of(facts(xid))
    assert essence(verdict) == ("application", "n43", "gpu5") and verdict.operator_step == causes.NO_ACTION


def test_a_fault_on_a_shared_node_may_be_another_jobs():
    assert hardware.verdict_of(facts(fault("xid-79", 2, jobs=2))).confidence == "low"


def test_a_link_is_blamed_only_for_an_unexplained_failure_of_the_same_minute():
    def link(before_s):
        return facts(fault("link-down", before_s, FLEET, "leaf1:33 to spine1:1", action="repair"))

    assert essence(hardware.verdict_of(link(30), logged(causes.NO_ANSWER))) == ("network", None, None)
    assert hardware.verdict_of(link(30), logged(causes.HANG)).failure_class == "network"
    assert hardware.verdict_of(link(600), logged(causes.HANG)).failure_class == "unknown"
    assert hardware.verdict_of(link(30), logged(causes.EXCEPTION)).failure_class == "application"


def test_a_stall_names_the_one_node_that_has_a_stuck_process():
    stuck = [StuckProcess("n9", "gpu2", 77, "python", "stopped")]
    one = facts(
        fault("port-down", 700, action="repair"), state="running", stall=Stall(END_S - 600, 512, stuck, 1)
    )
    assert essence(hardware.verdict_of(one)) == ("unknown", "n9", "gpu2")
    assert hardware.verdict_of(facts(state="running", stall=Stall(END_S - 600, 512, stuck, 64))).node is None


def test_a_lost_node_is_named_though_it_was_noticed_after_the_end():
    lost = fault("node-lost", -40, device="", action="none")
    assert essence(hardware.verdict_of(facts(lost, state="node_fail"))) == ("hardware", "n43", None)


def test_a_time_limit_is_the_cause_unless_the_job_had_stalled():
    stall = Stall(END_S - 7200, 512, [], 0)
    assert hardware.verdict_of(facts(fault("xid-79", 5), state="timeout")).failure_class == "scheduler"
    assert (
        hardware.verdict_of(facts(fault("xid-79", 5), state="timeout", stall=stall)).failure_class
        == "unknown"
    )
    verdict = hardware.verdict_of(facts(fault("xid-79", 7203), state="timeout", stall=stall))
    assert verdict.headline == "hardware: n43/gpu5: xid-79, 3 s before the job stalled"


def test_a_job_that_completed_did_not_fail_and_one_that_runs_on_a_lost_gpu_is_not_healthy():
    assert hardware.verdict_of(facts(fault("xid-79", 5), state="completed")).failure_class == "none"
    assert hardware.verdict_of(facts(state="running")).failure_class == "none"
    assert hardware.verdict_of(facts(fault("xid-79", 5), state="running")).failure_class == "hardware"


def test_a_log_cannot_name_a_node_that_the_job_did_not_have():
    assert hardware.verdict_of(facts(), logged(causes.ECC, "login1", [3])).node is None


def test_a_logs_time_gets_the_year_and_the_zone_that_fit_the_job():
    tokyo = datetime.timezone(datetime.timedelta(hours=9))
    then = datetime.datetime.fromtimestamp(END_S - 30, tokyo)
    printed = WallTime(then.month, then.day, then.hour, then.minute, then.second)
    assert hardware.error_unix_s(printed, facts(), (datetime.UTC, tokyo)) == END_S - 30
    assert hardware.error_unix_s(printed, facts(), (datetime.UTC,)) is None
    assert hardware.error_unix_s(WallTime(13, 40, 0, 0, 0), facts(), (datetime.UTC,)) is None


def test_every_code_that_is_classed_by_name_exists():
    for code in hardware._CLASSES:
        catalog.require_code(code)


def test_ports_that_go_down_together_blame_their_switch_or_no_node():
    ports = [fault("port-down", 20, f"n{n}", "nic1", action="repair") for n in (1, 2)]
    switch = fault("switch-down", 10, FLEET, "leaf3", action="repair")
    assert hardware.verdict_of(facts(*ports)).headline.startswith("network: n[1-2]: port-down")
    assert hardware.verdict_of(facts(*ports, switch)).headline.startswith(
        "network: leaf3: The switch is down"
    )


def test_another_users_process_is_not_quoted_from_a_shared_node():
    assert hardware.verdict_of(facts(fault("xid-79", 2))).evidence[0].endswith(": x")
    assert not hardware.verdict_of(facts(fault("xid-79", 2, jobs=2))).evidence[0].endswith(": x")
