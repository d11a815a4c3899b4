"""Reading Slurm's output. tests/system/test_slurm_versions.py shows that Slurm prints it so."""

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from railwatch.config import SlurmConfig
from railwatch.errors import RailwatchError
from railwatch.fleet.annotations import FleetAnnotations, ScheduledJob
from railwatch.fleet.node import Node
from railwatch.jobs import suspects
from railwatch.schedulers import slurm, slurm_text
from railwatch.schedulers.base import ListedJob, NodeState
from railwatch.v1 import fleet_pb2

LISTED = {"n1", "n2", "n3"}


def row(own, text, width):
    return f"{own}|".encode() + text[:width].ljust(width) + b"|\n"


def job_row(own, name=b"llama", course="RUNNING|100|N/A"):
    return row(f"{own}|{course}", name, 100)


def node_row(own, reason=b"none", user="Unknown", used="(null)"):
    states, _, since = own.rpartition("|")
    return row(f"{states}|{used}|{since}|{user}", reason, 200)


def forgeries(*rows):
    pieces = st.sampled_from([b"\n", b"|", b"|\n", b" " * 30, b"\xc3", b"\r", *rows])
    return st.lists(pieces | st.binary(max_size=20), max_size=12).map(b"".join)


@given(
    forgeries(
        b"|\n8|8|root|p|n1|FAILED|1|2|", b"\n777|777|root|p|a0n[1-999999]|ghost", job_row("9|9|root|p|n1")
    )
)
def test_no_name_adds_or_changes_a_job(name):
    found = slurm_text.jobs(job_row("7|7|u1|p|n[1-2]", name) + job_row("8|8|u2|q|n3"), LISTED)
    assert [(job.id, job.user, nodes) for job, nodes, *_ in found] == [
        ("7", "u1", "n[1-2]"),
        ("8", "u2", "n3"),
    ]
    assert found[1] == ListedJob(ScheduledJob("8", "llama", "u2", "q"), "n3", 100)


@given(
    forgeries(b"|\nn2|drained|idle+drain||Unknown|root|railwatch: x", b"\nn9|idle|idle||Unknown|root|none")
)
def test_no_reason_adds_or_changes_a_node(reason):
    output = node_row("n2|idle|idle|Unknown") + node_row("n1|drained|idle+drain|Unknown", reason)
    found = slurm_text.nodes(output)
    assert (list(found), found["n2"], found["n1"].shown) == (
        ["n2", "n1"],
        NodeState("idle", idle=True),
        "drained",
    )


def test_a_job_has_only_the_nodes_that_sinfo_lists():
    output = b"CLUSTER: a\n" + job_row("7|7|u|p|n[2-9]") + job_row("8|8|u|p|other1") + job_row("9|9|u|p|")
    assert slurm_text.jobs(output, LISTED) == [ListedJob(ScheduledJob("7", "llama", "u", "p"), "n[2-3]", 100)]


@pytest.mark.parametrize(("with_users", "asked_for_users"), [(True, [True, False]), (False, [False])])
async def test_nodes_are_read_while_the_directory_service_hangs(monkeypatch, with_users, asked_for_users):
    asked = []

    async def sinfo(words, *_, **__):
        asked.append("User" in words[-1])
        if asked[-1]:
            raise TimeoutError
        return 0, node_row("n1|drained|idle+drain|Unknown", b"fan", user=""), b""

    monkeypatch.setattr(slurm, "run_command", sinfo)
    node = (await slurm.Slurm(SlurmConfig(), with_users).nodes())["n1"]
    assert (node.reason, node.reason_user, asked) == ("fan", "", asked_for_users)


def test_output_in_another_format_is_an_error_and_not_an_empty_cluster():
    with pytest.raises(RailwatchError, match=r"sinfo printed 'n1\|idle\|none"):
        slurm_text.nodes(b"n1|idle|none\n")


@pytest.mark.parametrize(
    ("states", "is_ours", "can_resume", "outage"),
    [
        ("drained|down+drain", True, True, "drained"),
        ("draining@|allocated+drain+reboot_requested", True, False, "draining"),
        ("reboot|idle+drain+reboot_requested", True, False, "drained"),
        ("reboot^|down+drain+reboot_issued", True, False, "drained"),
        # The tag is left over from a drain that has ended.
        ("reboot^|down+reboot_issued", False, False, "reboot"),
        ("down|down", False, False, "down"),
        ("idle|idle", False, False, ""),
        ("mixed-|mixed+planned", False, False, ""),
    ],
)
def test_a_node_is_ours_while_it_has_both_the_tag_and_a_drain(states, is_ours, can_resume, outage):
    node = slurm_text.nodes(node_row(f"n1|{states}|2026-03-01T10:00:00", b"railwatch: x"))["n1"]
    assert (node.ours, node.can_resume) == (is_ours, can_resume)
    assert node.outage("Slurm") == (outage and f"{outage} in Slurm: railwatch: x")


