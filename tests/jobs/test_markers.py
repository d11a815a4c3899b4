"""The passes of an Ascend timeline, from mstx ranges in a rank's database or trace."""

import contextlib
import json
import shutil
import sqlite3

import pytest

from railwatch.jobs.profiles import timeline
from railwatch.jobs.profiles.model import PassMarker
from railwatch.jobs.traces.profile import Profile
from railwatch_tui.text.jobs import timeline as timeline_text
from tests.support import needs, traces

FORWARD, BACKWARD = "{'name': 'forward_step'}", "{'name': 'backward_step'}"
# A message, and its start and end on the host in µs. Step 7 ends at 1,000.
RANGES = [
    ("forward_backward_pipelining", 0, 990),
    (FORWARD, 10, 100),
    ("attention.forward", 20, 50),
    ("dataloader", 105, 108),
    (FORWARD, 110, 200),
    (BACKWARD, 300, 500),
    (BACKWARD, 960, 980),
    (FORWARD, 1010, 1100),
]
# The device is this much later than the host, which takes the last pass of step 7 past that step's end.
LAG_US = 50
WANTED = [("forward", 0, 0, 90), ("forward", 1, 100, 90), ("backward", 0, 290, 200), ("backward", 1, 950, 20)]
TABLES = """
    CREATE TABLE IF NOT EXISTS STRING_IDS (id, value);
    CREATE TABLE IF NOT EXISTS TASK (startNs, endNs, connectionId);
    CREATE TABLE MSTX_EVENTS (startNs, endNs, eventType, message, connectionId);
"""


def add_ranges(db, ranges, on_device=True):
    db.executescript(TABLES)
    for key, (message, start_us, end_us) in enumerate(ranges, 10**6):
        db.execute("INSERT INTO STRING_IDS VALUES (?, ?)", (key, message))
        db.execute(
            "INSERT INTO MSTX_EVENTS VALUES (?, ?, 2, ?, ?)", (start_us * 1000, end_us * 1000, key, key)
        )
        if on_device:
            times = (start_us + LAG_US) * 1000, (end_us + LAG_US) * 1000
            db.execute("INSERT INTO TASK (startNs, endNs, connectionId) VALUES (?, ?, ?)", (*times, key))
    db.commit()


def kernels(folder, **files):
    rows = "Step Id,Name,Start Time(us),Duration(us)\n7,matmul,60.5,9\n8,matmul,1060.5,9\n"
    return traces.ascend(folder, 0, kernel_details_csv=rows, **files)


def database(folder, ranges=(), on_device=True, charted=()):
    with contextlib.closing(sqlite3.connect(kernels(folder) / "ascend_pytorch_profiler_0.db")) as db:
        db.executescript("""
            CREATE TABLE STEP_TIME (id, startNs, endNs);
            INSERT INTO STEP_TIME VALUES (7, 0, 1000000), (8, 1000001, 2000000);
            CREATE TABLE StepTaskInfo (name, startNs, endNs, type);
        """)
        db.executemany("INSERT INTO StepTaskInfo VALUES (?, ? * 1000, ? * 1000, 0)", charted)
        add_ranges(db, ranges, on_device)


def passes(document):
    return [(p.direction, p.micro_batch, p.start_us, p.duration_us) for p in document.stages[0].passes]


def drawn(document):
    return " ".join(" ".join(map(str, timeline_text.picture(document, 100))).split())


@pytest.mark.parametrize(("on_device", "where"), [(True, "device"), (False, "host")])
def test_the_ranges_in_a_database_are_the_passes_of_their_step(tmp_path, on_device, where):
    database(tmp_path, RANGES, on_device)
    found = Profile(tmp_path).timeline(0, 7)
    assert (passes(found), found.stages[0].timed_on, found.micro_batches) == (WANTED, where, 2)
    assert ("timed on the device" in drawn(found)) == on_device and not found.problems
    assert passes(Profile(tmp_path).timeline(0, 8)) == [("forward", 0, 0, 90)]


