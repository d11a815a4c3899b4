"""Verdicts from flight-recorder dumps."""

import os
import pickle
import shutil

import pytest

from railwatch.errors import RailwatchError
from railwatch.jobs.diagnosis import dump_files, file_verdict, job_files
from tests.jobs.test_job_logs import ECC, exited, raised, timeout
from tests.support import dumps, needs
from tests.support.dumps import entry

GROUPS = {"0": range(4), "1": [0, 1], "2": [2, 3], "3": [0, 2], "4": [1, 3]}
DONE = [entry("0", 8, done=True)]
WAITING = [*DONE, entry("0", 9)]


@pytest.fixture(params=[False, True], ids=["pickle", "json"])
def why(request, tmp_path):
    def why(*entries, groups=GROUPS):
        dumps.write(
            tmp_path,
            {rank: own for rank, own in enumerate(entries) if own is not None},
            groups,
            request.param,
        )
        verdict = file_verdict.verdict_of(job_files.read([tmp_path]))
        return verdict.failure_class, verdict.ranks

    return why


@pytest.mark.parametrize(
    ("name", "wanted"), [("gpu_error_1st", ("unknown", [12, 14])), ("lock_gil_1st", ("application", [9, 14]))]
)
def test_the_real_dumps_name_the_injected_ranks_and_no_other_when_one_is_missing(name, wanted, tmp_path):
    folder = needs.capture(f"job-failures/flight-recorder/{name}")
    verdict = file_verdict.verdict_of(job_files.read(sorted(folder.glob("_dump_*"))))
    assert (verdict.failure_class, verdict.ranks) == wanted
    for gone in range(16):
        verdict = file_verdict.verdict_of(
            job_files.read([folder / f"_dump_{n}" for n in range(16) if n != gone])
        )
        assert verdict.ranks and set(verdict.ranks) <= set(wanted[1]), gone


def test_healthy(why):
    assert why(DONE, DONE, DONE, DONE) == ("none", [])


def test_a_rank_that_waits_in_another_group_is_a_victim(why):
    assert why(WAITING, WAITING, [*DONE, entry("2", 1)], DONE) == ("application", [3])


def test_waits_are_followed_through_sends_and_receives(why):
    assert why(WAITING, [*DONE, entry("4", 0, "recv 0<-1", p2p=1)], WAITING, DONE) == ("application", [3])


def test_the_parts_of_a_finished_batch_are_not_waits(why):
    batch = [entry("4", 0, "send 1->0", p2p=1), entry("4", 0, "coalesced", done=True, p2p=1)]
    assert why(WAITING, WAITING, WAITING, [*DONE, *batch]) == ("application", [3])


def test_the_minority_at_one_place_has_diverged(why):
    assert why(WAITING, [*DONE, entry("0", 9, size=8)], WAITING, WAITING) == ("application", [1])


def test_all_to_alls_may_differ_in_size_and_then_no_one_is_named(why):
    assert why(*([*DONE, entry("0", 9, "all_to_all", size=1 + (rank == 1))] for rank in range(4))) == (
        "unknown",
        [],
    )


def test_a_root_that_has_left_a_broadcast_does_not_make_the_others_gpus_fail(why):
    stuck = [*DONE, entry("0", 9, "broadcast")]
    left = [*DONE, entry("0", 9, "broadcast", done=True), entry("0", 10)]
    assert why(left, left, stuck, DONE) == ("application", [3])


def test_a_circle_of_waits_is_a_deadlock_with_no_culprit(why):
    assert why(*([*DONE, entry(group, 1)] for group in "1432")) == ("application", [])


def test_a_missing_dump_names_its_rank(why):
    assert why(WAITING, WAITING, WAITING, None) == ("unknown", [3])


def test_missing_dumps_name_no_one_if_most_are_missing(why):
    assert why(WAITING, None, None, None) == ("unknown", [])


def test_a_missing_dump_is_not_blamed_beside_a_rank_that_is_stuck(why):
    assert why(WAITING, WAITING, DONE, None) == ("application", [2])


def test_a_dump_of_an_earlier_run_is_left_out(why):
    earlier = [entry("0", 9, "broadcast", at_s=-4000)]
    assert why(WAITING, earlier, DONE, WAITING) == ("application", [2])


def test_gloo_dumps_that_were_written_after_the_timeout(why):
    timed_out = [entry("0", 9, done=True, backend="gloo")]
    behind = [entry("0", 8, done=True, backend="gloo")]
    assert why(timed_out, behind, timed_out, timed_out, groups={}) == ("application", [1])


