"""Verdicts from logs: the shared ones, and small ones in the forms that the programs print."""

import gzip
import lzma
import os
import pickle
import random

import pytest

from railwatch.errors import RailwatchError
from railwatch.jobs.diagnosis import file_verdict, job_files, log_scan
from railwatch.jobs.diagnosis.log_scan import Hit, LogScan
from tests.support import needs

STEPS = "".join(f"step {step} | loss 2.31\n" for step in range(5))
MANY_STEPS = STEPS * 400
ECC = "RuntimeError: CUDA error: uncorrectable ECC error encountered"
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB. GPU 1 has 79 GiB"
CLOSED = "RuntimeError: [gloo/transport/tcp/pair.cc:553] Connection closed by peer [192.0.2.1]:7847"
TIME_LIMIT = "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2027-01-02T03:04:05 DUE TO TIME LIMIT ***\n"


def raised(rank, message):
    prefix = "" if rank is None else f"[rank{rank}]: "
    return (
        f'{prefix}Traceback (most recent call last):\n{prefix}  File "train.py", line 9\n{prefix}{message}\n'
    )


def logged(message):
    return f'Traceback (most recent call last):\n  File "train.py", line 9, in upload\n{message}\n'


def position(rank, enqueued, completed):
    return (
        f"[rank{rank}]:[E102 03:04:05.1 ProcessGroupNCCL.cpp:1746] [PG ID 0 PG GUID 0(default_pg) "
        f"Rank {rank}] Received a dump signal. Last enqueued NCCL work: {enqueued}, "
        f"last completed NCCL work: {completed}.\n"
    )


def timeout(rank, sequence=9, operation="ALLREDUCE", elements=4, member=None, group="0"):
    member = rank if member is None else member
    prefix = f"[rank{rank}]:[E102 03:04:05.1 ProcessGroupNCCL.cpp:632] "
    return (
        f"{prefix}[Rank {member}] Watchdog caught collective operation timeout: WorkNCCL(SeqNum={sequence}, "
        f"OpType={operation}, NumelIn={elements}, NumelOut=4, Timeout(ms)=600000) ran for 600018\n"
        f"{prefix}[PG ID 1 PG GUID {group}(pg) Rank {member}]  failure detected by watchdog at work "
        f"sequence id: {sequence} PG status: last enqueued work: {sequence}, "
        f"last completed work: {sequence - 1}\n"
    )


def exited(rank, local=None, code=1, host="n1", pid=None):
    local = rank if local is None else local
    return (
        f"[0]:\n  time      : 2027-01-02_03:04:06\n  host      : {host}.example.org\n"
        f"  rank      : {rank} (local_rank: {local})\n  exitcode  : {code} (pid: {pid or 100 + rank})\n"
    )


@pytest.fixture
def why(tmp_path):
    def why(*parts):
        path = tmp_path / "job.out"
        path.write_text("".join(parts))
        return file_verdict.verdict_of(job_files.read([path]))

    return why


def essence(verdict):
    return verdict.failure_class, verdict.ranks, verdict.node


@pytest.mark.parametrize(
    ("job", "wanted"),
    {
        51021: ("hardware", [6], "gpu-b02"),
        51188: ("hardware", [], "cn-0419"),
        51240: ("network", [], "hx-17"),
        51302: ("configuration", [], None),
        51377: ("application", [0], "dgx-05"),
        51409: ("application", [1], "mi-node07"),
        51466: ("application", [0], "lab-gpu3"),
        51530: ("application", [21], "h100-093"),
        51584: ("memory", [7], "a100-22"),
        51612: ("memory", [3], "vis-11"),
        51655: ("scheduler", [], None),
        51701: ("configuration", [5], "atlas-04"),
        51760: ("configuration", [], None),
        51833: ("unknown", [], None),
    }.items(),
)
def test_the_shared_logs_give_their_verdicts_however_they_were_saved(job, wanted, tmp_path):
    path = needs.capture(f"job-failures/logs/slurm-{job}.out")
    data = path.read_bytes()
    stamped = b"".join(b"2027-01-02T03:04:05.678Z " + line for line in data.splitlines(keepends=True))
    forms = {"plain": data, "crlf": data.replace(b"\n", b"\r\n"), "bom": b"\xef\xbb\xbf" + data}
    forms |= {"gzip": gzip.compress(data), "latin": b"\xe9t\xe9\n" + data, "zeros": data + bytes(5000)}
    for name, content in forms.items():
        (tmp_path / name).write_bytes(content)
        verdict = file_verdict.verdict_of(job_files.read([tmp_path / name]))
        assert essence(verdict) == wanted, name
        assert verdict.evidence and verdict.next_step and verdict.operator_step
    (tmp_path / "stamped").write_bytes(stamped)
    assert essence(file_verdict.verdict_of(job_files.read([tmp_path / "stamped"]))) == wanted


