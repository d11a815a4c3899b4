"""The Jobs view: its table, the selected job, and the pages that it opens."""

import time
from dataclasses import replace

import msgspec
import pytest

from railwatch.faults import check_rules, job_rules
from railwatch.jobs.diagnosis import causes
from railwatch.jobs.running import running_jobs
from railwatch.v1 import fleet_pb2
from railwatch.wire.history import JobRecord
from railwatch.wire.incidents import JobDocument
from railwatch_tui.text.jobs import live
from railwatch_tui.views import job_panels
from railwatch_tui.views.job_table import IMPACT, Listing, Widths, job_fields, job_rows, listed
from railwatch_tui.views.page import Filter
from railwatch_tui.views.table import row_of
from railwatch_tui.widgets.columns import Columns
from tests.support import traces
from tests.support.fleet_news import say_fleet_fault
from tests.support.nodes import TOPICS, Watched, gpu, say
from tests.support.racks import fail, racks
from tests.support.recorded import ago, answer_with, fault, history
from tests.support.tui import finished, words_of

FIELDS = job_fields(Listing(ended=1, widths=Widths(5, 8, 8, 9), has_problems=True), 250, IMPACT)
TITLED = {field.column.title.strip(): field for field in FIELDS if field.column.title}


def start(fleet, identity, nodes, name="train", user="ana", age_s=None):
    started_unix_s = age_s and time.time() - age_s
    job = fleet_pb2.Job(name=name, user=user, nodes=nodes, started_unix_s=started_unix_s)
    fleet.receive(TOPICS.job(identity), job.SerializeToString(), True, 0)


def ended(identity, nodes, state, began_s, ended_s, **more):
    return JobRecord(id=identity, nodes=nodes, state=state, started=ago(began_s), ended=ago(ended_s), **more)


def past():
    """Job 5 died of a fault that was logged just after its end. No fault was open while job 6 ran."""
    return history(
        [
            fault("node9", "xid-92", "Many errors", 9000, severity="warning"),
            fault("node8", "xid-79", "Fell off", 3590, 3000, jobs=[JobDocument("5", None, None, None)]),
            fault("node7", "xid-48", "After its end", 590),
            fault("node7", "xid-63", "Before its start", 5000, 4000),
        ],
        ended_jobs=[
            ended("6", "node7", "completed", 1800, 600, name="eval", user="zoe"),
            ended("5", "node[8-11]", "node_fail", 14400, 3600, name="big", user="bo"),
        ],
    )


@pytest.fixture(scope="module")
def snapshot():
    fleet = racks()
    for name, busy_percent, sent in (("node1", 90, 5e10), ("node2", 70, 2.5e10), ("node17", 0, 1e8)):
        status = (
            Watched()
            .sample(*(gpu(at, utilisation_percent=busy_percent) for at in range(8)))
            .status(sequence=2)
        )
        status.traffic.tx_bytes_per_s = sent
        say(fleet, name, "status", status)
    fail(fleet, "node3", 92)
    say(fleet, "node4", "presence", ("lost", "c1"))
    say_fleet_fault(fleet, check_rules.SLOW_SWITCH, "leaf2")
    start(fleet, "9", "node[1-3]", "llama", "cy", age_s=7200)
    start(fleet, "10", "node4", "vit", "al")
    start(fleet, "11", "node[17,99]", "asr", "di", age_s=300)
    return fleet.snapshot(0, time.time())


def ids(snapshot, title, inverted=False, wanted=""):
    field = TITLED[title]
    listing = finished(listed(snapshot, past(), field, field.column.is_number != inverted, Filter(wanted)))
    return " ".join(row.job.id for row in listing.rows)


def test_each_job_has_its_sums_and_its_worst_problem_and_unknown_is_not_zero(snapshot):
    columns = Columns([field.column for field in FIELDS], 250)
    lines = [words_of(row_of(FIELDS, columns, row)) for row in finished(job_rows(snapshot, past()))]
    assert lines == [
        "! 9 llama cy running 2 h - 3 24 70% ━━━━━━━─── 600 Gb/s "
        "node3/gpu0: Xid 92, many single-bit ECC errors",
        "? 10 vit al running ? - 1 8 ? ? node4: The agent's connection was lost",
        "! 11 asr di running 5 min - 2 8+ 0% ────────── 800 Mb/s leaf2: The switch tested slow",
        "· 6 eval zoe completed 20 min 10 min ago 1 8 - -",
        "X 5 big bo node_fail 3 h 60 min ago 4 32 - - node8/gpu0: Fell off",
    ]


