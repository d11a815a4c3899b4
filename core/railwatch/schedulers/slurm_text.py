"""Reads what Slurm's commands print, from 21.08 on.

A job's name and a node's reason are free text. They can hold bars and line breaks, and so look like
further rows. Each is therefore asked for last, cut and padded to a fixed number of bytes, and is
read by that count alone.
"""

import datetime
import posixpath
import re
from collections.abc import Container, Iterable, Iterator, Sequence

from railwatch.errors import RailwatchError
from railwatch.fleet.annotations import ScheduledJob
from railwatch.schedulers.base import CHANGING, RUNNING, TAG, WAITING, ListedJob, NodeState, Reservation
from railwatch.util import hostlist
from railwatch.util.text import clean, quoted

_REASON_BYTES = 200
_NAME_BYTES = 100
_PATH_BYTES = 1000
# For `sinfo -O` and `squeue -o`.
NODES_FORMAT = (
    f"NodeList:0|,StateLong:0|,StateComplete:0|,GresUsed:0|,TimeStamp:0|,User:0|,Reason:{_REASON_BYTES}|"
)
# The same, with that column empty.
NODES_FORMAT_WITHOUT_USER = NODES_FORMAT.replace(",User:0|", "|")
JOBS_FORMAT = f"%A|%i|%u|%P|%N|%T|%S|%e|%{_NAME_BYTES}j|"
OUTPUT_FORMATS = [
    f"JobID:0|,BatchHost:0|,{column}:{_PATH_BYTES}|" for column in ("WorkDir", "StdOut", "StdErr")
]
# Such as gpu:h100:4(IDX:0-3). The type may be missing, or (null).
_ACCELERATORS_USED = re.compile(r"(?:^|,)[gnt]pu(?::[^:,]*)??:([0-9]{1,6})(?=[(,]|$)")
# Of FILENAME PATTERN in sbatch's manual.
_NAME_PATTERN = re.compile(r"%([0-9]{0,2})(.)")
# Of JOB STATE CODES in squeue's manual. A job in any other state is changing.
_JOB_STATES = {
    **dict.fromkeys(("RUNNING", "SUSPENDED"), RUNNING),
    **dict.fromkeys(("PENDING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "SPECIAL_EXIT"), WAITING),
}
_ENDED = (
    *("COMPLETED", "CANCELLED", "FAILED", "TIMEOUT", "NODE_FAIL"),
    *("PREEMPTED", "BOOT_FAIL", "DEADLINE", "OUT_OF_MEMORY"),
)
NO_REASON = "none"
_NO_USER = "Unknown"
RESERVATION_PREFIX = "railwatch-"
# Without Alloc a node runs its prolog only at the job's first step there. Without DeferBatch the
# script starts as soon as its first node's prolog has ended.
_PROLOG_FLAGS = ("Alloc", "DeferBatch")


def node_state(state: str, reason: str = "", reason_unix_s: float = 0.0) -> NodeState:
    """`state` is as sinfo prints it, with its marks, such as drained* for a node that does not respond.

    A `blocked` node is empty because a running job has asked to have its switch or block to itself.
    So it is neither idle nor planned. Slurm 23.11 to 25.11 without accounting keep a node's reason
    after it has resumed.
    """
    word = state.rstrip("*$@^#%~!")
    return NodeState(
        word,
        state.removeprefix(word),
        reason,
        reason_unix_s,
        idle=state == "idle",
        planned=state == "planned",
        out=state.startswith(("drain", "down", "fail", "reboot", "inval")),
        empty=state.rstrip("*$") == "drained",
        draining=state.startswith("draining"),
        down=state.rstrip("*") == "down",
        # Slurm has no flag for this. It appends these words to a stale reason, but never to
        # that of a node that is down already, so they cannot follow an administrator's.
        unreachable=state == "down*" and reason.rpartition(" : ")[2] == "Not responding",
        changing=_is_changing(state),
        ours=state.startswith("drain") and reason.startswith(TAG),
        can_resume=state.rstrip("$") == "drained",
        responds="*" not in state,
        invalid=state.startswith("inval"),
    )


def _is_changing(state: str) -> bool:
    if state.rstrip("@!") in ("allocated", "mixed", "completing"):
        # The change is only requested. Until the node happens to be empty, it gets new jobs.
        return False
    return state.startswith(("reboot", "power")) or state.endswith(tuple("@^#%~!"))


def nodes(output: bytes) -> dict[str, NodeState]:
    found = {}
    for name, state, flags, used, since, user, reason in _rows("sinfo", output, 6, _REASON_BYTES):
        if state.startswith("reboot") and "drain" in flags.split("+"):
            # `scontrol reboot` hides the drain. Slurm's marks for a reboot are ^ issued, @ requested.
            state = "drained^" if state.endswith("^") else "drained@"
        found[name] = node_state(
            clean(state, 40), "" if reason == NO_REASON else clean(reason), _unix_s(since)
        )._replace(
            reason_user="" if user == _NO_USER else clean(user, 100),
            allocated_accelerators=sum(map(int, _ACCELERATORS_USED.findall(used))),
        )
    return found


def jobs(output: bytes, listed: Container[str]) -> list[ListedJob]:
    """Times are in Unix seconds. A job that has started on no node that is `listed` is left out."""
    found = []
    for number, shown, user, partition, where, word, start, end, name in _rows(
        "squeue", output, 8, _NAME_BYTES
    ):
        has_ended = word in _ENDED
        state = word.lower() if has_ended else _JOB_STATES.get(word, CHANGING)
        if state in (WAITING, CHANGING):
            # Its times are estimates, and one that is completing lists only the nodes that still are.
            found.append(ListedJob(ScheduledJob(number), state=state))
        elif start.isdecimal() and (own := [node for node in hostlist.expand(where) if node in listed]):
            words = (clean(text, 100) for text in (name, user, partition, "" if shown == number else shown))
            job = ScheduledJob(number, *words)
            if not has_ended:
                found.append(ListedJob(job, hostlist.compress(own), int(start)))
            elif end.isdecimal():
                found.append(ListedJob(job, hostlist.compress(own), int(start), int(end), state))
    return found


def output_paths(outputs: Sequence[bytes], jobs: Iterable[ScheduledJob]) -> dict[str, list[str]]:
    """From what squeue printed for each of OUTPUT_FORMATS. A job that srun or salloc started has no files."""
    folders, stdouts, stderrs = (
        {number: (host, path) for number, host, path in _rows("squeue", each, 2, _PATH_BYTES)}
        for each in outputs
    )
    paths = {}
    for job in jobs:
        if not all(job.id in each for each in (folders, stdouts, stderrs)):
            continue
        host, folder = folders[job.id]
        # Versions differ in whether they print the default name, and in whether a name is absolute.
        names = [stdouts[job.id][1].replace("(null)", "") or f"slurm-{job.id}.out", stderrs[job.id][1]]
        own = [
            posixpath.join(folder, name) for name in names if name not in ("", "N/A", "(null)", "/dev/null")
        ]
        paths[job.id] = list(dict.fromkeys(_file_name(path, job, host) for path in own))
    return paths


def _file_name(pattern: str, job: ScheduledJob, host: str) -> str:
    """squeue prints the name as it was given to sbatch."""
    array, _, task = job.squeue_id.partition("_")
    numbers = {
        "j": job.id,
        "J": job.id,
        "A": array if task else job.id,
        "a": task or "4294967294",
        "b": task[-1:] or "4",
        "n": "0",
        "t": "0",
    }
    words = {"x": job.name, "u": job.user, "N": host, "s": "batch", "%": "%"}

    def expanded(match: re.Match[str]) -> str:
        width, letter = match.groups()
        return (
            numbers[letter].zfill(min(10, int(width or 0)))
            if letter in numbers
            else words.get(letter, match[0])
        )

    # Slurm 22.05 prints the default name of a plain job for an array's task too.
    if task and pattern.endswith(f"/slurm-{job.id}.out"):
        pattern = f"{pattern.rpartition('/')[0]}/slurm-%A_%a.out"
    return _NAME_PATTERN.sub(expanded, pattern)


def reservations(output: bytes) -> list[Reservation]:
    rows = re.findall(
        r"(?m)^ReservationName=(.*?) StartTime=(\S+) .*? Nodes=(\S*)", output.decode(errors="replace")
    )
    found = []
    for name, start, where in rows:
        names = [] if where == "(null)" else hostlist.expand(where)
        run_id = name.removeprefix(RESERVATION_PREFIX) if name.startswith(RESERVATION_PREFIX) else None
        found.append(Reservation(name, _unix_s(start), names, run_id))
    return found


def missing_prolog_flags(output: bytes) -> list[str]:
    """From `scontrol show config`: what a batch script needs to wait for the prologs of all its nodes."""
    text = output.decode(errors="replace")
    # Newer versions may have several, as Prolog[0] and so on.
    if not re.search(r"(?m)^Prolog(\[\d+\])? += (?!\(null\))\S", text):
        return []
    return [flag for flag in _PROLOG_FLAGS if not re.search(rf"(?m)^PrologFlags += .*\b{flag}\b", text)]


def _rows(program: str, output: bytes, fields: int, text_bytes: int) -> Iterator[list[str]]:
    """Each row has that many fields of Slurm's own, and then the free text."""
    # A line with no bar is a heading, such as a cluster's name in a federation.
    row = re.compile(rb"[^|\n]*\n|" + rb"([^|\n]*)\|" * fields + rb"(.{%d})\|\n" % text_bytes, re.DOTALL)
    position = 0
    while position < len(output):
        match = row.match(output, position)
        if not match:
            line = output[position : position + 100].decode(errors="replace")
            raise RailwatchError(
                f"{program} printed {quoted(line)}, which is not the requested format. "
                "Railwatch needs Slurm 21.08 or later"
            )
        position = match.end()
        if match.lastindex:
            yield [field.decode(errors="replace").strip() for field in match.groups()]


def _unix_s(local_time: str) -> float:
    """Zero for `Unknown` and `None`."""
    try:
        return datetime.datetime.fromisoformat(local_time).timestamp()
    except ValueError:
        return 0.0
