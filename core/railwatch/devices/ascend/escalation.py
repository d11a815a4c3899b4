"""MindCluster's frequency and duration rules, for one code on one chip."""

from msgspec.structs import replace

from railwatch.devices.ascend.levels import Duration, Frequency
from railwatch.faults.track import Course
from railwatch.readings import Code


def advance(
    course: Course, code: Code | None, now_s: float, frequency: Frequency | None, duration: Duration | None
) -> Course:
    """`code` is what the driver reports now, if anything."""
    occurred = code is not None and (code.once or not course.listed)
    listed = code is not None and not code.once
    if code and code.severity is None:
        code = replace(code, severity=course.code.severity)
    course = replace(
        course,
        code=code or course.code,
        listed=listed,
        # A clock that steps back must not put the start in the future, where a hold would follow it.
        began_unix_s=now_s if occurred else min(now_s, course.began_unix_s),
        ended_unix_s=now_s if not listed and (occurred or course.listed) else course.ended_unix_s,
    )
    gone_s = 0.0 if listed else now_s - course.ended_unix_s

    too_long = False
    if duration:
        lasted = listed and now_s - course.began_unix_s > duration.fault_timeout
        too_long = lasted or (course.too_long and gone_s <= duration.recover_timeout)
        # With both kinds of rule, only a spell that was too long counts as an occurrence.
        occurred = too_long and not course.too_long

    too_often, times = False, tuple[float, ...]()
    if frequency:
        release_s = frequency.release_time_window
        too_often = course.too_often and (release_s is None or gone_s <= release_s)
        times = tuple(at_s for at_s in course.times_unix_s if now_s - at_s <= frequency.time_window)
        times += (now_s,) * occurred
        if len(times) >= frequency.times:
            too_often, times = True, ()
    return replace(course, times_unix_s=times, too_often=too_often, too_long=too_long)