def test_echoes_name_no_one(why):
    verdict = why(STEPS, raised(0, CLOSED), raised(2, CLOSED), exited(0))
    assert essence(verdict) == ("unknown", [], None)


def test_a_cause_beats_the_echo_that_was_printed_first_and_torchruns_root_cause(why):
    verdict = why(STEPS, raised(0, CLOSED), raised(5, ECC), exited(0), exited(6, 2, host="n2"))
    assert essence(verdict) == ("hardware", [5], "n2")


def test_an_error_that_the_job_survived_is_not_its_cause(why):
    assert essence(why(logged(OOM), STEPS)) == ("none", [], None)
    assert essence(why(raised(1, OOM), STEPS, TIME_LIMIT)) == ("scheduler", [], None)
    assert essence(why(raised(1, OOM), STEPS, raised(3, "KeyError: 'x'"))) == ("application", [3], None)
    assert essence(why(raised(1, OOM), MANY_STEPS, exited(2))) == ("unknown", [], None)
    assert essence(why(raised(1, ECC), exited(1), MANY_STEPS)) == ("none", [], None)


def test_output_that_a_victim_flushes_as_it_exits_is_not_progress(why):
    verdict = why(raised(3, OOM), STEPS, raised(0, CLOSED), exited(0))
    assert essence(verdict) == ("memory", [3], None)


def test_errors_of_the_teardown_are_not_causes(why):
    late = raised(2, "AttributeError: 'NoneType' object has no attribute 'close'")
    assert essence(why(STEPS, TIME_LIMIT, late)) == ("scheduler", [], None)
    assert essence(why(STEPS, timeout(0), late)) == ("unknown", [], None)
    assert essence(why(STEPS, raised(2, CLOSED), late)) == ("unknown", [], None)


@pytest.mark.parametrize(
    "text",
    [
        "Exception ignored in: <function _close>\n" + raised(None, "OSError: [Errno 9] Bad file descriptor"),
        "[rank3]:[W104 10:00:00.1 TCPStore.cpp:125] [c10d] recvValue failed on SocketImpl(fd=3)\n",
        "n1:1:2 [0] NCCL INFO socketPollConnect: connect to a returned No route to host, retrying (1/34)\n",
        logged("OSError: [Errno 16] Device or resource busy").replace("upload", "_run_finalizers"),
        "WARNING could not import apex: ImportError: no module named apex\n",
        "n1:1:2 [0] transport/net_ib.cc:93 NCCL WARN NET/IB : Got async event : port error\n",
        "n1:1:2 [0] NCCL INFO NET/Plugin: Plugin load returned 2 : cannot open shared object\n",
    ],
)
def test_noise_at_the_end_of_a_healthy_log_is_no_failure(why, text):
    assert why(STEPS, text).failure_class == "none"


def test_a_log_that_ends_inside_a_traceback_is_not_healthy(why):
    assert why(STEPS, "Traceback (most recent call last):\n  File").failure_class == "unknown"