def test_every_column_sorts_both_ways_with_the_unknown_last(snapshot):
    assert {title: (ids(snapshot, title), ids(snapshot, title, inverted=True)) for title in TITLED} == {
        "JOB": ("5 6 9 10 11", "11 10 9 6 5"),
        "NAME": ("11 5 6 9 10", "10 9 6 5 11"),
        "USER": ("10 5 9 11 6", "6 11 9 5 10"),
        "STATE": ("6 5 9 10 11", "9 10 11 5 6"),
        "AGE": ("5 9 6 11 10", "11 6 9 5 10"),
        "ENDED": ("6 5 9 10 11", "5 6 9 10 11"),
        "NODES": ("5 9 11 10 6", "10 6 11 9 5"),
        "GPUS": ("5 9 10 11 6", "10 11 6 9 5"),
        "BUSY": ("9 11 10 6 5", "11 9 10 6 5"),
        "SENT": ("9 11 10 6 5", "11 9 10 6 5"),
        "PROBLEM": ("11 10 9 5 6", "6 5 9 10 11"),
    }


@pytest.mark.parametrize(
    ("wanted", "expected"),
    [("ended", "5 6"), ("running !llama", "10 11"), ("node[3,9]", "5 9"), ("leaf2", "11"), ("zoe", "6")],
)
def test_a_filter_finds_states_nodes_problems_and_users(snapshot, wanted, expected):
    assert ids(snapshot, "JOB", wanted=wanted) == expected


def test_a_job_is_listed_once_for_each_start(snapshot):
    records = [ended("9", "node1", "failed", 7200, 1), ended("9", "node1", "requeued", 9000, None)]
    rows = [row for row in finished(job_rows(snapshot, history(ended_jobs=records))) if row.job.id == "9"]
    assert [(row.state, row.age_s and round(row.age_s / 3600)) for row in rows] == [
        ("running", 2),
        ("requeued", None),
    ]
    assert rows[0].key != rows[1].key


def test_a_silent_monitors_jobs_are_not_called_running(snapshot):
    silent = replace(snapshot, monitor_silent=True)
    assert {row.state for row in finished(job_rows(silent, None))} == {"unknown"}


def test_the_selected_job_has_its_problems_and_its_worst_node_first(snapshot):
    row = finished(job_rows(snapshot, None))[0]
    nodes = [words_of(line).split()[:4] for line in job_panels.node_lines(row, snapshot, 80, 3)[1:]]
    assert nodes == [["!", "node3", "leaf1", "!▄▄▄▄▄▄▄"], ["■", "node1", "leaf1", "▅▅▅▅▅▅▅▅"]]
    about = [words_of(line) for line in job_panels.about(row, snapshot, 70, 20, with_spread=True)]
    assert about[0] == "On 3 nodes: node[1-3]"
    assert about[3].startswith("! node3/gpu0: Xid 92")
    assert [line.split()[:2] for line in about[-2:]] == [["60-69%", "0"], ["50-59%", "1"]]


def test_job_list_has_the_same_values(snapshot):
    lines = [" ".join(str(line).split()) for line in live.listing(running_jobs(snapshot), snapshot.unix_s)]
    assert lines[0] == "JOB NAME USER AGE GPUS BUSY SENT NODE HEALTH NODES PROBLEM"
    assert lines[1].startswith("! 9 llama cy 2 h 24 70% 600 Gb/s 1 degraded node[1-3] node3/gpu0: Xid 92")
    assert lines[2].startswith("? 10 vit al ? 8 ? ? 1 unknown node4")


async def test_the_cursor_follows_a_job_to_its_end_and_enter_opens_its_history(open_tui, monkeypatch):
    records = []
    monkeypatch.setattr("railwatch_tui.views.recorded._LEAST_GAP_S", 0)
    monkeypatch.setattr("railwatch_tui.views.recorded._REST_FACTOR", 0)
    async with open_tui() as tui:
        fleet = tui.viewer.fleet
        records.append(ended("7", "node1", "failed", 100, 0))
        queries = answer_with(monkeypatch, fleet, lambda _: history(ended_jobs=records))
        start(fleet, "7", "node1", age_s=100)
        start(fleet, "8", "node3")
        start(fleet, "9", "node5")
        await tui.press("5")
        await tui.shows("3 running, and 0 that ended")
        await tui.press("j")
        await tui.shows("Job 7 (train, ana) running")
        fleet.receive(TOPICS.job("7"), b"", True, 0)
        await tui.shows("Job 7 failed", "2 running, and 1 that ended")
        await tui.press("enter")
        await tui.shows("On node1: ended as FAILED")
        assert any(each.job == "7" for each in queries)


