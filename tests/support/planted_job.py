"""A Gloo job for torchrun, in which one rank misbehaves. It runs under torch's interpreter.

    planted_job.py FAILURE CULPRIT DUMP_FOLDER

As NCCL's watchdog would, a thread of each rank writes the flight recorder's dump once the job has stood
still. Gloo never writes one by itself.
"""

import datetime
import os
import signal
import sys
import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist

FAILS_AT_STEP = 20
STEPS = int(os.environ.get("PLANTED_STEPS", "30"))
STEP_S = float(os.environ.get("PLANTED_STEP_S", "0"))
TIMEOUT_S = float(os.environ.get("PLANTED_TIMEOUT_S", "6"))
PAUSE_S = float(os.environ.get("PLANTED_PAUSE_S", "0"))

failure, culprit, folder = sys.argv[1], int(sys.argv[2]), Path(sys.argv[3])
rank = int(os.environ["RANK"])
progress_s = None


def dump_when_still():
    while progress_s is None or time.monotonic() - progress_s < TIMEOUT_S / 2:
        time.sleep(0.1)
    (folder / f"comm_lib_trace_rank_{rank}").write_bytes(torch._C._distributed_c10d._dump_fr_trace())


class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return STEPS

    def __getitem__(self, step):
        if step == FAILS_AT_STEP and rank == culprit and failure in ("loader", "sub-group"):
            time.sleep(3600)
        return torch.ones(65536)


def save_checkpoint():
    """The other ranks wait for this one, as they do in a hang."""
    until_s = time.monotonic() + PAUSE_S
    while time.monotonic() < until_s:
        torch.save(torch.ones(10_000_000), folder / "checkpoint.pt")
        time.sleep(0.5)


def misbehave(batch):
    """Returns whether the rank takes part in the step's all-reduce."""
    if failure == "stopped":
        os.kill(os.getpid(), signal.SIGSTOP)
    elif failure == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    elif failure == "raises":
        raise ValueError("the batch has no labels")
    elif failure == "wrong-op":
        dist.broadcast(batch, 0)
    elif failure == "checkpoint":
        save_checkpoint()
    return failure not in ("skipped", "wrong-op")


def main():
    global progress_s
    timeout = datetime.timedelta(seconds=TIMEOUT_S)
    dist.init_process_group("gloo", timeout=datetime.timedelta(seconds=120))
    pairs = [[first, first + 1] for first in range(0, dist.get_world_size(), 2)]
    own_pair = [dist.new_group(pair, timeout=datetime.timedelta(seconds=120)) for pair in pairs][rank // 2]
    dist.barrier()
    # The first dump that has an entry takes seconds. On a busy machine, the job would time out meanwhile.
    torch._C._distributed_c10d._dump_fr_trace()
    dist.barrier()
    for group in (dist.group.WORLD, own_pair):
        dist.distributed_c10d._set_pg_timeout(timeout, group)
    threading.Thread(target=dump_when_still, daemon=True).start()
    for step, batch in enumerate(torch.utils.data.DataLoader(Samples())):
        if failure == "sub-group":
            dist.all_reduce(batch, group=own_pair)
        if step != FAILS_AT_STEP or rank != culprit or misbehave(batch):
            dist.all_reduce(batch)
        dist.barrier()
        progress_s = time.monotonic()
        if rank == 0 and step % 10 == 0:
            print(f"step {step} | loss {1 / (step + 1):.3f}", flush=True)
        time.sleep(STEP_S)
    dist.destroy_process_group()


main()
