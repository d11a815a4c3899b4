"""The lines that say something about a job's failure, as the programs print them.

Each pattern is in the syntax that RE2 and `grep -E` share, apart from \\d and the kinds of group. A line gets
the first signature that it matches, so the specific ones come first.
"""

import re
from enum import Enum, auto
from typing import NamedTuple

from railwatch.jobs.diagnosis import causes
from railwatch.jobs.diagnosis.causes import Cause


class Role(Enum):
    CAUSE = auto()
    # Any other exception. It is a cause unless it follows from one.
    EXCEPTION = auto()
    # The scheduler ended the job.
    SCHEDULER = auto()

    # The echoes of a failure elsewhere: a rank waited too long, or lost its peer.
    TIMEOUT = auto()
    LOST_PEER = auto()
    NO_ANSWER = auto()
    # Something failed, and another line says what.
    WRAPPER = auto()
    # How far a rank had come in a process group.
    POSITION = auto()

    # The launcher says how a process ended, or that it is ending one.
    EXIT = auto()
    STOPPING = auto()
    # A field of torchrun's summary.
    SUMMARY = auto()
    # Where a rank runs.
    IDENTITY = auto()
    TRACEBACK = auto()
    # A traceback that reaches this frame is of an exception that nothing caught.
    OUTERMOST_FRAME = auto()
    # It matches a signature further down, and healthy jobs print it.
    HARMLESS = auto()
    # The next exception did not end the process.
    IGNORED = auto()


class Signature(NamedTuple):
    role: Role
    pattern: str
    cause: Cause | None = None


def _cause(cause: Cause, *patterns: str) -> list[Signature]:
    role = Role.SCHEDULER if cause.failure_class == "scheduler" else Role.CAUSE
    return [Signature(role, pattern, cause) for pattern in patterns]


def _all(role: Role, *patterns: str) -> list[Signature]:
    return [Signature(role, pattern) for pattern in patterns]


_HOST = r"(?P<host>[A-Za-z0-9_.-]+)"
_IB_EVENT = r"NET/IB ?: (?:(?P<nic>\w+):\d+ )?.*async.* event.*: "
_GROUP = (
    r"\[PG (?:ID \d+ PG GUID )?(?P<group>[0-9a-f]+) ?(?:\((?P<description>[^)]*)\))? Rank (?P<member>\d+)\]"
)

# Sources: cudaGetErrorString, NVML, amdgpu's ROCr runtime, and CANN's error codes.
_DEVICES = [
    *_cause(
        causes.ECC,
        r"uncorrectable ECC error encountered",
        r"CUDA_ERROR_ECC_UNCORRECTABLE",
        r"HBM MULTI BIT ECC ERROR",
        r"\bUCE ERROR",
    ),
    *_cause(causes.NVLINK, r"uncorrectable NVLink error"),
    *_cause(causes.GPU_LOST, r"GPU is lost", r"GPU has fallen off the bus"),
    *_cause(causes.DEVICE_ASSERT, r"device-side assert triggered", r"thread: \[[0-9,]+\] Assertion `"),
    *_cause(
        causes.ILLEGAL_ACCESS,
        r"an illegal (?:memory access|instruction) was encountered",
        r"CUDA error: misaligned address",
        r"Memory access fault by GPU",
    ),
    *_cause(causes.PEER_MEMORY, r"Invalid access of peer GPU memory"),
    *_cause(
        causes.DEVICE_ERROR,
        r"unspecified launch failure",
        r"(?:CUDA error: |Cuda failure (?:\d+ )?')(?:unknown error|the launch timed out)",
        r"HW Exception by GPU",
    ),
    *_cause(
        causes.DEVICE_MEMORY,
        r"(?:CUDA|HIP|NPU|XPU) out of memory(?:.* \(?(?:GPU|NPU) (?P<device>\d+))?",
        r"(?:CUDA error: |HIP error: |(?:Cuda|HIP) failure (?:\d+ )?')out of memory",
        r"CUBLAS_STATUS_ALLOC_FAILED|CUDA_ERROR_OUT_OF_MEMORY|RESOURCE_EXHAUSTED: Out of memory",
    ),
    *_cause(
        causes.DEVICE_UNUSABLE,
        r"devices?(?:\(s\))? (?:is/)?are busy or unavailable",
        r"CUDA unknown error - this may be due",
    ),
    *_cause(causes.NO_SUCH_DEVICE, r"invalid device ordinal", r"No (?:CUDA|HIP) GPUs are available"),
    *_cause(
        causes.DRIVER,
        r"CUDA driver version is insufficient|NVIDIA driver on your system is too old",
        r"no kernel image is available",
        r"system not yet initialized|system has unsupported display driver",
    ),
]

