"""The faults that a health check's verdicts become.

The summaries here are for docs/codes.md. A fault gets its verdict's summary, with the measured values.
"""

import re
import shlex
from collections.abc import Iterable
from typing import TYPE_CHECKING

from msgspec.structs import replace

from railwatch.faults.model import Action, Clearing, Severity
from railwatch.faults.rules import Finding, Rule
from railwatch.util.text import clean

if TYPE_CHECKING:
    from railwatch.v1 import check_pb2

_EVIDENCE = "Run `railwatch evidence NODE` to save what the vendor needs for an RMA."
_REPLACE_CABLE = (
    "Drain the node, and reseat or replace the cable. Then test it with `railwatch check link NODE/NIC`."
)


def _rule(
    code: str, drains: bool, summary: str, next_step: str, recovery: str = "the same check passes"
) -> Rule:
    grade = (Severity.CRITICAL, Action.REPAIR) if drains else (Severity.WARNING, Action.NONE)
    return Rule(f"check-{code}", *grade, summary, next_step, Clearing.RECOVERY, recovery=recovery)


SLOW_GPU = _rule(
    "slow-gpu",
    True,
    "An accelerator was slow in a health check",
    f"Drain the node, and check the accelerator's cooling and power. {_EVIDENCE}",
)
SLOW_NIC = _rule("slow-nic", True, "An RDMA port had low bandwidth in a health check", _REPLACE_CABLE)
SLOW_NODE = _rule(
    "slow-node",
    True,
    "Most accelerators or most RDMA adapters of the node were slow in a health check",
    "Drain the node, and compare its BIOS settings, PCIe settings, power and cooling with a healthy node.",
)
WRONG_VALUES = _rule(
    "wrong-values",
    True,
    "An accelerator computed or stored wrong values (silent data corruption)",
    f"Drain the node, and replace the accelerator. {_EVIDENCE}",
)
ERRORS = _rule(
    "errors",
    True,
    "Error counters of an accelerator or a port rose under load",
    "Drain the node, and repair the device whose error counters rose.",
    recovery="the device passes a burn-in, or the port passes `railwatch check link`",
)
DIAGNOSTIC = _rule(
    "diagnostic",
    True,
    "The DCGM diagnostic failed",
    f"Drain the node, and follow the advice in the DCGM message. {_EVIDENCE}",
)
MARGINAL = _rule(
    "marginal",
    False,
    "A device or a node was slower than its peers in every test, by too little to drain it",
    "Check its cooling, power and settings when the node is next idle, and run the check again.",
)
UNCONFIRMED = _rule(
    "unconfirmed",
    False,
    "A device or a node was slow, but no test ruled out the fabric or another cause",
    "Run the test that the summary names.",
)
# Software can cause each of these, so none drains.
COLLECTIVE = _rule(
    "collective",
    False,
    "Collectives on the node were slow or failed, and no single device is the cause",
    "Check the node's NVLinks and network. Compare its drivers, libraries and settings with a healthy node.",
)
SOCKETS = _rule(
    "sockets",
    False,
    "NCCL fell back from RDMA to sockets",
    "Compare the node's NCCL_IB settings, network plugin and rdma-core with a healthy node.",
)
SETUP = _rule(
    "setup",
    False,
    "A test in a health check ended with an error or a warning",
    "Fix the problem that the test reported, and run the check again.",
)
FLAKY = _rule(
    "flaky",
    False,
    "A device or a node was slow in some tests and normal in others",
    "Run `railwatch check run burn-in` on this node and the other nodes of its rack.",
)
_OF_SPEED = (SLOW_GPU, SLOW_NIC, SLOW_NODE, MARGINAL, UNCONFIRMED, COLLECTIVE, FLAKY)
RULES = (*_OF_SPEED, WRONG_VALUES, ERRORS, DIAGNOSTIC, SOCKETS, SETUP)
SLOW_CODES = frozenset(rule.code for rule in _OF_SPEED)
# A verdict that drains a slow part settles what these say of the same part.
_SETTLED_CODES = frozenset(rule.code for rule in (MARGINAL, UNCONFIRMED, FLAKY))

# The monitor raises these. Draining the nodes beneath would fix neither.
SLOW_SWITCH = _rule(
    "slow-switch",
    False,
    "Traffic through a switch was slow in a health check",
    "Check the switch's log and temperature, and the rate and error counters of its links.",
)
SLOW_LINK = _rule(
    "slow-link",
    False,
    "Traffic between two switches was slow in a health check",
    "Check the link rate and the error counters of each cable between the two switches.",
)

# By code and kind of verdict, where one code covers parts that are repaired differently.
_NEXT_STEPS = {
    (ERRORS.code, "nic"): _REPLACE_CABLE,
    (ERRORS.code, "gpu"): f"Drain the node, and have the accelerator inspected. {_EVIDENCE}",
    (MARGINAL.code, "nic"): (
        "When the node is next idle, check the port's cable and the adapter's PCIe link. "
        "Then run the check again."
    ),
}

# A loopback uses no cable.
_CHECK_ADAPTER = (
    "Drain the node, and check the adapter's PCIe link, cooling and firmware, or replace the adapter."
)


# By the test that raised a fault, what clears it.
_QUICK = "it passes `railwatch check run --nodes NODE`"
_RECOVERIES = {
    **dict.fromkeys(("matmul", "memory", "loopback", "rail"), _QUICK),
    **{f"dcgm-{level}": f"it passes a DCGM check of level {level} or above" for level in range(1, 5)},
    "load": "it passes `railwatch check run burn-in --nodes NODE`",
}
# A burn-in loads a port only if its node has a partner, and `check link` finds one.
_PORT_UNDER_LOAD = "it passes `railwatch check link NODE/NIC`, or a burn-in"


def for_verdict(rule: Rule, kind: str, part: str, test: str) -> Rule:
    """The rule, with the next step and the recovery for this part and the test that found it."""
    next_step = _NEXT_STEPS.get((rule.code, kind), rule.next_step)
    if rule.code == SLOW_NIC.code and test == "loopback":
        next_step = _CHECK_ADAPTER
    recovery = rule.recovery
    if kind == "nic" and test == "load":
        recovery = _PORT_UNDER_LOAD
    elif rule.code == SLOW_NODE.code:
        recovery = "it passes `railwatch check run` with two healthy nodes, or with a baseline"
    elif rule.severity is Severity.CRITICAL:
        recovery = _RECOVERIES.get(test, recovery)
    return replace(rule, next_step=_with_names(next_step, part), recovery=_with_names(recovery, part))


def _with_names(text: str, part: str) -> str:
    """So that its commands run as they are written."""
    node, _, device = part.partition("/")
    names = {"NODE/NIC": part if device else "", "NODE": node}
    return re.sub("NODE/NIC|NODE", lambda found: shlex.quote(names[found[0]] or found[0]), text)


def settled_by(findings: Iterable[Finding]) -> frozenset[str]:
    """The codes of the earlier warnings on a part that these findings replace."""
    rules = (each.rule for each in findings)
    is_settled = any(rule.code in SLOW_CODES and rule.severity is Severity.CRITICAL for rule in rules)
    return _SETTLED_CODES if is_settled else frozenset()


def finding_of(rule: Rule, verdict: "check_pb2.Verdict", run_id: str) -> Finding:
    rule = for_verdict(rule, verdict.kind, clean(verdict.id), verdict.gauge)
    rule = rule.with_summary(verdict.summary or rule.summary)
    # The run goes first, since a long line is cut at its end.
    return Finding(rule, f"check run {run_id}: {'; '.join(verdict.evidence) or verdict.summary}")
