"""The faults that the monitor finds by sweeping the fabric."""

from msgspec.structs import replace

from railwatch.faults.model import Action, Clearing, Severity
from railwatch.faults.rules import Rule
from railwatch.util.units import MINUTE_S

# Our choice: a leaf that has lost more than this share of its uplinks slows every job that spans it.
CRITICAL_ABOVE = 0.25

_BY_IMPACT = f"It is critical if a leaf has lost over {CRITICAL_ABOVE:.0%} of its uplink capacity."
ACCEPT_LINK = "`railwatch fabric accept SWITCH:PORT`"
_OR_ACCEPT = f"if the change is intended, run {ACCEPT_LINK}"
_OR_ACCEPT_SWITCH = "if the change is intended, run `railwatch fabric accept SWITCH`"
_CHECK_CABLE = (
    "Reseat, clean or replace the cable and both transceivers. Do not drain any node for this fault."
)
_CHECK_SWITCH = "Check the switch, its power and its log. Do not drain any node for this fault."
_STOPPED = "have stopped for twice as long as they took to reach the threshold"


def _rule(code: str, summary: str, next_step: str, recovery: str, when: str) -> Rule:
    return Rule(
        code,
        Severity.WARNING,
        Action.NONE,
        summary,
        next_step,
        Clearing.RECOVERY,
        recovery=recovery,
        may_ease=True,
        when=when,
    )


DOWN = _rule(
    "link-down",
    "The link is down",
    f"Check that both ports are enabled. {_CHECK_CABLE}",
    f"the link is up again; {_OR_ACCEPT}",
    f"This applies to a link between two switches. {_BY_IMPACT}",
)
DEGRADED = _rule(
    "link-degraded",
    "The link runs below its expected width or speed",
    f"Check the width and speed that both ports allow. {_CHECK_CABLE}",
    f"the link is at its expected rate again; {_OR_ACCEPT}",
    f"It is slower than it was, or than three quarters of its peers at both ends. {_BY_IMPACT}",
)
FLAPPING = _rule(
    "link-flapping",
    "The link is flapping",
    _CHECK_CABLE,
    f"the flaps {_STOPPED}",
    f"The threshold is that of `port-flapping`. {_BY_IMPACT}",
)
ERRORS = _rule(
    "link-errors",
    "The link's error counters are rising",
    _CHECK_CABLE,
    f"the errors {_STOPPED}",
    "The thresholds are those of `port-symbol-errors`, `port-link-integrity`, `port-link-recoveries` and "
    "`port-receive-errors`. Between switches, a burst beyond a health check's limits is enough.",
)
NODE_ERRORS = _rule(
    "link-node-errors",
    "The switch counts rising errors on the node's cable",
    "Clean or replace the cable and both transceivers.",
    ERRORS.recovery,
    "It has the threshold, severity and action of the `port-` code for the same counter. "
    "So it drains the node if the site's config makes that code critical, "
    "and its agent reports the adapter's GUID.",
)
CONGESTED = replace(
    _rule(
        "link-congested",
        "The link is congested",
        "Look for lost uplinks and slow receivers with `railwatch fabric links`, and check the routing. "
        "The cable is not the cause.",
        "PortXmitWait rises at less than half the threshold's rate",
        "It counts the ticks of PortXmitWait, which must rise at that rate in every sweep for that long.",
    ),
    # Our choice: 5 million ticks a second. A tick's length depends on the switch, so a site may change it.
    limit=1.5e9,
    window_s=5 * MINUTE_S,
)
SWITCH_DOWN = _rule(
    "switch-down",
    "The switch is down, or has lost all its links to other switches",
    _CHECK_SWITCH,
    f"a sweep reaches the switch again; {_OR_ACCEPT_SWITCH}",
    f"{_BY_IMPACT} So a leaf that has hosts is always critical.",
)
SWITCH_UNREACHABLE = _rule(
    "switch-unreachable",
    "The switch does not answer, and may be down",
    f"Run `ibnetdiscover` on the monitor's host to see which queries time out. {_CHECK_SWITCH}",
    SWITCH_DOWN.recovery,
    "Every sweep for 5 minutes was partial, and lacked the switch.",
)
SWITCH_LINKS = _rule(
    "switch-links",
    "Many links of the switch have failed together",
    f"List them with `railwatch fabric links`. {_CHECK_SWITCH}",
    f"the links are healthy again; {_OR_ACCEPT_SWITCH}",
    "Four links to other switches, or all that it has, got the same fault within 5 minutes. "
    f"Or most of its host ports count errors. {_BY_IMPACT}",
)
SWITCH_BOUNCED = Rule(
    "switch-bounced",
    Severity.WARNING,
    Action.NONE,
    "Many links of the switch went down and came back",
    f"The switch may have restarted. {_CHECK_SWITCH}",
    Clearing.QUIET,
    10 * MINUTE_S,
    when="Four links to other switches, or all that it has, dropped between two sweeps.",
)

OF_LINKS = (DOWN, FLAPPING, ERRORS, DEGRADED, CONGESTED)
OF_SWITCHES = (SWITCH_DOWN, SWITCH_UNREACHABLE, SWITCH_LINKS, SWITCH_BOUNCED)
ALL = (*OF_LINKS, NODE_ERRORS, *OF_SWITCHES)
LINK_CODES = tuple(rule.code for rule in OF_LINKS)
SWITCH_CODES = tuple(rule.code for rule in OF_SWITCHES)
