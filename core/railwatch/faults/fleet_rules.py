"""The faults that only the monitor raises, since they need a view of the whole fleet."""

from msgspec.structs import replace

from railwatch.faults import check_rules, job_rules, link_rules
from railwatch.faults.model import Action, Clearing, Fault, Peers, Severity
from railwatch.faults.rules import TEST_WHEN_IDLE, Rule
from railwatch.util.units import DAY_S, MINUTE_S


def _shared(code: str, summary: str, next_step: str, recovery: str, when: str = "") -> Rule:
    return Rule(
        code,
        Severity.CRITICAL,
        Action.NONE,
        summary,
        next_step,
        Clearing.RECOVERY,
        recovery=recovery,
        may_ease=True,
        when=when,
    )


NODE_LOST = Rule(
    "node-lost",
    Severity.WARNING,
    Action.NONE,
    "The node has stopped reporting",
    "Check the node's power and network. Then run `systemctl status railwatch-agent` on the node, "
    "or on Kubernetes check its agent's pod.",
    Clearing.RECOVERY,
    recovery="the node reports again",
    when="It is critical if the node was running a job, but it never causes a drain.",
)
LOST_WITH_JOB = replace(
    NODE_LOST, severity=Severity.CRITICAL, summary="The node stopped reporting while it was running a job"
)
DUPLICATE_NAME = Rule(
    "node-twinned",
    Severity.WARNING,
    Action.NONE,
    "Two agents are reporting under this node's name",
    "Look for a cloned image or a copied config, and give each node its own name and certificate.",
    Clearing.RECOVERY,
    recovery="only one agent reports under the name",
)
MISCABLED = Rule(
    "miscabled",
    Severity.WARNING,
    Action.NONE,
    "The port's cable is plugged into the wrong leaf switch",
    "Move the cable to the switch that the evidence names. "
    "If the cable is right, correct the scheduler's topology.",
    Clearing.RECOVERY,
    recovery="the fabric's cabling agrees with the topology",
    when="The leaf serves another rack's nodes, or another rail. It never causes a drain.",
)
FINDING_CODES = (NODE_LOST.code, DUPLICATE_NAME.code)


_NODES_ARE_BACK = "the nodes report again; a node still lost 5 minutes after the rest gets its own incident"

SWITCH_PORTS = _shared(
    "switch-ports",
    "Many ports under one switch are down or flapping",
    "Check the switch, its power and the subnet manager. Do not drain any node for this fault.",
    "the ports are up; a port still down 5 minutes after the rest becomes its node's own fault",
    "At least half of the ports of a switch, or of one rail of a rack, have failed, on three or more nodes. "
    "Each failed within 5 minutes of the one before, or within 30 s if there is no topology. "
    "The fault becomes a warning once all the ports are up.",
)
SWITCH_BOUNCED = replace(SWITCH_PORTS, severity=Severity.WARNING)
BLOCK_SILENT = _shared(
    "block-silent",
    "Most nodes of this block or leaf have stopped reporting",
    "Check the power and the management switch of these nodes.",
    _NODES_ARE_BACK,
    "At least three quarters of them are lost, and at least two.",
)
FLEET_SILENT = _shared(
    "fleet-silent",
    "Most of the fleet has stopped reporting",
    "Check the network between the nodes and the broker, and run `railwatch doctor`.",
    _NODES_ARE_BACK,
    "Over half of the nodes are lost: at least three, in more than one block.",
)
_NODES_RECOVER = "the nodes recover; one that has not, 15 minutes after the rest, gets its own incident"
FILE_SERVER = _shared(
    "file-server",
    "Several nodes' mounts of this file server are hung or missing",
    "Check the file server, its storage targets and the network to it. Do not drain any node for this fault.",
    _NODES_RECOVER,
    "Two or more nodes have `mount-hung` or `mount-missing` for the same server.",
)
SHARED_CAUSE = _shared(
    "shared-cause",
    "Many nodes have the same fault",
    "Look for what these nodes share: a service, a script, a recent change, power or cooling. "
    "Do not drain any node for this fault.",
    _NODES_RECOVER,
    "Over half of the nodes that could have the fault have it, or half of a rack and at least three. "
    "Or eight nodes got it, each within 5 minutes of the one before. It is as severe as their faults.",
)
CAUSE_CODES = (FILE_SERVER.code, SHARED_CAUSE.code)
LONE_MOUNT = Rule(
    "mount-lone",
    Severity.CRITICAL,
    Action.NONE,
    "Only this node cannot use the file server",
    "Drain the node. Check its network path to the file server, then mount the file system again or reboot.",
    Clearing.RECOVERY,
    recovery="the node's mounts of that server work again",
    when="The node has had `mount-hung` or `mount-missing` for 2 minutes, and since then every other client "
    "has used the server. At least two of them have the same mount point.",
)


