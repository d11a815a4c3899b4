"""`railwatch job why` on dumps beside `torchfrtrace`, and on logs beside `grep -cE`, as whole processes."""

import json
import os
import pickle
import pickletools
import random
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bench.job_summary import ROOT, peak_mib
from railwatch.jobs.diagnosis.signatures import SIGNATURES
from tests.support import dumps

RANKS = 1024
ENTRIES = 2000
CULPRIT = 701
# The targets.
MIN_SPEEDUP = 10
MAX_SHARE_OF_MEMORY = 0.1
MAX_TIMES_GREP = 10
MAX_GROWTH_MIB = 5
RAILWATCH = Path(sys.executable).with_name("railwatch")
ECC = "[rank701]: RuntimeError: CUDA error: uncorrectable ECC error encountered\n"


def write_dumps(folder):
    """Each entry has a stack of five frames. As in torch's pickles, entries share their frames."""
    frames = [{"name": f"function{n}", "filename": f"/proj/lm/module{n}.py", "line": n} for n in range(5)]

    def pickled(entries):
        listed = [each | {"frames": list(frames)} for each in entries]
        return pickletools.optimize(pickle.dumps(dumps.document(listed, {"0": range(RANKS)}), 2))

    finished = [dumps.entry("0", sequence, done=True, at_s=sequence) for sequence in range(1, ENTRIES)]
    for each in finished:
        for key in ("profiling_name", "state"):
            each[key] = sys.intern(each[key])
    waiting = pickled([*finished, dumps.entry("0", ENTRIES, at_s=ENTRIES)])
    stuck = pickled(finished)
    for rank in range(RANKS):
        (folder / f"comm_lib_trace_rank_{rank}").write_bytes(stuck if rank == CULPRIT else waiting)


def log_lines(kind, chance):
    for step in range(10_000):
        rank = chance.randrange(RANKS)
        if kind == "training":
            yield (
                f"[default0]: iteration {step:8}/ 600000 | elapsed time per iteration (ms): "
                f"{chance.uniform(900, 1100):.1f} | lm loss: {chance.random():.6E} | grad norm: 0.288 |\n"
            )
        elif kind == "NCCL_DEBUG=INFO":
            yield (
                f"node{rank // 8}:{3000 + rank}:{3000 + rank} [{rank % 8}] NCCL INFO AllReduce: "
                f"opCount {step:x} sendbuff 0x{chance.getrandbits(48):x} count 7340032 datatype 7 op 0 "
                f"root 0 [nranks={RANKS}]\n"
            )
        else:
            yield (
                f"[rank{rank}]:[W102 03:04:05.{step} TCPStore.cpp:125] [c10d] recvValue failed on "
                f"SocketImpl(fd=41, addr=[node{rank // 8}]:50122, remote=[node0]:29500): "
                "Connection reset by peer\n"
            )


def write_log(path, kind, size_bytes):
    block = "".join(log_lines(kind, random.Random(1))).encode()
    with path.open("wb") as file:
        for _ in range(size_bytes // len(block)):
            file.write(block)
        file.write(ECC.encode())


def timed(command, **environment):
    start_s = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    return time.perf_counter() - start_s, done.stdout + done.stderr


def verdict_and_costs(path):
    command = [RAILWATCH, "job", "why", path, "--json"]
    mib = peak_mib(command)
    seconds, printed = min(timed(command) for _ in range(3))
    assert json.loads(printed)["verdict"]["ranks"] == [CULPRIT], printed
    return seconds, mib


def compare_dumps(folder):
    write_dumps(folder)
    own_s, own_mib = verdict_and_costs(folder)
    peer = [ROOT / ".venv-torch/bin/torchfrtrace", folder, "--prefix", "comm_lib_trace_rank_"]
    peer_s, printed = timed(peer)
    assert str(CULPRIT) in printed and "Traceback" not in printed, printed[-2000:]
    peer_mib = peak_mib(peer, every_s=0.5)
    print(f"{RANKS:,} ranks of {ENTRIES:,} entries       s     MiB")
    print(f"railwatch                {own_s:>11.2f}{own_mib:>8.0f}")
    print(f"torchfrtrace             {peer_s:>11.2f}{peer_mib:>8.0f}\n", flush=True)
    return peer_s >= MIN_SPEEDUP * own_s and own_mib <= MAX_SHARE_OF_MEMORY * peer_mib


def compare_logs(folder):
    patterns = folder / "patterns"
    extended = (re.sub(r"\(\?(?:P<\w+>|:)", "(", each.pattern).replace(r"\d", "[0-9]") for each in SIGNATURES)
    patterns.write_text("\n".join(extended) + "\n")
    log = folder / "job.out"
    print("1 GB of             railwatch s  grep s  times  MiB  MiB for 100 MB")
    has_met = True
    for kind in ("training", "NCCL_DEBUG=INFO", "one error repeated"):
        write_log(log, kind, 10**8)
        _, small_mib = verdict_and_costs(log)
        write_log(log, kind, 10**9)
        own_s, own_mib = verdict_and_costs(log)
        # In the C locale, which is grep's fastest.
        grep_s, count = min(timed(["grep", "-cE", "-f", patterns, log], LC_ALL="C") for _ in range(3))
        assert int(count) > 0
        print(
            f"{kind:<20}{own_s:>11.2f}{grep_s:>8.2f}{own_s / grep_s:>7.1f}{own_mib:>5.0f}{small_mib:>16.0f}",
            flush=True,
        )
        has_met &= own_s <= MAX_TIMES_GREP * grep_s and own_mib <= small_mib + MAX_GROWTH_MIB
    return has_met


def main():
    results = []
    for name, compare in (("dumps", compare_dumps), ("logs", compare_logs)):
        if name in (sys.argv[1:] or [name]):
            with tempfile.TemporaryDirectory() as scratch:
                results.append(compare(Path(scratch)))
    sys.exit(0 if all(results) else "missed a target")


if __name__ == "__main__":
    main()
