"""A real two-stage, two-replica pipeline on CPU torch: FOLDER SLOW_RANK HOW."""

import os
import sys
import time
from pathlib import Path

import torch

# The profiler would load this in each rank.
import torch._inductor.config
import torch.distributed as dist
from torch.profiler import ProfilerActivity, profile, schedule

MICRO_BATCHES, STEPS, WIDTH, WORK_S = 4, 3, 64, 0.06
folder, slow_rank, how = Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3]


def fork_ranks():
    """Returns in each rank. To import torch takes longer than the job, so the four share one import."""
    for rank in range(4):
        if os.fork() == 0:
            return rank
    failed = any(os.wait()[1] for _ in range(4))
    os._exit(failed)


rank = fork_ranks()


class Work(torch.autograd.Function):
    """An operator that takes a set time, however many cores the four ranks share."""

    @staticmethod
    def forward(context, values):
        time.sleep(WORK_S * (3 if (rank, how) == (slow_rank, "compute") else 1))
        return values.clone()

    @staticmethod
    def backward(context, gradient):
        time.sleep(WORK_S)
        return gradient


torch.set_num_threads(1)
dist.init_process_group("gloo", f"file://{folder}.meeting", rank=rank, world_size=4)
stage, replica = divmod(rank, 2)
replicas = [dist.new_group(own, group_desc="DATA_PARALLEL_GROUP") for own in ([0, 1], [2, 3])][stage]
stages = [dist.new_group(own, group_desc="PIPELINE_MODEL_PARALLEL_GROUP") for own in ([0, 2], [1, 3])][
    replica
]
model, other = torch.nn.Sequential(*(torch.nn.Linear(WIDTH, WIDTH) for _ in range(2))), rank ^ 2


def received():
    dist.recv(values := torch.empty(8, WIDTH), other, stages)
    return values


def forward():
    given = received().requires_grad_() if stage else torch.ones(8, WIDTH)
    time.sleep(2 * WORK_S * ((rank, how) == (slow_rank, "host")))
    return given, model[1](Work.apply(model[0](given)))


def step():
    """One forward, one backward."""
    sends, waiting = [], []
    for turn in "FB" * MICRO_BATCHES if stage else "F" + "FB" * (MICRO_BATCHES - 1) + "B":
        if turn == "F":
            waiting.append(forward())
            sends += [] if stage else [dist.isend(waiting[-1][1].detach(), other, stages)]
        elif stage:
            given, result = waiting.pop(0)
            result.sum().backward()
            sends.append(dist.isend(given.grad, other, stages))
        else:
            waiting.pop(0)[1].backward(received())
    for send in sends:
        send.wait()
    dist.all_reduce(model[0].weight.grad, group=replicas)


with profile(
    activities=[ProfilerActivity.CPU],
    schedule=schedule(wait=0, warmup=1, active=STEPS, repeat=1),
    on_trace_ready=torch.profiler.tensorboard_trace_handler(str(folder), use_gzip=bool(replica)),
    record_shapes=True,
) as profiler:
    for _ in range(STEPS + 1):
        step()
        profiler.step()
dist.destroy_process_group()
