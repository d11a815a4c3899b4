"""What can end a job, with its class and what to do about it. `signatures` has the lines that show each."""

from enum import IntEnum
from typing import NamedTuple

from railwatch.wire.verdicts import Confidence, JobVerdict
from railwatch.wire.verdicts import FailureClass as Class

NO_ACTION = "Nothing here points to the hardware, so do not drain a node for this job."
RESUBMIT = "Submit the job again from its last checkpoint, and tell the operators."
_CHECK_FAULTS = "Run `railwatch history NODE`. Drain the node only if it has a fault at that time."
_CHECK_FABRIC = (
    "Run `railwatch history` for link faults at that time, and `railwatch check run` on the job's nodes."
)
_FIND_THE_RANK = (
    "Run the job again with NCCL_DEBUG=WARN and TORCH_FR_BUFFER_SIZE=2000, "
    "and give `railwatch job why` the flight-recorder dumps too."
)


class Strength(IntEnum):
    """Of several causes in one failure, the strongest is taken, and of those the first."""

    # Healthy jobs print it too, so it is taken only if nothing else explains the failure.
    HINT = -1
    # Another rank's failure can cause it too.
    WEAK = 0
    # It says that a process failed, and not what the deeper cause was.
    GENERAL = 1
    SPECIFIC = 2
    # No program's error can cause it, and it causes every other kind.
    PHYSICAL = 3


class Cause(NamedTuple):
    failure_class: Class
    summary: str
    next_step: str
    operator_step: str = NO_ACTION
    confidence: Confidence = Confidence.HIGH
    strength: Strength = Strength.SPECIFIC
    suspects_node: bool = False
    # False if it happens to a whole node, whose ranks only report it.
    has_ranks: bool = True

    def verdict(self, evidence: list[str], summary: str = "") -> JobVerdict:
        return JobVerdict(
            failure_class=self.failure_class,
            summary=summary or self.summary,
            confidence=self.confidence,
            evidence=evidence,
            next_step=self.next_step,
            operator_step=self.operator_step,
            suspects_node=self.suspects_node,
        )


def _hardware(summary: str, operator_step: str) -> Cause:
    return Cause(
        Class.HARDWARE, summary, RESUBMIT, operator_step, strength=Strength.PHYSICAL, suspects_node=True
    )


def _maybe_device(failure_class: Class, summary: str, next_step: str, strength: Strength) -> Cause:
    return Cause(failure_class, summary, next_step, _CHECK_FAULTS, Confidence.MEDIUM, strength, True)


def _setup(summary: str, next_step: str, operator_step: str = NO_ACTION) -> Cause:
    return Cause(Class.CONFIGURATION, summary, next_step, operator_step)


def _scheduler(summary: str, next_step: str) -> Cause:
    return Cause(Class.SCHEDULER, summary, next_step, has_ranks=False)


ECC = _hardware(
    "Uncorrectable ECC error in an accelerator's memory",
    "Run `railwatch history NODE` to find the device, then drain the node and reset the device.",
)
NVLINK = _hardware(
    "Uncorrectable NVLink error", "Run `railwatch history NODE` for Xid 74 or an SXid, and drain the node."
)
GPU_LOST = _hardware(
    "A GPU is no longer accessible", "Run `railwatch history NODE` for Xid 79, and drain the node."
)
NODE_FAILED = _hardware(
    "The scheduler lost a node of the job",
    "Check the node's power, network and kernel log, and its reason in `sinfo -R`.",
)._replace(has_ranks=False)
PORT_DOWN = Cause(
    Class.NETWORK,
    "An RDMA port went down",
    RESUBMIT,
    "Run `railwatch history NODE` for the port, and check its cable and its switch.",
    strength=Strength.PHYSICAL,
    suspects_node=True,
    has_ranks=False,
)
ADAPTER_FAILED = PORT_DOWN._replace(summary="An RDMA adapter failed")
NO_ANSWER = Cause(
    Class.NETWORK,
    "RDMA packets got no answer: a link failed, or the peer had already stopped",
    RESUBMIT,
    _CHECK_FABRIC,
    Confidence.LOW,
)
NEVER_CONNECTED = Cause(
    Class.CONFIGURATION,
    "RDMA packets got no answer in the job's first collective",
    "Check NCCL_IB_HCA and, on RoCE, NCCL_IB_GID_INDEX against the site's settings.",
    "Run `railwatch check run` on the job's nodes. If it passes, the job's settings are wrong.",
    Confidence.MEDIUM,
)

