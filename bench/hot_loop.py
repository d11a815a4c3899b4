"""The verbs worker's own cost for each message, with verbs calls that do nothing."""

import ctypes
import statistics
import sys
import time
import types
from collections import deque
from pathlib import Path
from typing import Any

from railwatch.traffic import presets
from railwatch.traffic.plan import bind
from railwatch_agent import workers
from railwatch_agent.probes.runner import plain

# What 64 KiB messages need to fill 400 Gb/s.
TARGET_US = 1.3
SECONDS = 2.0
RUNS = 5


class Anything:
    """Every pyverbs object. A post completes at once."""

    lid = active_mtu = link_layer = gid_tbl_len = qp_num = lkey = rkey = 1
    max_qp_wr = max_cqe = max_qp_rd_atom = max_qp_init_rd_atom = 8192
    gid = "fe80::1"
    status = 0

    def __init__(self, *_: object, **fields: object) -> None:
        self.__dict__.update(fields)

    def __getattr__(self, name: str) -> Any:
        return Anything


class Request:
    status = 0
    set_wr_rdma = Anything

    def __init__(self, wr_id: int, **_: object) -> None:
        self.wr_id = wr_id


class Memory(Anything):
    def __init__(self, domain: object, length: int, access: int) -> None:
        self.memory = ctypes.create_string_buffer(length)
        self.buf = ctypes.addressof(self.memory)


def load_worker(done: deque[Request]) -> Any:
    def poll(most: int) -> tuple[int, list[Request]]:
        completions = [*done]
        done.clear()
        return len(completions), completions

    library = Anything(
        MR=Memory,
        SendWR=Request,
        QP=lambda *_: Anything(post_send=done.append),
        CQ=lambda *_: Anything(poll=poll),
        PyverbsError=OSError,
    )
    sys.modules["pyverbs"] = types.ModuleType("pyverbs")
    for name in ("addr", "cq", "device", "mr", "pd", "pyverbs_error", "qp", "wr"):
        sys.modules[f"pyverbs.{name}"] = library  # type: ignore[assignment]
    sys.path.insert(0, str(Path(workers.__file__).parent))
    return __import__("verbs")


def ours(verbs: Any, pattern: str, followers: int, batch: int | None) -> float:
    plan = presets.script(presets.PresetOptions(pattern, SECONDS), followers).experiments[0].plan
    task = bind(plan, dict.fromkeys(plan.followers, "a"), [0])["a"][0]
    task.rdma.batch = batch or task.rdma.batch
    reports: list[dict[str, Any]] = []

    def report(progress: dict[str, Any]) -> None:
        reports.append(progress)
        to_agent.stopped = progress["done"]

    to_agent = types.SimpleNamespace(report=report, stopped=False, complete=False)
    worker = verbs.Task(to_agent)
    own = worker.prepare(
        {
            "task": plain(task),
            "device": {"verbs_device": "", "port": 1},
            "gid_index": None,
            "service_level": 0,
        }
    )
    worker.connect(own)
    for moves in worker._moves:
        for move in moves:
            # The stand-in hands back the head of a chain, where an adapter names its tail.
            move.head.wr_id = move._chain[0].wr_id
    assert "error" not in worker.start({})
    messages = sum(count["messages"] for each in reports for count in each["counts"])
    return 1e6 * sum(each.get("measured_s", 0) for each in reports) / messages


def bare(done: deque[Request]) -> float:
    """One post and one poll for each message, and no timing."""
    queue = sys.modules["pyverbs.cq"].CQ()
    request = Request(0)
    messages = 2_000_000
    started_s = time.perf_counter()
    for _ in range(messages):
        done.append(request)
        for completion in queue.poll(1)[1]:
            assert not completion.status
    return 1e6 * (time.perf_counter() - started_s) / messages


def main() -> int:
    done: deque[Request] = deque()
    verbs = load_worker(done)
    cases = {
        "bandwidth, 64 KiB, batches of 16": lambda: ours(verbs, "bandwidth", 2, None),
        "uniform-random to 63 peers, batches of 8": lambda: ours(verbs, "uniform-random", 64, None),
        "bandwidth, batch_size 1": lambda: ours(verbs, "bandwidth", 2, 1),
        "a bare loop that measures nothing": lambda: bare(done),
    }
    costs = [statistics.median(case() for _ in range(RUNS)) for case in cases.values()]
    print("Against a no-op stand-in for the verbs calls, in µs a message:")
    for name, cost_us in zip(cases, costs, strict=True):
        print(f"  {cost_us:.3f}  {name}")
    return int(max(costs[:2]) >= TARGET_US)


if __name__ == "__main__":
    sys.exit(main())
