"""Profiles written for the tests, in the forms of PyTorch's and Ascend's profilers."""

import contextlib
import gzip
import json
import os
import signal
import subprocess

from tests.support import needs

_NCCL = "ncclDevKernel_AllReduce_Sum_bf16_RING_LL"


def event(cat, name, ts, dur, **args):
    return {"ph": "X", "cat": cat, "name": name, "pid": 0, "tid": 7, "ts": ts, "dur": dur, "args": args}


def kineto(folder, rank, steps, world=4, groups=(), host="", name=None):
    """A step is a list of (what, milliseconds), where what is compute, idle, send or a group's name."""
    events, at_us = [], 0
    for step, parts in enumerate(steps):
        events.append(
            event("user_annotation", f"ProfilerStep#{step}", at_us, 1000 * sum(ms for _, ms in parts) - 1)
        )
        for what, ms in parts:
            kernel = {"compute": "gemm", "send": "ncclDevKernel_SendRecv"}.get(what, _NCCL)
            args = {"stream": 7, "device": rank % 2, "correlation": len(events), "Process Group Name": what}
            if what != "idle":
                events.append(event("cuda_runtime", "cudaLaunchKernel", at_us, 1, correlation=len(events)))
                events.append(event("kernel", kernel, at_us, 1000 * ms, **args))
            at_us += 1000 * ms
    config = [
        {"pg_name": own, "pg_desc": f"mesh_{own}", "ranks": ranks} for own, ranks in groups if rank in ranks
    ]
    about = {"distributedInfo": {"rank": rank, "world_size": world, "pg_config": config}}
    data = json.dumps(about | {"traceEvents": events, "host_name": host}, indent=1).encode()
    folder.mkdir(exist_ok=True)
    path = folder / (name or f"w{rank}.pt.trace.json")
    path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)
    return path


def job(folder, slow_rank=3, slow_ms=80, steps=2, host=""):
    """Four replicas on node1 and node2, of which one computes longer."""
    for rank in range(4):
        own_ms = slow_ms if rank == slow_rank else 50
        parts = [("compute", own_ms), ("dp", 10 + slow_ms - own_ms)]
        kineto(
            folder, rank, [parts] * steps, 4, [("dp", [0, 1, 2, 3])], host or f"node{1 + rank // 2}.example"
        )
    return folder


KERNELS = """\
Step Id,Name,Type,Accelerator Core,Start Time(us),Duration(us),Input Shapes
7,matmul,MatMul,AI_CORE,1764246877000000.125\t,1000.500,\"\"\"8,8;8,8\"\"\"
7,hcom_receive__128_0_1,hcom_receive_,HCCL,1764246877000800.625\t,700.000,N/A
7,relu,Relu,AI_VECTOR_CORE,1764246877002000.125\t,100.000,\"\"\"8\"\"\"
"""


def ascend(folder, rank, **files):
    (output := folder / f"w{rank}_ascend_pt/ASCEND_PROFILER_OUTPUT").mkdir(parents=True, exist_ok=True)
    (output.parent / f"profiler_info_{rank}.json").write_text("{}")
    for name, content in files.items():
        (output / ".".join(name.rsplit("_", 1))).write_bytes(
            content if isinstance(content, bytes) else content.encode()
        )
    return output


def run_pipeline(folder, slow_rank, how):
    script = needs.REPOSITORY / "tests/support/pipeline_job.py"
    command = needs.torch_python(), script, folder, str(slow_rank), how
    job = subprocess.Popen(command, env={"GLOO_SOCKET_IFNAME": "lo"}, process_group=0)
    try:
        assert job.wait(100) == 0
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(job.pid, signal.SIGKILL)


def dumps(folder, **stages):
    """Each stage has, by rank, rows of tokens."""
    folder.mkdir(exist_ok=True)
    for stage, ranks in stages.items():
        for rank, rows in enumerate(ranks):
            (folder / f"{stage}_{rank}.csv").write_text(
                "".join(",".join(map(str, row)) + "\n" for row in rows)
            )
    (folder / "model_gen_config.json").write_text('{"num_moe_layers": 2}')
    return folder
