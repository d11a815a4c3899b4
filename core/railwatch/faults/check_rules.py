"""The faults that a health check's verdicts become."""

from railwatch.faults.model import Action, Clearing, Severity
from railwatch.faults.rules import Rule

_EVIDENCE = "`railwatch evidence` saves what the vendor asks for."


def _rule(code: str, drains: bool, summary: str, next_step: str) -> Rule:
    grade = (Severity.CRITICAL, Action.REPAIR) if drains else (Severity.WARNING, Action.NONE)
    return Rule(
        f"check-{code}", *grade, summary, next_step, Clearing.RECOVERY, recovery="the same check passes"
    )


SLOW_GPU = _rule(
    "slow-gpu",
    True,
    "A check found it slow",
    f"Drain the node, and look at the device's cooling and power. {_EVIDENCE}",
)
SLOW_NIC = _rule(
    "slow-nic",
    True,
    "A check found it slow",
    "Drain the node, and reseat or swap the cable. Then prove it with `railwatch check link`.",
)
SLOW_NODE = _rule(
    "slow-node",
    True,
    "A check found all of its GPUs or all of its rails slow",
    "Drain the node, and compare its BIOS and PCIe settings, its power and its cooling with its peers'.",
)
WRONG_VALUES = _rule(
    "wrong-values",
    True,
    "It computed or stored wrong values",
    f"Drain the node, and have the device replaced. {_EVIDENCE}",
)
ERRORS = _rule(
    "errors",
    True,
    "Its error counters rose under load",
    "Drain the node. Swap a port's cable, and run `railwatch check link`; have a GPU inspected.",
)
DIAGNOSTIC = _rule(
    "diagnostic",
    True,
    "It failed DCGM's diagnostic",
    f"Drain the node, and follow DCGM's advice. {_EVIDENCE}",
)
# Software can cause each of these, so none drains.
COLLECTIVE = _rule(
    "collective",
    False,
    "Its collectives are slow or fail, and no one device is to blame",
    "Look at its NVLinks or its network, and compare its drivers, libraries and settings with its peers'.",
)
SOCKETS = _rule(
    "sockets",
    False,
    "NCCL fell back from RDMA to sockets",
    "Compare its NCCL_IB settings, network plugin and rdma-core with its peers'.",
)
SETUP = _rule(
    "setup", False, "A check has a complaint about it", "Read the evidence, and mend what it names."
)
FLAKY = _rule(
    "flaky",
    False,
    "A check found it slow now and then",
    "Run `railwatch check run burn-in` on it and its neighbours.",
)
RULES = (SLOW_GPU, SLOW_NIC, SLOW_NODE, WRONG_VALUES, ERRORS, DIAGNOSTIC, COLLECTIVE, SOCKETS, SETUP, FLAKY)

# The monitor's. Draining the nodes beneath would fix neither.
SLOW_SWITCH = _rule(
    "slow-switch",
    False,
    "A check found traffic through it slow",
    "Look at the switch's log, temperature and port counters.",
)
SLOW_LINK = _rule(
    "slow-link",
    False,
    "A check found traffic between these switches slow",
    "Look at the rate and the counters of each cable between them.",
)