_DEVICE_OR_CODE = (
    "Run the job again on other nodes. If it fails in the same way, the cause is in the program."
)
DEVICE_ERROR = _maybe_device(
    Class.UNKNOWN,
    "A GPU operation failed, which a hardware fault and a bad kernel can both cause",
    _DEVICE_OR_CODE,
    Strength.GENERAL,
)
PEER_MEMORY = _maybe_device(
    Class.UNKNOWN,
    "A GPU could not reach another GPU's memory: NVLink failed, or the other rank had died",
    _DEVICE_OR_CODE,
    Strength.WEAK,
)._replace(confidence=Confidence.LOW, has_ranks=False)
ILLEGAL_ACCESS = _maybe_device(
    Class.APPLICATION,
    "A kernel made an illegal memory access",
    "Run the job with CUDA_LAUNCH_BLOCKING=1 or compute-sanitizer to find the kernel.",
    Strength.GENERAL,
)
NOT_A_NUMBER = _maybe_device(
    Class.APPLICATION,
    "A loss or a gradient is NaN or infinite",
    "Check that step's data and the learning rate. If it passes on other nodes, tell the operators.",
    Strength.SPECIFIC,
)
CRASH = _maybe_device(
    Class.APPLICATION,
    "A process crashed in native code",
    "Run the job with PYTHONFAULTHANDLER=1 to see where, and check that its libraries' versions match.",
    Strength.GENERAL,
)
DEVICE_UNUSABLE = _maybe_device(
    Class.UNKNOWN,
    "A GPU could not be used: it has failed, or another process holds it",
    _DEVICE_OR_CODE,
    Strength.SPECIFIC,
)
IO_ERROR = _maybe_device(
    Class.UNKNOWN,
    "A file could not be read or written because of an error of its storage",
    RESUBMIT,
    Strength.SPECIFIC,
)
UNKILLABLE = _maybe_device(
    Class.UNKNOWN,
    "Processes could not be killed, as when they are stuck in a driver or on a mount",
    RESUBMIT,
    Strength.HINT,
)._replace(has_ranks=False)
DEVICE_ASSERT = Cause(
    Class.APPLICATION,
    "An assertion in a GPU kernel failed, usually for an index that is out of range",
    "Check labels and token ids against the model's sizes. CUDA_LAUNCH_BLOCKING=1 shows the line.",
)
DIVERGED = Cause(
    Class.APPLICATION,
    "The ranks called different collectives",
    "Look for code that runs on only some ranks, or for tensors whose size differs by rank.",
    # The rank that notices need not be the one that differs.
    has_ranks=False,
)
EXCEPTION = Cause(
    Class.APPLICATION,
    "The program raised an exception",
    "Fix the error in the traceback.",
    strength=Strength.GENERAL,
)

LOGGED_EXCEPTION = EXCEPTION._replace(confidence=Confidence.MEDIUM, strength=Strength.HINT)
NOT_STARTED = Cause(
    Class.APPLICATION,
    "The program did not start: its path or its arguments are wrong",
    "Fix the command in the job's script.",
    strength=Strength.GENERAL,
    has_ranks=False,
)
NO_COMMAND = NOT_STARTED._replace(
    summary="A command in the job's script was not found",
    confidence=Confidence.MEDIUM,
    strength=Strength.HINT,
)
EXITED = Cause(
    Class.UNKNOWN,
    "One rank exited with no traceback, and the others then lost their connections to it",
    "Read what that rank printed last.",
    confidence=Confidence.MEDIUM,
)