async def test_a_profile_with_no_known_communication_is_no_all_clear(open_tui, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.chdir(tmp_path)
    for rank in range(2):
        traces.kineto(tmp_path / "p", rank, [[("compute", 50)]], 2)
    async with open_tui() as tui:
        await tui.press("5", "o", "p", "enter")
        await tui.shows(
            "Whether there is a straggler is unknown",
            "No communication was recognized on any rank",
            without=["No straggler found"],
        )


async def test_from_a_running_job_to_its_profile_and_on_to_the_slow_ranks_node(
    open_tui, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.chdir(tmp_path)
    traces.job(tmp_path / "p", host="container")
    traces.job(tmp_path / "old", slow_ms=50)
    traces.dumps(tmp_path / "d", decode=[[[1, 2]], [[3, 9]]])
    async with open_tui() as tui:

        async def answer(key, text):
            await tui.press(key, *text, "enter")

        await tui.press("5")
        await tui.shows("No job is known to be running", "railwatch job register")
        job = fleet_pb2.Job(name="[b]llama", user="u1", nodes="node[3-4]")
        tui.viewer.fleet.receive(TOPICS.job("88"), job.SerializeToString(), False, 0)
        await tui.shows("X 88", "[b]llama", "node3/gpu1: Xid 79")
        await tui.press("enter")
        await tui.shows("X node3/gpu1", "Xid 79")
        await answer("o", "p")
        await tui.shows(
            "Rank 3 is a straggler (cause: compute)", "ran on node4/gpu1", "steps 0,1 summed", "160.0"
        )
        await tui.press("]")
        await tui.shows("step 0", "80.0", without=["160.0"])
        await tui.press("N")
        await tui.shows("p › node4")
        await tui.press("escape", "c")
        await tui.shows("quick node4")
        await tui.press("escape", "enter")
        await tui.shows("p › rank 3", "KERNEL")
        await tui.press("tab", "tab")
        await tui.shows("ncclDevKernel_AllReduce", "10,000.0")
        await tui.press("escape", "tab")
        await tui.shows("dp3  rank 3  computing 80.0 ms", "3██")
        await answer("b", "old")
        await tui.shows("baseline 50.0 ms")
        await answer("S", "tp=3")
        await tui.shows("but the job has 4")
        await answer("S", "tp=2")
        await tui.press("minus")
        await tui.shows("tp=2 dp=2 megatron (set by hand)", "ranks 2,3")
        await tui.press("tab")
        await tui.shows("has no forward and backward")
        await answer("e", "d v2")
        await tui.shows("decode stage, version v2", "1.60 on average")
        await tui.press("5")
        await answer("o", "~nowhere")
        await tui.shows("nowhere: cannot read")


def test_a_stall_is_its_own_jobs_problem_and_an_ended_job_has_its_verdict():
    fleet = racks()
    start(fleet, "9", "node[1-2]")
    start(fleet, "10", "node2")
    say_fleet_fault(fleet, job_rules.STALLED, "job-9")
    snapshot = fleet.snapshot(0, time.time())
    verdict = msgspec.structs.replace(causes.ECC.verdict(["a line"]), node="node8", device="gpu5", ranks=[61])
    answer = history(ended_jobs=[ended("5", "node[8-11]", "failed", 900, 600, verdict=verdict)])
    stalled, sharing, failed = finished(job_rows(snapshot, answer))
    assert (stalled.state, sharing.state, sharing.problem) == ("stalled", "running", "")
    assert snapshot.problems[0].impact == "16 GPUs stalled, job 9"
    assert failed.problem.startswith("hardware: node8/gpu5: Uncorrectable ECC")
    about = " ".join(text for line in job_panels.about(failed, snapshot, 200, 20, True) for text, _ in line)
    assert "rank 61" in about and "railwatch history node8" in about
