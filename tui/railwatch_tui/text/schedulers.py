"""The words that differ between schedulers. Every screen and command takes them from here."""

from typing import NamedTuple

from railwatch.wire.meanings import KUBERNETES, SLURM


class Terms(NamedTuple):
    """The defaults fit any scheduler, such as one that only a newer monitor knows."""

    name: str = "the scheduler"
    # For a margin, which has room for six characters.
    label: str = "Sched"
    # What acts on its nodes without the monitor.
    tool: str = "the scheduler's own commands"
    drain_effect: str = "No new job starts there. Running jobs continue."
    return_effect: str = "The reason is erased, and jobs can start there at once."
    # What a repair waits for while a node has jobs, after "wait for".
    end_of_jobs: str = "the job on {node} to end"
    # What comes before a job's `partition`.
    in_partition: str = "in partition"
    # How to give Railwatch a topology, as the start of a sentence.
    topology_advice: str = (
        "Set `topology` in the config to Slurm's topology.conf or to the output of `ibnetdiscover`"
    )

    @property
    def keyword(self) -> str:
        """Its table in the config, and its group of commands."""
        return self.name.lower()


_KNOWN = {
    SLURM: Terms(
        SLURM,
        label="Slurm",
        tool="scontrol",
        return_effect="The reason is erased, and Slurm can start jobs there at once.",
    ),
    KUBERNETES: Terms(
        KUBERNETES,
        label="K8s",
        tool="kubectl",
        in_partition="in queue",
        end_of_jobs="{node}'s pods to end, or delete them",
        drain_effect="The taint railwatch/drained:NoSchedule keeps new pods off. No pod is evicted.",
        return_effect="Railwatch's taint and reason are removed, so pods can start there at once. "
        "A cordon is never undone: use `kubectl uncordon` for that.",
        topology_advice="Give the nodes topology labels, or set `topology` in the config to the output of "
        "`ibnetdiscover`",
    ),
}


def terms_of(scheduler: str) -> Terms:
    """`scheduler` is the name that the monitor gives, and is empty if it uses none."""
    return _KNOWN.get(scheduler) or (Terms(scheduler) if scheduler else Terms())