DEVICE_MEMORY = Cause(
    Class.MEMORY,
    "An accelerator ran out of memory",
    "Lower the batch size or the sequence length, or shard the model over more devices.",
)
_ASK_FOR_MEMORY = (
    "Ask for more memory, with --mem or in the pod's memory limit, or use fewer data loader workers."
)
HOST_MEMORY = Cause(Class.MEMORY, "The job ran out of host memory", _ASK_FOR_MEMORY)
# One task of the node prints it, whichever was killed.
OOM_KILL = HOST_MEMORY._replace(has_ranks=False)
KILLED = Cause(
    Class.MEMORY,
    "A process was killed with SIGKILL, which is usually the out-of-memory killer",
    _ASK_FOR_MEMORY,
    "Look for `Out of memory` in the node's kernel log. Do not drain the node for it.",
    Confidence.MEDIUM,
    Strength.GENERAL,
)

SHARED_MEMORY = _setup(
    "There is too little shared memory",
    "Give the container a larger /dev/shm, with --shm-size or --ipc=host, "
    "or in a pod with an emptyDir of `medium: Memory`.",
    "Check the size of /dev/shm, and whether ended jobs have left files there.",
)
BUS_ERROR = SHARED_MEMORY._replace(
    summary="A process got SIGBUS, which usually means that /dev/shm is full",
    confidence=Confidence.MEDIUM,
    strength=Strength.GENERAL,
)
DISK_FULL = _setup(
    "A file could not be written: the disk or the quota is full",
    "Free some space, or write elsewhere.",
    "Check the file system's free space and the user's quota.",
)
MEMLOCK = _setup(
    "RDMA memory could not be registered, usually because the memlock limit is too low",
    "Check that `ulimit -l` prints unlimited inside the job.",
    "Set LimitMEMLOCK=infinity for slurmd or the container runtime.",
)
SAME_GPU = _setup(
    "Several ranks use the same GPU",
    "Set each rank's device from LOCAL_RANK, and start one rank for each GPU.",
)._replace(has_ranks=False)
NO_SUCH_DEVICE = _setup(
    "A rank asked for a GPU that the job does not have",
    "Start no more ranks on a node than it has GPUs, and check CUDA_VISIBLE_DEVICES.",
    "Check with `railwatch status NODE` that the node has all its GPUs.",
)._replace(suspects_node=True)
DRIVER = _setup(
    "The driver does not match the job's libraries, or is not ready",
    "Use a build that supports this GPU and driver. If the job has run here before, tell the operators.",
    "Check the driver's version and Fabric Manager with `railwatch status NODE`.",
)._replace(suspects_node=True)
FABRIC_MANAGER = _setup(
    "NVLink SHARP could not be set up, which usually means that Fabric Manager needs a restart",
    "Set NCCL_NVLS_ENABLE=0 for now, and tell the operators.",
    "Reset the node's GPUs and restart Fabric Manager.",
)._replace(suspects_node=True)
PORT_IN_USE = _setup(
    "A network port that the job needs is in use",
    "Choose another port: --master-port for torchrun, or HCCL_NPU_SOCKET_PORT_RANGE on Ascend.",
    "Look for processes that an ended job has left on the node.",
)
NO_RENDEZVOUS = _setup(
    "Not all ranks joined the job at its start",
    "Check the master's address and port, the number of nodes, and the output of those that did not join.",
)._replace(confidence=Confidence.MEDIUM, strength=Strength.WEAK, has_ranks=False)
WRONG_INTERFACE = _setup(
    "The ranks could not connect over the network interface that they chose",
    "Set NCCL_SOCKET_IFNAME, GLOO_SOCKET_IFNAME and NCCL_IB_HCA to interfaces that all nodes can reach.",
    "Check for a firewall between the nodes.",
)._replace(confidence=Confidence.MEDIUM, strength=Strength.WEAK, has_ranks=False)
MIXED_VERSIONS = _setup(
    "The ranks use different NCCL versions", "Use the same environment or image on every node."
)._replace(has_ranks=False)
RANK_TABLE = _setup(
    "HCCL's rank table or environment is not valid", "Check RANK_TABLE_FILE and the HCCL_ variables."
)

