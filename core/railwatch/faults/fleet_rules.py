"""The faults that only the monitor raises, since they need a view of the whole fleet."""

from msgspec.structs import replace

from railwatch.faults import check_rules
from railwatch.faults.model import Action, Clearing, Severity
from railwatch.faults.rules import Rule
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
    "Check that the node has power and network, then `systemctl status railwatch-agent` on it.",
    Clearing.RECOVERY,
    recovery="the node reports again",
    when="critical, with no drain, if it was running a job",
)
LOST_WITH_JOB = replace(
    NODE_LOST, severity=Severity.CRITICAL, summary="The node stopped reporting while it was running a job"
)
TWINNED = Rule(
    "node-twinned",
    Severity.WARNING,
    Action.NONE,
    "Two agents report under this name",
    "Look for a cloned image or a copied config, and give each node its own name and certificate.",
    Clearing.RECOVERY,
    recovery="only one does",
)
FINDING_CODES = (NODE_LOST.code, TWINNED.code)


_NODES_ARE_BACK = "its nodes report; any still lost 5 minutes after the rest are back get their own incidents"

SWITCH_PORTS = _shared(
    "switch-ports",
    "Many ports under one switch are down or unsteady",
    "Look at the switch, its power and the subnet manager. Drain no node for this.",
    "its ports are up; any still down 5 minutes after the rest recover become their nodes' own faults",
    "on three nodes or more, and half of the switch's or of one rail of its rack, each within five minutes "
    "of the last, or with no topology within 30 s; a warning once all are up",
)
SWITCH_BOUNCED = replace(SWITCH_PORTS, severity=Severity.WARNING)
BLOCK_SILENT = _shared(
    "block-silent",
    "A whole block has stopped reporting",
    "Look at the block's power and its management switch.",
    _NODES_ARE_BACK,
    "two nodes or more, and three quarters of a block or a leaf",
)
FLEET_SILENT = _shared(
    "fleet-silent",
    "Most of the fleet has stopped reporting",
    "Look at the network between the nodes and the broker, and run `railwatch doctor`.",
    _NODES_ARE_BACK,
    "three nodes or more, over half of all, and in more than one block",
)
BROKER_DOWN = _shared(
    "broker-down",
    "The monitor cannot reach the broker",
    "Look at the broker's service and its host. Agents keep their alerts until it is back.",
    "it can",
    "for 15 s",
)
DRAIN_LIMIT = _shared(
    "drain-limit",
    "More nodes should be drained than the limit allows",
    "Look for a common cause. Then drain the rest by hand, or raise slurm.most_drained_share.",
    "no more nodes are waiting to be drained",
)
SLURM_DOWN = replace(
    _shared(
        "slurm-down",
        "The monitor cannot use Slurm",
        "Run `sinfo` as the monitor does. Until it works, no node is drained.",
        "Slurm answers again",
        "three times in a row",
    ),
    severity=Severity.WARNING,
)

STILL_DRAINED = Rule(
    "still-drained",
    Severity.WARNING,
    Action.NONE,
    "The node's fault has cleared, but the node is still drained in Slurm",
    "See why with `railwatch slurm drains`. "
    "If the node is healthy, run `scontrol update NodeName=NODE State=RESUME`.",
    Clearing.RECOVERY,
    recovery="the node is resumed, or someone else replaces its Slurm reason",
)
TEST_PAGE = Rule(
    "test-page",
    Severity.CRITICAL,
    Action.NONE,
    "This is a test, and nothing is wrong",
    "Nothing.",
    Clearing.QUIET,
    MINUTE_S,
    when="`railwatch doctor --page` is run",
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
    "It runs hotter than its peers in the same job",
    "Look at its cooling, before it slows the job.",
    "by 15 °C",
)
SLOW = _outlier(
    "peer-slow",
    "Its clock is slower than its peers' in the same job",
    "Look at its power limit and cooling. Once the node is idle, run `railwatch check run` on it.",
    "by 10%",
)
ALL = (
    NODE_LOST,
    TWINNED,
    HOT,
    SLOW,
    SWITCH_PORTS,
    BLOCK_SILENT,
    FLEET_SILENT,
    BROKER_DOWN,
    DRAIN_LIMIT,
    SLURM_DOWN,
    STILL_DRAINED,
    TEST_PAGE,
    check_rules.SLOW_SWITCH,
    check_rules.SLOW_LINK,
)
CODES = frozenset(rule.code for rule in ALL)
