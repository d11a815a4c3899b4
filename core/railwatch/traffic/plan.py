"""Traffic between followers, as each follower's queue pairs."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from railwatch.v1 import probe_pb2 as pb

# By node, the tasks that run together.
Round = dict[str, list[pb.Task]]


class Flow(NamedTuple):
    initiator: str
    target: str


def queue_pairs(flows: Iterable[Flow], bidirectional: bool = False) -> dict[str, list[pb.QueuePair]]:
    """Flows are numbered across the whole pattern, so both ends of a queue pair agree on its id."""
    pairs: dict[str, list[pb.QueuePair]] = defaultdict(list)
    for identity, (initiator, target) in enumerate(flows):
        pairs[initiator].append(pb.QueuePair(id=identity, peer=target, initiator=True, target=bidirectional))
        pairs[target].append(pb.QueuePair(id=identity, peer=initiator, initiator=bidirectional, target=True))
    return pairs


def write_bandwidth(
    pattern: int, flows: Iterable[Flow], rail: int, message_bytes: int, duration_s: float
) -> Round:
    return {
        node: [
            pb.Task(
                id=pattern,
                probe=pb.PROBE_RDMA_WRITE_BANDWIDTH,
                rdma=pb.RdmaTask(
                    rail=rail,
                    queue_pairs=pairs,
                    message_bytes=message_bytes,
                    max_outstanding=128,
                    duration_s=duration_s,
                ),
            )
        ]
        for node, pairs in queue_pairs(flows).items()
    }


def ping_pong(pattern: int, flow: Flow, rail: int, iterations: int, duration_s: float) -> Round:
    return {
        node: [
            pb.Task(
                id=pattern,
                probe=pb.PROBE_RDMA_PING_PONG,
                rdma=pb.RdmaTask(
                    rail=rail,
                    queue_pairs=pairs,
                    message_bytes=2,
                    max_outstanding=1,
                    duration_s=duration_s,
                    iterations=iterations,
                    serves=node == flow.initiator,
                ),
            )
        ]
        for node, pairs in queue_pairs([flow], bidirectional=True).items()
    }


def pair_probe(flow: Flow, rails: Iterable[int], message_bytes: int, duration_s: float) -> list[Round]:
    """Bandwidth, then latency, one rail at a time, so that no figure is taken under another's load."""
    rounds: list[Round] = []
    for rail in rails:
        rounds.append(write_bandwidth(len(rounds), [flow], rail, message_bytes, duration_s))
        rounds.append(ping_pong(len(rounds), flow, rail, 1000, duration_s))
    return rounds


def peers_of(round_: Round, endpoints: dict[str, list[pb.Endpoint]]) -> dict[str, list[pb.Endpoint]]:
    """From every task's own addresses, what each task must be told of the others'."""
    own = {(node, endpoint.task_id): endpoint for node, listed in endpoints.items() for endpoint in listed}
    addresses = {(*key, pair.id): pair for key, endpoint in own.items() for pair in endpoint.queue_pairs}
    rendezvous = {
        task.collective.group: own[node, task.id].rendezvous
        for node, tasks in round_.items()
        for task in tasks
        if task.HasField("collective") and task.collective.rank == 0
    }
    return {
        node: [
            pb.Endpoint(
                task_id=task.id,
                queue_pairs=[addresses[pair.peer, task.id, pair.id] for pair in task.rdma.queue_pairs],
                rendezvous=rendezvous[task.collective.group] if task.HasField("collective") else None,
            )
            for task in tasks
        ]
        for node, tasks in round_.items()
    }