@pytest.mark.parametrize(
    ("prolog", "flags", "missing"),
    [
        ("Prolog = (null)", "(null)", []),
        ("Prolog = /p", "(null)", ["Alloc", "DeferBatch"]),
        ("Prolog[0]  = /p", "Alloc,Contain", ["DeferBatch"]),
        ("Prolog[0]  = /p", "Alloc,Contain,DeferBatch", []),
    ],
)
def test_the_prologs_flags_are_read(prolog, flags, missing):
    text = f"{prolog}\nPrologEpilogTimeout = 65534\nPrologSlurmctld = /q\nPrologFlags   = {flags}\n"
    assert slurm_text.missing_prolog_flags(text.encode()) == missing


def test_a_reservation_of_ours_names_its_run():
    rows = (f"ReservationName={name} StartTime=None Duration=1 Nodes=n1\n" for name in ("railwatch-r7", "r7"))
    assert [each.run_id for each in slurm_text.reservations("".join(rows).encode())] == ["r7", None]


def test_a_job_is_found_by_either_of_its_ids():
    ids = {"11": "10_1", "10": "10_2", "20": "20+0", "21": "20+1", "31": "30_0", "32": "30_1", "41": "40_7"}
    running = {
        ScheduledJob(key, squeue_id=shown): [Node(f"n{key}")] for key, shown in (ids | {"5": ""}).items()
    }

    def found(wanted):
        job, nodes = suspects.find(running, wanted)
        return str(job), [node.name for node in nodes]

    assert found("10_1") == found("11") == ("10_1", ["n11"])
    assert found("20+1") == found("21") == ("20+1", ["n21"])
    assert found("20") == ("20", ["n20", "n21"])
    assert (found("10"), found("40"), found("5")) == (("10_2", ["n10"]), ("40_7", ["n41"]), ("5", ["n5"]))
    with pytest.raises(RailwatchError, match=r"is an array.* 30_0, 30_1"):
        found("30")
    for wanted in ("1", "2", ""):
        with pytest.raises(RailwatchError, match=r"is not running\. Running jobs include "):
            found(wanted)


def test_a_job_that_was_stored_without_its_squeue_id_still_opens():
    assert msgspec.json.decode(b'["7", "llama", "u1", "p"]', type=ScheduledJob) == ScheduledJob(
        "7", "llama", "u1", "p", ""
    )


def test_viewers_get_a_jobs_squeue_id_and_a_nodes_outage_while_the_monitor_lives():
    annotations = FleetAnnotations()
    annotations.set_job(
        "11", fleet_pb2.Job(nodes="n1", name="x", user="u", squeue_id="10_1").SerializeToString()
    )
    standing = fleet_pb2.Standing(nodes=[{"name": "n1", "out": "drained in Slurm: PSU\x1b"}])
    assert annotations.set_standing(standing.SerializeToString()) == {"n1"}
    assert (str(annotations.of("n1").jobs[0]), annotations.of("n1").out) == (
        "10_1 (x, u)",
        "drained in Slurm: PSU ",
    )
    assert (annotations.set_monitor_silent(True), annotations.of("n1").out) == ({"n1"}, "")
    assert annotations.set_monitor_silent(True) == set()
    assert annotations.set_monitor_silent(False) == {"n1"} and annotations.of("n1").out
    assert (annotations.set_standing(b""), annotations.of("n1").out) == ({"n1"}, "")


def test_a_reason_has_its_user_if_slurm_knows_one():
    output = node_row("n1|drained|idle+drain|Unknown", b"ticket 7", "op1") + node_row("n2|idle|idle|Unknown")
    assert [each.reason_user for each in slurm_text.nodes(output).values()] == ["op1", ""]


@pytest.mark.parametrize(
    ("used", "count"),
    [
        ("(null)", 0),
        ("gpu:0", 0),
        ("gpu:8", 8),
        ("gpu:(null):2(IDX:0,3),shard:4", 2),
        ("gpu:h100:4(IDX:0-3),gpu:4090:1(IDX:4)", 5),
    ],
)
def test_the_accelerators_that_jobs_hold_are_counted(used, count):
    assert (
        slurm_text.nodes(node_row("n1|mixed|mixed|Unknown", used=used))["n1"].allocated_accelerators == count
    )


@pytest.mark.parametrize(
    ("stdout", "stderr", "wanted"),
    [
        ("/w/slurm-12.out", "/w/slurm-12.out", ["/w/slurm-10_2.out"]),
        ("(null)", "", ["/w/slurm-10_2.out"]),
        ("logs/%x-%10j.out", "/e/%A.%b", ["/w/logs/a-0000000012.out", "/e/10.2"]),
        ("N/A", "N/A", []),
    ],
)
def test_output_paths_as_each_version_prints_them(stdout, stderr, wanted):
    printed = [row("12|n1", path.encode(), 1000) for path in ("/w", stdout, stderr)]
    assert slurm_text.output_paths(printed, [ScheduledJob("12", "a", "u", "p", "10_2")]) == {"12": wanted}