def test_a_rank_that_the_launcher_killed_did_not_run_out_of_memory(why):
    stopping = "Sending process 101 closing signal SIGTERM\nUnable to shutdown process 101 via 15\n"
    assert essence(why(stopping, exited(0), exited(1, code=-9))) == ("unknown", [], None)
    assert essence(why(exited(1, code=-9))) == ("memory", [1], "n1")


def test_an_error_that_every_rank_has_blames_none_of_them(why):
    verdict = why(*(raised(rank, "ImportError: no flash_attn") for rank in range(4)), exited(1))
    assert essence(verdict) == ("application", [], None) and "flash_attn" not in verdict.summary


def test_a_time_limit_that_ends_a_hang_is_not_the_cause(why):
    assert why(STEPS, timeout(0), TIME_LIMIT).failure_class == "unknown"


def test_the_one_silent_rank_is_named_only_in_a_whole_log(why):
    waiting = [timeout(rank) for rank in (0, 1, 3)]
    assert essence(why(*waiting, exited(3))) == ("unknown", [2], "n1")
    assert why(*waiting).ranks == []
    assert why(*waiting, exited(7)).ranks == []
    assert why(timeout(1), exited(1)).ranks == []


def test_messages_that_run_into_each_other_are_both_read(why):
    glued = "".join(timeout(rank).replace("\n", "") for rank in range(4))
    assert essence(why(glued, "\n", exited(3))) == ("unknown", [], None)


def test_calls_are_compared_only_within_a_group_and_where_they_must_be_equal(why):
    usual = [timeout(rank) for rank in (0, 1, 3)]
    assert essence(why(*usual, timeout(2, elements=8))) == ("application", [2], None)
    assert why(*usual, timeout(2, operation="BROADCAST", member=0, group="5")).ranks == []
    uneven = (timeout(rank, operation="ALLTOALL_BASE", elements=4 + (rank == 2)) for rank in range(4))
    assert why(*uneven).ranks == []
    assert essence(why(timeout(0), timeout(1, operation="BROADCAST"))) == ("application", [], None)


@pytest.mark.parametrize(
    ("prefix", "wanted"),
    [
        ("12: [default2]:[rank6]: ", ([6], None)),
        ("[rank2]:[rank6]: ", ([6], None)),
        ("n7: [rank6]: ", ([6], "n7")),
        ("[n7:2]:[rank6]: ", ([6], "n7")),
        ("\x1b[1;36m(VllmWorker rank=6 pid=77)\x1b[0;0m ERROR 01-02 03:04:05 ", ([6], None)),
        ("50%|#####     | 5/10\r[rank6]: ", ([6], None)),
        # A task may be a torchrun, and a local rank is on any node.
        ("6: ", ([], None)),
        ("[default6]:", ([], None)),
    ],
)
def test_prefixes(why, prefix, wanted):
    assert essence(why(prefix, ECC, "\n")) == ("hardware", *wanted)


def test_ports_that_fail_on_several_nodes_blame_none_of_them(why):
    event = ":1:2 [0] net_ib.cc:9 NCCL WARN NET/IB : mlx5_3:1 Got non-fatal async event: port error(10)\n"
    one = why(f"n1{event}", timeout(0))
    assert (*essence(one), one.device) == ("network", [], "n1", "mlx5_3")
    assert essence(why(f"n1{event}n2{event}", timeout(0))) == ("network", [], None)
    # A port that bounced is no cause of another rank's error.
    assert essence(why(f"n1{event}", raised(3, "KeyError: 'x'"), timeout(0))) == ("application", [3], None)
    assert essence(why(f"n1{event}", raised(0, CLOSED))) == ("unknown", [], None)


def test_blocks_of_any_size_give_the_same_lines():
    data = (STEPS + raised(1, OOM) + timeout(2) + exited(1)).encode() * 40

    def hits(blocks):
        return [(each.number, each.text) for each in LogScan("x").read(blocks) if isinstance(each, Hit)]

    chance = random.Random(1)
    cuts = sorted(chance.sample(range(len(data)), 300))
    assert hits(data[a:b] for a, b in zip([0, *cuts], [*cuts, len(data)], strict=True)) == hits([data])
    assert hits([data])[0] == (6, "[rank1]: Traceback (most recent call last):")