NOT_LAUNCHED = _setup(
    "Slurm could not start a step of the job",
    "Check that srun asks for no more than the job has. If it does not, tell the operators.",
    "Read slurmd's log on the node.",
)._replace(has_ranks=False, strength=Strength.GENERAL)

TIME_LIMIT = _scheduler(
    "The job reached its time limit", "Ask for more time with --time, or resume from the last checkpoint."
)
PREEMPTED = _scheduler("The job was preempted", "Resume from the last checkpoint.")
POD_EVICTED = _scheduler(
    "A pod of the job was evicted", "`kubectl describe pod` says why. Resume from the last checkpoint."
)
REQUEUED = _scheduler("The job was requeued", "It starts again by itself.")
CANCELLED = _scheduler(
    "The job was cancelled, and no error came before that", "`sacct -j JOBID` shows who cancelled it."
)._replace(confidence=Confidence.MEDIUM)

STUCK_RANK = Cause(
    Class.APPLICATION,
    "A rank never entered the collective in which the others wait",
    "Find what that rank was doing, such as loading data or saving a checkpoint. "
    "If it was only slow, raise the process group's timeout.",
    "Run `railwatch history NODE`: a hung mount can stop a rank too. Do not drain the node without a fault.",
    Confidence.MEDIUM,
    suspects_node=True,
)
SILENT_RANK = Cause(
    Class.UNKNOWN,
    "One rank left no record, while the others waited for it",
    "Find what that rank was doing: it had died, was stopped, or was stuck outside the collective.",
    _CHECK_FAULTS,
    Confidence.MEDIUM,
    suspects_node=True,
)
DEVICE_STOPPED = _maybe_device(
    Class.UNKNOWN,
    "A GPU stopped, which a hardware fault and an error in a kernel can both cause",
    "Look for a CUDA error in that rank's log.",
    Strength.GENERAL,
)
DEADLOCK = DIVERGED._replace(
    summary="The ranks wait for each other in different process groups",
    next_step="Make every rank call its collectives, sends and receives in the same order.",
    confidence=Confidence.MEDIUM,
)
ALL_ENTERED = Cause(
    Class.UNKNOWN,
    "Every rank entered the collective, and none left it",
    "Run the job again with NCCL_DEBUG=INFO. If it hangs again, tell the operators.",
    f"{_CHECK_FABRIC} If no collective has ever worked there, check PCIe ACS and the IOMMU.",
    Confidence.LOW,
)
HANG = Cause(
    Class.UNKNOWN,
    "Ranks timed out waiting, and the evidence does not show for which rank",
    _FIND_THE_RANK,
    _CHECK_FABRIC,
    Confidence.LOW,
)
TOO_FEW_DUMPS = HANG._replace(
    summary="The dumps do not show for which rank the others wait",
    next_step="Give `railwatch job why` the dumps of all ranks, and the job's output.",
)
MAYBE_HANDLED = Cause(
    Class.UNKNOWN,
    "The log ends with an error, but no line shows that the job failed of it",
    "See how the job ended: `railwatch job why JOBID`.",
    confidence=Confidence.LOW,
)
UNEXPLAINED = Cause(
    Class.UNKNOWN,
    "The job failed, and no line shows why",
    "Give `railwatch job why` all of the job's output. With NCCL, run the job again with NCCL_DEBUG=WARN.",
    "Run `railwatch job why JOBID` to see the faults of the job's nodes.",
    Confidence.LOW,
)
NO_FAILURE = Cause(
    Class.NONE,
    "The files show no failure",
    "A hang prints nothing until it times out. For a running job, use `railwatch job why JOBID`.",
    "No action is needed.",
    Confidence.MEDIUM,
)
