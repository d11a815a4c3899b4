"""The bounds on what a leader may ask of an agent. Both check them."""

import ipaddress
from collections.abc import Sequence

from railwatch.errors import RailwatchError
from railwatch.names import is_name
from railwatch.v1 import probe_pb2 as pb

MAX_TASKS = 64
MAX_QUEUE_PAIRS = 1024
MAX_RDMA_BYTES = 64 << 20
MAX_COLLECTIVE_BYTES = 1 << 30
MAX_DURATION_S = 300
MAX_COLLECTIVE_ITERATIONS = 1000
MAX_RANKS = 1 << 17


def check_tasks(tasks: Sequence[pb.Task]) -> None:
    _within("the number of tasks", len(tasks), 1, MAX_TASKS)
    if len({task.id for task in tasks}) < len(tasks):
        raise RailwatchError("two tasks have the same id")
    for task in tasks:
        if task.probe in (pb.PROBE_RDMA_WRITE_BANDWIDTH, pb.PROBE_RDMA_PING_PONG) and task.HasField("rdma"):
            _check_rdma(task)
        elif task.probe == pb.PROBE_ALL_REDUCE and task.HasField("collective"):
            _check_collective(task.collective)
        else:
            raise RailwatchError("a task names no probe that this version has")
    _within("the bytes of all ranks", sum(task.collective.message_bytes for task in tasks), 0, 16 << 30)


def check_rdma_options(rail: int, message_bytes: int, duration_s: float) -> None:
    _within("the rail", rail, 0, 255)
    _within("the message size in bytes", message_bytes, 1, MAX_RDMA_BYTES)
    _within("the duration in seconds", duration_s, 0.1, MAX_DURATION_S)


def check_collective_options(message_bytes: int, iterations: int) -> None:
    _within("the message size in bytes", message_bytes, 4, MAX_COLLECTIVE_BYTES)
    _within("the number of iterations", iterations, 1, MAX_COLLECTIVE_ITERATIONS)


def check_rendezvous(rendezvous: pb.Rendezvous, loopback_only: bool) -> None:
    _within("the rendezvous port", rendezvous.port, 1024, 65535)
    try:
        address = ipaddress.ip_address(rendezvous.ip)
    except ValueError:
        raise RailwatchError("the rendezvous is not an IP address") from None
    if loopback_only and not address.is_loopback:
        raise RailwatchError("an agent with no certificate runs collectives only on loopback")


def _check_rdma(task: pb.Task) -> None:
    rdma = task.rdma
    most_pairs = 1 if task.probe == pb.PROBE_RDMA_PING_PONG else MAX_QUEUE_PAIRS
    _within("the number of queue pairs", len(rdma.queue_pairs), 1, most_pairs)
    check_rdma_options(rdma.rail, rdma.message_bytes, rdma.duration_s)
    _within("the number of outstanding messages", rdma.max_outstanding, 1, 4096)
    _within("the number of iterations", rdma.iterations, 0, 10_000_000)
    if not all(is_name(pair.peer) for pair in rdma.queue_pairs):
        raise RailwatchError("a queue pair's peer is not a node's name")


def _check_collective(task: pb.CollectiveTask) -> None:
    _within("the number of ranks", task.ranks, 1, MAX_RANKS)
    _within("the rank", task.rank, 0, task.ranks - 1)
    check_collective_options(task.message_bytes, task.iterations)
    if task.backend not in (pb.BACKEND_GLOO, pb.BACKEND_NCCL, pb.BACKEND_HCCL):
        raise RailwatchError("a task names no back end that this version has")


def _within(what: str, value: float, low: float, high: float) -> None:
    if not low <= value <= high:
        raise RailwatchError(f"{what} must be from {low:,} to {high:,}, not {value:,}")