def test_a_flood_is_named_and_does_not_hide_what_follows(tmp_path, monkeypatch):
    monkeypatch.setattr(log_scan, "MAX_LINES_OF_A_KIND", 50)
    (tmp_path / "log").write_text(f"{CLOSED}\n" * 200 + raised(3, ECC))
    files = job_files.read([tmp_path])
    assert file_verdict.verdict_of(files).ranks == [3] and "more than 50 times" in files.problems[0]


def test_a_folder_is_read_without_its_source_code_and_its_earlier_attempts(tmp_path):
    (tmp_path / "train.py").write_text(f'if "{ECC}" in text:\n')
    (tmp_path / "weights").write_bytes(b"PK\x03\x04\0\0" * 100)
    (tmp_path / "notes.txt").write_text("buy milk\n")
    for attempt, text in enumerate((raised(1, ECC), raised(3, OOM))):
        (tmp_path / f"run/attempt_{attempt}/1").mkdir(parents=True)
        (tmp_path / f"run/attempt_{attempt}/1/stderr.log").write_text(text)
    files = job_files.read([tmp_path])
    assert essence(file_verdict.verdict_of(files)) == ("memory", [3], None)
    assert sorted(each.split(":")[0].rpartition("/")[2] for each in files.problems) == [
        "notes.txt",
        "train.py",
        "weights",
    ]


def test_a_file_that_was_not_read_whole_is_never_healthy(tmp_path):
    (tmp_path / "a.log").write_text(STEPS)
    (tmp_path / "b.log.gz").write_bytes(gzip.compress((MANY_STEPS + raised(1, ECC)).encode())[:-40])
    files = job_files.read([tmp_path])
    assert file_verdict.verdict_of(files).failure_class == "unknown" and "cut short" in files.problems[0]


def test_the_outputs_of_several_jobs_are_not_mixed(tmp_path):
    for job in (7, 8):
        (tmp_path / f"slurm-{job}.out").write_text(STEPS)
    with pytest.raises(RailwatchError, match="of 2 jobs"):
        job_files.read([tmp_path])


def test_the_command_needs_no_cluster_and_keeps_a_logs_text_as_text(cluster):
    (cluster.folder / "slurm-7.out").write_text(
        raised(2, "ValueError: \x1b]0;title\x07 \u202e bad") + exited(2)
    )
    done = cluster.railwatch("job", "why", "slurm-7.out")
    assert done.returncode == 1 and done.stdout.startswith("APPLICATION  n1: The program raised ValueError")
    assert "slurm-7.out:3:" in done.stdout and not {"\x1b", "\x07", "\u202e"} & set(done.stdout)
    verdict = cluster.json("job", "why", "slurm-7.out")[1]["verdict"]
    assert verdict.keys() >= {"class", "ranks", "node", "device", "confidence", "evidence", "next_step"}
    (cluster.folder / "notes.txt").write_text("buy milk\n")
    for name, cause in {
        "notes.txt": "no line in it is known",
        "gone.out": "No such file",
        "/dev/zero": "not a file",
    }.items():
        done = cluster.railwatch("job", "why", name)
        assert done.returncode == 2 and cause in done.stderr and "Traceback" not in done.stderr


def test_an_uncaught_exception_is_a_failure_whatever_is_flushed_after_it(why):
    assert why(logged("ValueError: x").replace("upload", "<module>"), STEPS).failure_class == "application"
    assert why(raised(1, OOM), "wandb: train/loss 0.5\n" * 4).failure_class == "memory"


def test_an_exception_that_was_only_logged_is_a_cause_only_if_nothing_else_is(why):
    handled = logged("ConnectionError: upload failed")
    assert essence(why(STEPS, handled)) == ("unknown", [], None)
    assert essence(why(STEPS, handled, TIME_LIMIT)) == ("scheduler", [], None)
    assert (
        why(STEPS, handled, "srun: error: n1: task 0: Exited with exit code 1\n").failure_class
        == "application"
    )