def cause_rule(peers: Peers) -> Rule:
    return FILE_SERVER if peers is Peers.CLIENTS else SHARED_CAUSE


def as_symptom(fault: Fault) -> Fault:
    """A node's fault, once it is known that many nodes share its cause. Any other fault is unchanged."""
    if not fault.sharing:
        return fault
    rule = cause_rule(fault.sharing.peers)
    step = f"Other nodes share this fault's cause ({fault.sharing.name}). {rule.next_step}"
    return replace(fault, never_drains=True, next_step=step)


BROKER_DOWN = _shared(
    "broker-down",
    "The monitor cannot reach the MQTT broker",
    "Check the broker's service and its host. Agents keep their alerts until the broker is back.",
    "the monitor reaches the broker again",
    "It is raised after 15 s.",
)
DRAIN_LIMIT = _shared(
    "drain-limit",
    "More nodes should be drained than the drain limit allows",
    "Look for a common cause. Then drain the other nodes by hand, "
    "or raise most_drained_share in the monitor's config.",
    "no more nodes are waiting to be drained",
)
SLURM_DOWN = replace(
    _shared(
        "slurm-down",
        "The monitor cannot use Slurm",
        "Run `sinfo` as root on the monitor's host. The monitor cannot drain nodes until Slurm answers.",
        "Slurm answers again",
        "Three polls in a row have failed.",
    ),
    severity=Severity.WARNING,
)
KUBERNETES_DOWN = replace(
    SLURM_DOWN,
    code="kubernetes-down",
    summary="The monitor cannot use Kubernetes",
    next_step="Run `kubectl get --raw /readyz`. If that succeeds, check the monitor's RBAC rules. "
    "No taint or condition changes until the API server answers.",
    recovery="the API server answers again",
)

STILL_DRAINED = Rule(
    "still-drained",
    Severity.WARNING,
    Action.NONE,
    "The node's fault has cleared, but the node is still drained",
    "See why with `railwatch slurm drains` or `railwatch kubernetes drains`. "
    "If the node is healthy, return it to service.",
    Clearing.RECOVERY,
    recovery="the node is resumed, or someone else takes over its drain",
)
TEST_PAGE = Rule(
    "test-page",
    Severity.CRITICAL,
    Action.NONE,
    "This is a test page from Railwatch, and nothing is wrong",
    "No action is needed.",
    Clearing.QUIET,
    MINUTE_S,
    when="Someone ran `railwatch doctor --page`.",
)


def _outlier(code: str, summary: str, next_step: str, when: str) -> Rule:
    return Rule(
        code,
        Severity.WARNING,
        Action.NONE,
        summary,
        next_step,
        Clearing.QUIET,
        quiet_s=DAY_S,
        window_s=10 * MINUTE_S,
        when=when,
    )


HOT = _outlier(
    "peer-hot",
    "The accelerator is at least 15 °C hotter than its peers in the same job",
    "Check the accelerator's cooling, before throttling slows the job.",
    "It is compared with the peers' median.",
)
SLOW = _outlier(
    "peer-slow",
    "The accelerator's clock is 10% or more below that of its peers in the same job",
    f"Check the accelerator's power limit and cooling. Then {TEST_WHEN_IDLE}.",
    "It is compared with the peers' median.",
)
PING_LOSS = Rule(
    "ping-loss",
    Severity.WARNING,
    Action.NONE,
    "The port is losing background pings",
    f"No drain is needed yet. Check the cable, both transceivers and the switch port. Then {TEST_WHEN_IDLE}.",
    Clearing.RECOVERY,
    recovery="no loss has been traced to it for 2 minutes",
    when="For 90 s, the paths to and from the port have each lost at least 2 of a minute's pings.",
)
PING_LOSS_SHARED = replace(
    PING_LOSS,
    code="ping-loss-shared",
    summary="Several ports are losing background pings",
    next_step="See the paths with `railwatch traffic paths`. Check the switches that they share for errors "
    "and congestion. Do not drain any node for this fault.",
    when="At least half of a switch's ports lose pings, on three or more nodes. "
    "Or several paths lose pings, and no single port explains them.",
)
ALL = (
    NODE_LOST,
    DUPLICATE_NAME,
    MISCABLED,
    HOT,
    SLOW,
    PING_LOSS,
    PING_LOSS_SHARED,
    SWITCH_PORTS,
    BLOCK_SILENT,
    FLEET_SILENT,
    FILE_SERVER,
    LONE_MOUNT,
    SHARED_CAUSE,
    BROKER_DOWN,
    DRAIN_LIMIT,
    SLURM_DOWN,
    KUBERNETES_DOWN,
    STILL_DRAINED,
    TEST_PAGE,
    check_rules.SLOW_SWITCH,
    check_rules.SLOW_LINK,
    *link_rules.ALL,
    *job_rules.ALL,
)
CODES = frozenset(rule.code for rule in ALL)