# Sources: NCCL's net_ib, socket.cc, shmutils.cc, nvls.cc and init.cc, which RCCL shares. Gloo's pair.cc.
_LIBRARIES = [
    *_cause(causes.PORT_DOWN, rf"{_IB_EVENT}port error"),
    *_cause(causes.ADAPTER_FAILED, rf"{_IB_EVENT}local catastrophic error"),
    *_cause(
        causes.MEMLOCK,
        r"Call to (?:wrap_)?ibv_(?:reg_mr|create_cq|create_qp)\w* failed.*Cannot allocate memory",
    ),
    *_cause(causes.SAME_GPU, r"Duplicate GPU detected", r"Multiple Ranks are using the same GPU"),
    *_cause(causes.FABRIC_MANAGER, r"Failed to bind NVLink SHARP"),
    *_cause(causes.MIXED_VERSIONS, r"Mismatched NCCL version detected"),
    *_cause(
        causes.SHARED_MEMORY,
        r"Error while creating shared memory segment",
        r"failed to extend /dev/shm|unable to (?:write to file|allocate shared memory).*</torch_",
        r"posix_fallocate failed",
        r"insufficient shared memory|workers are out of shared memory",
    ),
    *_cause(
        causes.WRONG_INTERFACE,
        r"no socket interface found|NET/Socket : no interface found|Unable to find address for: ",
        r"Attempted to connect incompatible devices",
        r"[Cc]onnect to .* (?:failed :|returned) (?:\d+\()?(?:No route to host|Network is unreachable)",
        r"Gloo connectFullMesh failed",
        r"NCCL WARN Call to ibv_modify_qp failed",
    ),
    *_cause(
        causes.DIVERGED,
        r"Detected mismatch between collectives",
        r"op\.preamble\.length <= op\.nbytes",
        r"DDP expects same model across all ranks|params\[\d+\] in this process with sizes",
        r"NCCL WARN .*[Mm]essage truncated : receiv",
        r"EI0005\)?: ",
    ),
    *_cause(causes.RANK_TABLE, r"EI000[14]\)?: "),
    *_cause(
        causes.PORT_IN_USE, r"EJ0003\)?: ", r"server socket has failed to listen.*[Aa]ddress already in use"
    ),
    *_cause(
        causes.NO_RENDEZVOUS,
        r"waiting for clients\. \d+/\d+ clients joined",
        r"client socket has (?:timed out after|failed to connect to any network address)",
        r"RendezvousTimeoutError",
    ),
]

# Sources: the kernel's errno texts, torch's DataLoader and serialization, Megatron-LM, and Ray.
_PROGRAMS = [
    *_cause(
        causes.HOST_MEMORY,
        r"DefaultCPUAllocator: (?:can't allocate|not enough) memory",
        r"(?:^|[] :])MemoryError(?::|$)|_ArrayMemoryError|std::bad_alloc|\[Errno 12\] Cannot allocate memory",
        r"killed due to (?:the node running low on memory|memory pressure \(OOM\))",
    ),
    *_cause(causes.KILLED, r"DataLoader worker \(pid \d+\) is killed by signal: Killed"),
    *_cause(causes.BUS_ERROR, r"killed by signal: Bus error", r"Fatal Python error: Bus error"),
    *_cause(
        causes.DISK_FULL,
        r"No space left on device|Disk quota exceeded",
        r"PytorchStreamWriter failed writing|\. unexpected pos \d+ vs \d+",
    ),
    *_cause(
        causes.NOT_A_NUMBER,
        r"found (?:NaN|Inf) in local (?:grad norm|forward loss)(?:.*Device: (?P<device>\d+), node: "
        + _HOST
        + ")?",
    ),
    *_cause(causes.IO_ERROR, r"Error: \[Errno (?:5\] Input/output error|116\] Stale file handle)"),
    *_cause(
        causes.NOT_STARTED,
        r"python[0-9.]*: (?:can't open file|No module named)|execve\(\): ",
        r": error: (?:unrecognized arguments|the following arguments are required|argument -)",
    ),
    *_cause(causes.NO_COMMAND, r": line \d+: .*: command not found"),
    *_cause(causes.PORT_IN_USE, r"Error: .*[Aa]ddress already in use"),
    *_cause(causes.CRASH, r"Fatal Python error: (?:Segmentation fault|Illegal instruction|Floating)"),
]

