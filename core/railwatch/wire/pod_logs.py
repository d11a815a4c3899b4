"""How a job's record names a pod whose log holds the job's output: pod:NAMESPACE/POD@NODE#UID."""

import re
from typing import NamedTuple

# Kubernetes' own rules for names. They also keep a name from being taken for an option of kubectl.
_NAME = r"[a-z0-9][a-z0-9.-]{0,252}"
_ENTRY = re.compile(rf"pod:({_NAME})/({_NAME})@({_NAME}|)#([A-Za-z0-9-]{{0,64}})")


class PodLog(NamedTuple):
    namespace: str
    pod: str
    # Empty for a pod that was never scheduled.
    node: str
    # It tells the pod from a later one of the same name.
    uid: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.pod}"


def entry(namespace: str, pod: str, node: str, uid: str) -> str:
    return f"pod:{namespace}/{pod}@{node}#{uid}"


def read_entry(text: str) -> PodLog | None:
    """None if `text` is anything else, such as the path of a Slurm job's output."""
    found = _ENTRY.fullmatch(text)
    return PodLog(*found.groups()) if found else None