def test_an_attempt_that_torchrun_restarted_is_not_a_failure(why):
    failed = "E0104 14:44:01.5 api.py:1002] failed (exitcode: 1) local_rank: 0 (pid: 100) of binary: python\n"
    assert why(raised(0, "ValueError: flaky"), failed, STEPS).failure_class == "none"
    assert why(raised(0, "ValueError: flaky"), failed, exited(0), STEPS).failure_class == "application"


def test_a_rank_that_left_with_no_known_error_is_named_if_the_others_lost_it(why):
    assert essence(why(raised(1, "DataCorrupt: shard 3"), raised(0, CLOSED), exited(0))) == (
        "application",
        [1],
        None,
    )
    assert essence(why(raised(0, CLOSED), exited(1, code=3), exited(0))) == ("unknown", [1], "n1")
    assert why(raised(None, CLOSED), exited(1, code=3)).ranks == []


def test_a_rank_with_a_call_pending_is_neither_behind_nor_silent(why):
    waiting = [timeout(rank, 100) for rank in (0, 1, 3)]
    assert why(*waiting, position(2, 99, 99), exited(3)).ranks == [2]
    assert why(*waiting, position(2, 100, 99), exited(3)).ranks == []
    assert why(*waiting, position(2, 3, 2), exited(3)).ranks == []
    assert why(STEPS, position(2, 100, 99)).failure_class == "unknown"


@pytest.mark.parametrize(
    "message",
    [
        "RuntimeError: Rank 2 successfully reached monitoredBarrier, but received errors",
        "RuntimeError: [Rank 0]: Rank 1 failed to pass monitoredBarrier in 5000 ms",
        "RuntimeError: ACL stream synchronize failed, error code:507048",
        "RuntimeError: [../gloo/transport/tcp/pair.cc:525] Read error [192.0.2.1]:4: Connection timed out",
    ],
)
def test_these_exceptions_are_a_victims(why, message):
    assert essence(why(raised(2, message))) == ("unknown", [], None)


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("SyntaxError: invalid syntax", "application"),
        ("train.py: error: unrecognized arguments: --lr 1", "application"),
        ("prterun noticed that process rank 3 with PID 7 on node n2 exited on\nsignal 9 (Killed).", "memory"),
        (
            "srun: error: Task launch for StepId=5.0 failed on node n2: Job credential expired",
            "configuration",
        ),
        (raised(1, "RuntimeError: ALLREDUCE ERROR"), "application"),
        (raised(1, "OSError: [Errno 5] Input/output error"), "unknown"),
        (raised(1, OOM) + "railwatch:   evidence  n1 xid-79: GPU has fallen off the bus.", "memory"),
    ],
)
def test_other_endings(why, text, wanted):
    assert why(text, "\n").failure_class == wanted


def test_an_earlier_runs_log_in_the_folder_is_left_out(tmp_path):
    (tmp_path / "a.err").write_text(raised(1, ECC))
    (tmp_path / "b.err").write_text(STEPS)
    os.utime(tmp_path / "a.err", (1, 1))
    files = job_files.read([tmp_path])
    assert file_verdict.verdict_of(files).failure_class == "none" and "another run" in files.problems[0]


@pytest.mark.parametrize("name", ["b.log.xz", "dump.pkl", None])
def test_what_could_not_be_read_gives_no_all_clear(tmp_path, name):
    """torchrun's --log-dir lacks torchrun's own lines."""
    folder = tmp_path if name else tmp_path / "run/attempt_0/0"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "stdout.log").write_text(STEPS)
    if name:
        (folder / name).write_bytes(lzma.compress(b"x") if name.endswith("xz") else pickle.dumps({}))
    assert file_verdict.verdict_of(job_files.read([tmp_path])).failure_class == "unknown"