def test_a_log_gives_the_node_and_a_stated_cause_comes_first(tmp_path):
    dumps.write(tmp_path, {0: WAITING, 1: WAITING, 2: DONE, 3: WAITING}, GROUPS)
    (tmp_path / "job.out").write_text(timeout(3) + exited(3))
    verdict = file_verdict.verdict_of(job_files.read([tmp_path]))
    assert (verdict.failure_class, verdict.ranks, verdict.node) == ("application", [2], "n1")
    (tmp_path / "job.out").write_text(raised(1, ECC))
    verdict = file_verdict.verdict_of(job_files.read([tmp_path]))
    assert (verdict.failure_class, verdict.ranks) == ("hardware", [1])


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_nothing_in_a_dump_is_executed_and_bad_ones_do_not_lose_the_rest(tmp_path):
    dumps.write(tmp_path, {0: WAITING, 1: WAITING, 2: DONE, 3: WAITING}, GROUPS)
    whole = (tmp_path / "comm_lib_trace_rank_0").read_bytes()
    bad = {
        "refers to 'posix.mkdir'": pickle.dumps(MakesAFolder(tmp_path / "ran"), 2),
        "cut short": whole[:-20],
        "not a flight-recorder dump: Expected `object`": pickle.dumps([1, 2], 2),
        "not a flight-recorder dump: an entry has no": pickle.dumps({"version": "2", "entries": [{}]}, 2),
        # The memo grows to twice the index.
        "limit of 1024 MiB": b"\x80\x02Nr\x00\x00\x00\x10.",
        # Hashing it overflows the C stack.
        "crashed": b"\x80\x02}N" + b"\x85" * 500_000 + b"Ns.",
    }
    for rank, data in enumerate(bad.values(), 4):
        (tmp_path / f"comm_lib_trace_rank_{rank}").write_bytes(data)
    with (tmp_path / "comm_lib_trace_rank_20").open("wb") as huge:
        huge.write(b"\x80\x02")
        huge.truncate(dump_files.MAX_DUMP_BYTES + 1)
    files = job_files.read([tmp_path])
    assert not (tmp_path / "ran").exists() and file_verdict.verdict_of(files).ranks == [2]
    for rank, cause in [*enumerate(bad, 4), (20, "limit of 64 MiB")]:
        assert [each for each in files.problems if f"rank_{rank}: " in each and cause in each], files.problems


def test_the_dumps_of_two_jobs_are_not_mixed(tmp_path):
    (tmp_path / "a").mkdir()
    dumps.write(tmp_path / "a", {0: WAITING}, GROUPS)
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    with pytest.raises(RailwatchError, match="rank 0 has two dumps"):
        job_files.read([tmp_path])


def test_the_parts_of_an_uneven_collective_are_not_waits(why):
    uneven = [entry("0", 8, "_broadcast_oop"), entry("0", 8, "ALLGATHER_coalesced", done=True)]
    assert why(uneven, uneven, uneven, uneven) == ("none", [])


def verdict_of_edited(folder, entries, edit):
    for rank, own in enumerate(entries):
        dump = dumps.document(own, {"0": range(len(entries))})
        edit(rank, dump)
        (folder / f"rank_{rank}").write_bytes(pickle.dumps(dump))
    verdict = file_verdict.verdict_of(job_files.read([folder]))
    return verdict.failure_class, verdict.ranks


def test_in_dumps_of_only_unfinished_calls_a_rank_that_has_finished_is_not_the_stuck_one(tmp_path):
    def edit(rank, dump):
        dump["pg_status"] = {"0": {"last_enqueued_collective": 50, "last_completed_collective": 50 - rank}}

    assert verdict_of_edited(tmp_path, [[], [entry("0", 50)]], edit) == ("unknown", [1])


def test_in_old_formats_sends_use_up_the_collectives_numbers(tmp_path):
    sending = [entry("0", 1, "send 0->1", done=True), entry("0", 2, done=True), entry("0", 3)]
    entries = [sending, sending, [entry("0", 1, done=True), entry("0", 2)], [entry("0", 1, done=True)]]
    assert verdict_of_edited(tmp_path, entries, lambda _, dump: dump.update(version="2.4")) == (
        "application",
        [3],
    )


def test_gloos_dumps_are_no_all_clear_for_a_job_that_sends_and_receives(why):
    after_sends = [entry("0", 3, done=True, backend="gloo") | {"op_id": 9}]
    assert why(after_sends, after_sends, groups={}) == ("unknown", [])
