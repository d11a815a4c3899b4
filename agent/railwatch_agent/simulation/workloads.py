"""What the demo's jobs do to their nodes, and which nodes each one gets. All the numbers are our choices."""

import itertools
import math
import random
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_RACK_NODES = 16
# Up to this many busy nodes, there is one job of each kind.
_SMALL_FLEET = 96
_JOB_SIZES = (4, 8, 8, 16, 16, 16, 32, 32, 64)
_IDLE_SHARE = 0.08


class Workload(NamedTuple):
    name: str
    user: str
    program: str
    # The GPUs' mean utilization, and how far it swings in each step, from 0 to 1.
    load: float
    swing: float
    step_s: float
    # Shares of a GPU's memory, and of a port's rate at full load.
    memory: float
    network: float
    # How long a job runs, after which the next one starts. A demo does not outlast the long ones.
    lasts_s: float = math.inf
    # Its GPUs spin in a collective, and wait for a rank that is stuck.
    is_hung: bool = False

    def load_at(self, now_s: float) -> float:
        """All of a job's nodes rise and fall together."""
        return self.load + self.swing * math.sin(math.tau * now_s / self.step_s)


TRAINING = Workload("train", "llm-team", "train.py", 0.8, 0.15, 40, 0.85, 0.8)
HUNG = Workload("distill-8b", "research", "distill.py", 0.96, 0, 40, 0.75, 0, is_hung=True)
_HUNG_NODES = 2
# With the share of a small fleet's busy nodes that each gets.
SHARES = {
    Workload("pretrain-70b", "llm-team", "train.py", 0.88, 0.07, 40, 0.92, 0.8): 1 / 2,
    Workload("finetune-vit", "vision-team", "finetune.py", 0.68, 0.16, 67, 0.7, 0.5): 1 / 6,
    Workload("rlhf-ppo", "rl-team", "ppo.py", 0.55, 0.35, 97, 0.81, 0.65): 1 / 8,
    Workload("serve-chat", "serving", "serve.py", 0.38, 0.14, 151, 0.9, 0.12): 1 / 12,
    Workload("eval-suite", "eval-team", "evaluate.py", 0.5, 0.2, 29, 0.45, 0.05, 420): 1 / 12,
    Workload("asr-sweep", "speech-team", "sweep.py", 0.25, 0.12, 53, 0.3, 0.2, 240): 1 / 24,
}


class Allocation(NamedTuple):
    """Nodes that run one job after another, all of one kind."""

    workload: Workload
    nodes: Sequence[str]


def allocate(nodes: Sequence[str], rng: random.Random) -> list[Allocation]:
    """The first rack, or half of a small fleet, is left idle so that probes have somewhere to run."""
    busy = nodes[min(_RACK_NODES, len(nodes) // 2) :]
    left = iter(busy)
    allocations = []
    for workload, size in _sizes(len(busy), rng):
        own = list(itertools.islice(left, size))
        if not own:
            break
        if workload:
            allocations.append(Allocation(workload, own))
    if len(allocations) > 1 and len(allocations[1].nodes) >= 2 * _HUNG_NODES:
        workload, shared = allocations[1]
        allocations[1] = Allocation(workload, shared[:-_HUNG_NODES])
        allocations.append(Allocation(HUNG, shared[-_HUNG_NODES:]))
    return allocations


def _sizes(busy: int, rng: random.Random) -> Iterator[tuple[Workload | None, int]]:
    """Nodes with no workload stay idle."""
    if busy <= _SMALL_FLEET:
        yield from ((workload, math.ceil(busy * share)) for workload, share in SHARES.items())
        return
    largest, *others = SHARES
    yield largest, busy // 3 // _RACK_NODES * _RACK_NODES
    scale = max(1, busy // 1500)
    for workload in itertools.cycle(others):
        yield workload, rng.choice(_JOB_SIZES) * scale
        if rng.random() < 2 * _IDLE_SHARE:
            yield None, rng.choice(_JOB_SIZES) * scale