def test_the_ranges_in_a_trace_and_no_kernel_that_is_called_backward(tmp_path):
    task = {"Physic Stream Id": 2, "Task Id": 5}
    events = [
        traces.event("cpu_op", "ProfilerStep#7", 0, 1000),
        traces.event("cpu_op", "ProfilerStep#8", 1001, 1000),
        traces.event("", "EmbeddingBackward", 700, 9, **task, **{"Task Type": "AI_CORE"}),
        traces.event("", "AscendCL@aclnnEmbeddingBackward", 600, 9, level="acl"),
    ]
    for message, start_us, end_us in RANGES:
        events.append(traces.event("", message, start_us, end_us - start_us, mark_id=len(events)))
        events.append(traces.event("", message, start_us + LAG_US, end_us - start_us, **task))
    kernels(tmp_path, trace_view_json=json.dumps(events))
    found = Profile(tmp_path).timeline(0, 7)
    assert (passes(found), found.stages[0].timed_on) == (WANTED, "device")


def test_the_table_that_insight_draws(tmp_path):
    database(tmp_path, charted=[("FP", 10, 30), ("BP", 40, 80)])
    assert passes(Profile(tmp_path).timeline(0, 7)) == [("forward", 0, 0, 20), ("backward", 0, 30, 40)]


def test_dualpipev_has_passes_that_run_together_and_no_ideal_wait(tmp_path):
    names = ("3", "logits", "8b", "8w", "4F+9B")
    database(tmp_path, charted=[(name, 100 * at, 100 * at + 90) for at, name in enumerate(names)])
    found = Profile(tmp_path).timeline(0, 7)
    assert [each[:3] for each in passes(found)] == [
        ("forward", 3, 0),
        ("backward", 8, 200),
        ("weight", 8, 300),
        ("forward", 4, 400),
        ("backward", 9, 400),
    ]
    assert found.ideal_idle_share is None and "F4+B9═" in drawn(found) and "W weight" in drawn(found)


def test_markers_take_the_operators_numbers_in_an_interleaved_schedule():
    directions = ["forward"] * 4 + ["backward"] * 4
    operators = [timeline.Pass(each, at % 2, at, at + 1) for at, each in enumerate(directions)]
    markers = [PassMarker(each, None, 10 + at, 11 + at, 7, True) for at, each in enumerate(directions)]
    assert [each.micro_batch for each in timeline._marked_passes(markers, operators)] == [0, 1] * 4


def test_a_rank_with_neither_markers_nor_operators_says_what_to_record(tmp_path):
    database(tmp_path)
    found = Profile(tmp_path).timeline(0, 7)
    assert (passes(found), found.stages[0].timed_on) == ([], None) and "mstx ranges" in found.problems[0]


@pytest.mark.parametrize(("messages", "where"), [((FORWARD, BACKWARD), "device"), ((FORWARD,), "host")])
def test_ranges_added_to_a_real_database_replace_its_operators_if_they_are_complete(
    tmp_path, messages, where
):
    source = needs.capture("job-profiles/ascend/ddp-db-level1")
    shutil.copytree(source, tmp_path / "job", copy_function=shutil.copyfile)
    path = next((tmp_path / "job").rglob("ascend_pytorch_profiler_0.db"))
    path.parent.chmod(0o700)
    with contextlib.closing(sqlite3.connect(path)) as db:
        ((at_us,),) = db.execute("SELECT startNs / 1000 + 1 FROM STEP_TIME")
        add_ranges(db, [(each, at_us + 100 * n, at_us + 100 * n + 70) for n, each in enumerate(messages)])
    (stage,) = Profile(tmp_path / "job").timeline(0, None).stages
    assert (stage.timed_on, [each.direction for each in stage.passes]) == (where, ["forward", "backward"])