# Sources: srun's and slurmstepd's messages from 20.11 to 25.05. The host after ON is the step's first.
_SLURM = [
    *_cause(causes.NODE_FAILED, rf"srun: error: Node failure on {_HOST}", r"DUE TO NODE FAILURE"),
    *_cause(
        causes.OOM_KILL,
        r"Detected \d+ oom[_-]kill event",
        r"Exceeded (?:job|step) memory limit",
    ),
    *_cause(
        causes.NOT_LAUNCHED,
        rf"Task launch for \S+ failed on node {_HOST}",
        r"srun: error: (?:Application launch failed|Unable to create step for job)",
    ),
    *_cause(causes.UNKILLABLE, rf"STEPD TERMINATED ON {_HOST} AT"),
    *_cause(causes.TIME_LIMIT, r"CANCELLED AT \S+ DUE TO TIME LIMIT"),
    *_cause(causes.PREEMPTED, r"CANCELLED AT \S+ DUE TO PREEMPTION"),
    *_cause(causes.REQUEUED, r"CANCELLED AT \S+ DUE TO JOB REQUEUE"),
    *_cause(causes.CANCELLED, r"\*\*\* JOB \d+ ON \S+ CANCELLED AT \S+ (?:DUE to SIGNAL \w+ )?\*\*\*"),
    *_all(Role.STOPPING, r"\*\*\* STEP \S+ ON \S+ CANCELLED AT", r"srun: Job step aborted"),
    *_all(
        Role.EXIT,
        r"srun: error: (?P<hosts>[^ :]+): tasks? (?P<tasks>[0-9,-]+): (?P<ending>[A-Z][A-Za-z0-9 ]*)",
    ),
]

# Sources: ProcessGroupNCCL.cpp from torch 1.13 to 2.13, Gloo's unbound_buffer.cc, and c10d's TCPStore.
_WAITS = [
    *_all(
        Role.TIMEOUT,
        r"\[Rank (?P<member>\d+)\] Watchdog caught collective operation timeout: Work[NHR]CCL\("
        r"(?:SeqNum=(?P<sequence>\d+), )?OpType=(?P<operation>\w+)(?:, NumelIn=(?P<elements>\d+))?",
        r"\[(?P<member>\d+)\] is setting up NCCL communicator and retrieving ncclUniqueId from "
        r"\[(?P<awaited>0)\].* by key '0'.*(?:Socket Timeout|wait timeout)",
        r"Ranks? (?P<absent>\d[0-9, ]*) failed to pass monitoredBarrier",
        r"Timed out waiting \d+ms for (?:recv|send) operation",
        r"Application timeout caused pair closure|gloo/.*(?:Read|Write) timeout ",
        r"watchdog got stuck for \d+ seconds",
        r"Socket Timeout|wait timeout after \d+ms|Timed out initializing process group",
        r"EI000[26]\)?: |error code(?::| is) ?507048",
    ),
    *_all(
        Role.POSITION,
        rf"{_GROUP} *(?P<signaled>Received a dump signal)?.*"
        r"[Ll]ast enqueued (?:NCCL )?work: (?P<enqueued>-?\d+), "
        r"last completed (?:NCCL )?work: (?P<completed>-?\d+)",
    ),
    *_all(
        Role.NO_ANSWER,
        r"Got completion from peer (?P<peer>[^ <]+)\S* with (?:error 12,|status=12 |status=IBV_WC_RETRY_EXC)",
        r"cqe error status\[12\]",
    ),
    *_all(
        Role.LOST_PEER,
        r"remote process exited or there was a network error|Got completion (?:from peer|with error)",
        r"(?:NCCL WARN|pair\.cc|c10d|DistNetworkError|store->get|RuntimeError: Conn).*"
        r"(?:closed by (?:remote )?peer|reset by peer|Broken pipe|[Ff]ailed to recv|likely closed)",
        r"Error: \[.*gloo/|successfully reached monitoredBarrier",
        r"recvValue failed|RendezvousConnectionError|NCCL communicator was aborted",
    ),
]

