"""MindCluster's frequency and duration rules, for one code on one chip.

A duration rule escalates a code that stays listed for too long, until it has been gone for the rule's
recovery time. A frequency rule escalates a code that occurs too often within a window, until it has
been gone for the release time or, if there is none, until an operator clears it.
"""

from msgspec.structs import replace

from railwatch.devices.ascend.levels import Duration, Frequency
from railwatch.faults.track import CodeHistory
from railwatch.readings import Code


def advance(
    history: CodeHistory,
    code: Code | None,
    now_s: float,
    frequency: Frequency | None,
    duration: Duration | None,
) -> CodeHistory:
    """`code` is what the driver reports now, if anything."""
    occurred = code is not None and (code.once or not history.listed)
    listed = code is not None and not code.once
    if code and code.severity is None:
        code = replace(code, severity=history.code.severity)
    history = replace(
        history,
        code=code or history.code,
        listed=listed,
        # A clock that steps back must not put the start in the future, where a hold would follow it.
        began_unix_s=now_s if occurred else min(now_s, history.began_unix_s),
        ended_unix_s=now_s if not listed and (occurred or history.listed) else history.ended_unix_s,
    )
    gone_s = 0.0 if listed else now_s - history.ended_unix_s

    too_long = False
    if duration:
        lasted = listed and now_s - history.began_unix_s > duration.fault_timeout
        too_long = lasted or (history.too_long and gone_s <= duration.recover_timeout)
        # With both kinds of rule, an occurrence counts only if it lasted too long.
        occurred = too_long and not history.too_long

    too_often = False
    times: tuple[float, ...] = ()
    if frequency:
        release_s = frequency.release_time_window
        too_often = history.too_often and (release_s is None or gone_s <= release_s)
        times = tuple(at_s for at_s in history.times_unix_s if now_s - at_s <= frequency.time_window)
        if occurred:
            times += (now_s,)
        if len(times) >= frequency.times:
            too_often = True
            times = ()
    return replace(history, times_unix_s=times, too_often=too_often, too_long=too_long)
