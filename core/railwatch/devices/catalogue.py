"""Every rule, for the page of codes and for checking a site's overrides."""

import difflib
import re

from msgspec.structs import replace

from railwatch.devices import common, host, log_lines, ports, tpu
from railwatch.devices.ascend import rules as ascend_rules
from railwatch.devices.nvidia import rules as nvidia_rules
from railwatch.devices.nvidia import xids
from railwatch.errors import RailwatchError
from railwatch.faults import check_rules, fleet_rules
from railwatch.faults.model import Clearing
from railwatch.faults.overrides import Override
from railwatch.faults.rules import Rule
from railwatch.util.text import quoted

# The rules with a name. Xids, SXids and Ascend's codes have a number, and tables of their own.
NAMED: dict[str, tuple[Rule, ...]] = {
    "NVIDIA GPUs": (*nvidia_rules.RULES, xids.REPEATS, *log_lines.NVIDIA_RULES),
    "Ascend NPUs": ascend_rules.RULES,
    "TPUs": tpu.RULES,
    "Ports": (*ports.RULES, *log_lines.MLX5_RULES),
    "Any device": common.RULES,
    "The host": host.RULES,
    "Health checks": check_rules.RULES,
}
_BY_CODE = {rule.code: rule for named in NAMED.values() for rule in named}
_NUMBERED = re.compile(r"s?xid-[1-9][0-9]*|(ascend)-[0-9A-F]{8,9}")


def check_override(code: str, override: Override) -> None:
    """An override that could never apply is a mistake, and would otherwise go unnoticed."""
    # The monitor's thresholds are fixed.
    by_code = _BY_CODE | {rule.code: replace(rule, limit=0, window_s=0) for rule in fleet_rules.ALL}
    rule, numbered = by_code.get(code), _NUMBERED.fullmatch(code)
    if not rule and not numbered:
        close = difflib.get_close_matches(code, by_code, 1, 0.7)
        hint = (
            f"did you mean {quoted(close[0])}?"
            if close
            else "write it as alerts do, such as xid-79 or ascend-80E01801"
        )
        raise RailwatchError(f"no rule has this code; {hint}")
    is_state = rule.clearing is Clearing.RECOVERY if rule else bool(numbered and numbered[1])
    if override.quiet_s and is_state:
        raise RailwatchError("quiet_s does not apply: this fault clears when its cause is gone")
    for name in ("limit", "window_s"):
        if getattr(override, name) and not (rule and getattr(rule, name)):
            raise RailwatchError(f"this rule has no {name}")