# Sources: torch.distributed.elastic, torch.multiprocessing, DeepSpeed's launch.py and Open MPI.
_LAUNCHERS = [
    *_all(
        Role.EXIT,
        r"failed \(exitcode: (?P<code>-?\d+)\) local_rank: (?P<local>\d+) \(pid: (?P<pid>\d+)\)",
        r"\] exits with return code = (?P<code>-?\d+)",
        r"process (?P<local>\d+) terminated with signal SIG(?P<ending>[A-Z]+)",
        rf"noticed that process rank (?P<tasks>\d+) with PID \d+ on node {_HOST} exited on"
        r"(?: signal (?P<signal>\d+))?",
        r"^signal (?P<signal>\d+) \([A-Za-z ]+\)\.",
        r"detected that one or more processes exited with non-zero status",
        r": line \d+: +\d+ (?P<ending>Killed|Segmentation fault|Bus error|Aborted|Illegal instruction) ",
    ),
    *_all(
        Role.STOPPING,
        r"Sending process (?P<pid>\d+) closing signal|Unable to shutdown process (?P<unresponsive>\d+) via",
        r"death signal, shutting down workers|SignalException: Process \d+ got signal",
        r"KeyboardInterrupt$",
    ),
    *_all(
        Role.SUMMARY,
        rf"  host      : {_HOST}",
        r"  rank      : (?P<rank>\d+) \(local_rank: (?P<local>\d+)\)",
        r"  exitcode  : (?P<code>-?\d+) \(pid: (?P<pid>\d+)\)",
    ),
    *_all(
        Role.IDENTITY,
        r"NCCL INFO Bootstrap ?: Using (?:\[\d+\])?[^ :]+:(?P<address>[0-9a-f.:]+)",
        r"comm 0x\w+ rank (?P<member>\d+) nranks (?P<size>\d+) cudaDev \d+ .*Init (?:START|COMPLETE)",
        r"\(PID:(?P<pid>\d+), Device:(?P<device>\d+), RankID:(?P<rank>\d+)\)",
    ),
    *_all(
        Role.WRAPPER,
        r"ChildFailedError|ProcessRaisedException|ProcessExitedException|CalledProcessError: .*--n",
        r"NCCL error|nccl(?:System|Remote|Internal|UnhandledCuda|InvalidUsage)Error",
        r"Dist(?:Backend|Store|Network)Error",
        r"function error: Hccl|HCCL function error|terminate called after throwing",
        r"DataLoader worker \(pid\(s\) [0-9, ]+\) exited unexpectedly|_queue\.Empty",
        r"Caught \w+ in (?:DataLoader worker process|replica|pin memory thread)",
        r"MPI_ABORT was invoked|has lost communication with a remote daemon",
        r"Engine(?:Dead|Generate)Error|(?:Engine core|WorkerProc) initialization failed",
        r"Ray(?:Task|Actor)Error|ActorDiedError|Engine process failed to start",
    ),
]

_PYTHON = [
    Signature(Role.IGNORED, r"Exception ignored (?:in|on|while)|, in _run_finalizers$"),
    Signature(Role.OUTERMOST_FRAME, r" in (?:<module>|_run_module_as_main)"),
    Signature(Role.TRACEBACK, r"Traceback \(most recent call last\)"),
    Signature(
        Role.EXCEPTION,
        r"(?P<exception>[A-Za-z_][A-Za-z0-9_.]*(?:Error|Exception)|Exception|StopIteration)(?:: |$)",
        causes.EXCEPTION,
    ),
]

# NCCL tries a connection 34 times.
_HARMLESS = _all(Role.HARMLESS, r"NCCL INFO .*, retrying \(\d+/\d+\)")

SIGNATURES = (*_HARMLESS, *_DEVICES, *_LIBRARIES, *_PROGRAMS, *_SLURM, *_WAITS, *_LAUNCHERS, *_PYTHON)

# A job that prints such lines is still at work.
PROGRESS = (
    r"(?i)(?:\b(?:step|iter|iteration|epoch)[ :=\[]+\d|loss['\"]?[ :=]+\d|(?:it/s|s/it)[],]"
    r"|Avg (?:prompt|generation) throughput)[^\r\n]*"
)
# Signs, in a line of a failure, that the job had not yet got through a collective.
FIRST_COLLECTIVE = re.compile(r"SeqNum=1,|localGid fe80:")
ASCEND = re.compile(r"RankID:|NPU ")
# The level in glog's prefix. A rank's store warns whenever rank 0 is the first to exit.
WARNING = re.compile(r"\[W\d* [\dA-Z]")
# The epilog begins each line of its verdict with this, so that it is not read as the job's own.
OWN_LINE = b"railwatch: "
# A file with neither these, progress nor a signature is not known to be a job's output.
JOB_OUTPUT = r"NCCL (?:version|INFO)|RCCL version|torch/distributed/|\[Gloo\]|\[rank\d+\]|srun: |\d+%\|"

# By signal's name, as srun, the shell and torch.multiprocessing print it. SIGABRT and SIGTERM are echoes.
ENDINGS = {
    **dict.fromkeys(("Killed", "KILL", "9"), causes.KILLED),
    **dict.fromkeys(("Bus error", "BUS", "7"), causes.BUS_ERROR),
    **dict.fromkeys(("Segmentation fault", "SEGV", "11"), causes.CRASH),
    **dict.fromkeys(("Illegal instruction", "ILL", "4"), causes.CRASH),
    **dict.fromkeys(("Floating point exception", "FPE", "8"), causes.CRASH),
    "Out Of Memory": causes.HOST_MEMORY,
}
