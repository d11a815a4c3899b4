"""Rules for Ascend NPUs: DCMI's health, its error codes, and the chip's own RoCE port."""

import functools

from msgspec.structs import replace

from railwatch.devices.ascend import escalation
from railwatch.devices.ascend.levels import GRADES, LINK_DOWN, RANK, Grade, Level, Levels, load, worst_level
from railwatch.devices.vendor import Check, VendorSettings
from railwatch.faults import holds
from railwatch.faults.model import Action, Clearing, Severity
from railwatch.faults.rules import Finding, Rule, span
from railwatch.faults.track import Course, Notes, RuleContext, usual
from railwatch.readings import RESET_FINISHED, Device
from railwatch.util.units import HOUR_S, MINUTE_S

PREFIX = "ascend-"
# The codes that Railwatch knows without a site's table.
CODES = {
    "80E01801": ("uncorrectable HBM error", Level.RESTART_BUSINESS),
    "80C98009": ("cube core error", Level.RESTART_REQUEST),
    "80CB8009": ("vector core error", Level.RESTART_REQUEST),
    "8C1F860B": ("an HCCL operator's retry failed", Level.NOT_HANDLE),
    "40F84E00": ("the card dropped", Level.RESTART),
    LINK_DOWN: ("the RoCE link is down", Level.NOT_HANDLE),
    RESET_FINISHED: ("a reset has finished", Level.NOT_HANDLE),
}
_NETWORK_CODES = (LINK_DOWN, "81078607", "110001024", "110000002")
_RESTARTS = (Level.RESTART_REQUEST, Level.RESTART_BUSINESS, Level.FREE_RESTART, Level.RESTART)
# The driver's four severities, which are also the grades of a chip's health.
SEVERITIES = (
    ("OK", GRADES[Level.NOT_HANDLE]),
    ("minor", GRADES[Level.SUB_HEALTH]),
    ("major", GRADES[Level.RESTART]),
    ("critical", GRADES[Level.RESTART]),
)
_JOB_ONLY: Grade = (
    Severity.WARNING,
    Action.RESTART_JOB,
    "This needs no drain. Restart the job that was hit.",
)
_ONCE_SHOWN_S = 10 * MINUTE_S
_REACHABLE, _INITIALISING = 0, 6

HEALTH = Rule(
    "ascend-health",
    Severity.CRITICAL,
    Action.RESET_DEVICE,
    "The driver reports an alarm",
    GRADES[Level.RESTART][2],
    Clearing.RECOVERY,
    recovery="the driver no longer reports it",
    may_ease=True,
    when="DCMI's health is not OK, and no code explains that. A minor alarm is a warning",
)
UNREACHABLE = Rule(
    "npu-port-unreachable",
    Severity.WARNING,
    Action.NONE,
    "The NPU's RoCE port cannot reach its detection address",
    "Check the port with `hccn_tool -i N -link -g`, then the switch and the gateway.",
    Clearing.RECOVERY,
    recovery="it can again",
    window_s=30,
    symptom_of=(f"{PREFIX}{LINK_DOWN}",),
    when="it could before, or most of its siblings can",
)
PORT_ERRORS = Rule(
    "npu-port-errors",
    Severity.WARNING,
    Action.NONE,
    "The NPU's RoCE port receives damaged frames",
    "This needs no drain yet. Clean or replace the transceivers and the cable.",
    Clearing.QUIET,
    HOUR_S,
    limit=600,
    window_s=MINUTE_S,
)
HCCS_ERRORS = replace(
    PORT_ERRORS,
    code="hccs-errors",
    summary="The links between NPUs have CRC errors",
    next_step="This needs no drain yet. Find the link with `npu-smi info -t hccs`.",
)
RULES = (HEALTH, UNREACHABLE, PORT_ERRORS, HCCS_ERRORS)


def check_codes(look: RuleContext, levels: Levels) -> list[Finding] | None:
    npu, courses = look.device, look.track.notes.courses
    if "vendor_health" not in npu.values:
        return None
    health = min(int(npu.values["vendor_health"]), len(SEVERITIES) - 1)
    # With its codes unreadable a sick chip is still a fault, but a code that stood cannot be cleared.
    unreadable = "error_codes" in npu.failed
    if unreadable and not health:
        return None
    if RESET_FINISHED in npu.codes:
        reset(look.track.notes)
    link_in_use = _link_in_use(look)
    for name in dict.fromkeys([*courses, *(PREFIX + code for code in npu.codes)]):
        code = name.removeprefix(PREFIX)
        course = courses.get(name) or Course(npu.codes[code])
        stands = course.listed and (unreadable or (course.code.unpolled and not _has_recovered(npu, code)))
        escalates = link_in_use or code != LINK_DOWN
        courses[name] = escalation.advance(
            course,
            npu.codes.get(code) or (course.code if stands else None),
            look.now_unix_s,
            levels.frequencies.get(code) if escalates else None,
            levels.durations.get(code) if escalates else None,
        )
    newest_s = max((course.began_unix_s for course in courses.values() if course.listed), default=0)
    findings = []
    for name, course in list(courses.items()):
        # DCMI's poll grades the chip and not each code, so a worse health is put down to the newest.
        share = health if course.began_unix_s >= newest_s else min(health, course.health)
        course = courses[name] = replace(course, health=share) if course.listed else course
        if finding := _finding(name.removeprefix(PREFIX), course, health, levels, look.now_unix_s):
            findings.append(finding)
        elif not course.times_unix_s:
            del courses[name]
    if health > max((_severity(course) for course in courses.values() if course.listed), default=0):
        word, grade = SEVERITIES[health]
        rule = _graded(replace(HEALTH, summary=f"The driver reports a {word} alarm"), grade)
        findings.append(Finding(rule, f"DCMI health is {word}, and no error code explains that"))
    return findings


def _severity(course: Course) -> int:
    return min(course.health if course.code.severity is None else course.code.severity, len(SEVERITIES) - 1)


def _has_recovered(npu: Device, code: str) -> bool:
    """The event may have come while nobody was listening. A link that carries the test has recovered."""
    return code in npu.recovered or (code == LINK_DOWN and npu.values.get("network_health") == _REACHABLE)


def reset(notes: Notes) -> None:
    """A reset or a reboot ends what only an event reported. It does not end an escalation."""
    for name, course in notes.courses.items():
        if name.startswith(PREFIX):
            notes.courses[name] = replace(course, code=replace(course.code, once=False, unpolled=False))


def code_rule(code: str, levels: Levels, text: str, severity: int, escalated: list[Level]) -> Rule:
    """`severity` is the driver's, which decides where no table does."""
    meaning, level = CODES.get(code, (text or "no description from the driver", None))
    if levels.table is not None:
        level = levels.table.get(code, level or (Level.NOT_HANDLE if severity < 2 else Level.SEPARATE))
    if code in _NETWORK_CODES and level in _RESTARTS:
        level = Level.NOT_HANDLE
    grade = GRADES[level] if level else SEVERITIES[severity][1]
    if escalated and (
        level or grade[0] is not Severity.CRITICAL or RANK[worst_level(escalated)] > RANK[Level.RESTART]
    ):
        level = worst_level([*escalated, level or Level.NORMAL])
        grade = GRADES[level]
    name = PREFIX + code
    if name == holds.HCCL_RETRY and grade[0] is not Severity.CRITICAL:
        grade = _JOB_ONLY
    rule = replace(
        HEALTH,
        code=name,
        summary=f"Error {code}, {meaning}",
        holdable=not escalated and name in holds.RETRYABLE | holds.COMPANIONS,
        vendor_level=level or "",
        when="",
    )
    return _graded(rule, grade)


def _graded(rule: Rule, grade: Grade) -> Rule:
    return replace(rule, severity=grade[0], action=grade[1], next_step=grade[2])


def _finding(code: str, course: Course, health: int, levels: Levels, now_s: float) -> Finding | None:
    frequency, duration = levels.frequencies.get(code), levels.durations.get(code)
    escalated, why, recovery = [], "", ""
    if course.too_long and duration:
        escalated.append(duration.fault_handling)
        why = f", for over {span(duration.fault_timeout)}"
        recovery = f"it has been gone for {span(duration.recover_timeout)}"
    if course.too_often and frequency:
        escalated.append(frequency.fault_handling)
        why = f", {frequency.times} times within {span(frequency.time_window)}"
        release_s = frequency.release_time_window
        recovery = (
            f"it has been gone for {span(release_s)}" if release_s else "`railwatch faults clear` releases it"
        )

    rule = code_rule(code, levels, course.code.text, _severity(course), escalated)
    if escalated:
        rule = replace(rule, summary=rule.summary + why, recovery=recovery)
    elif course.listed and course.code.unpolled:
        rule = replace(rule, recovery="the driver reports its end, the NPU is reset or the node reboots")
    elif not course.listed:
        if not course.code.once:
            return None
        if rule.action in (Action.NONE, Action.RESTART_JOB):
            if now_s - course.ended_unix_s > _ONCE_SHOWN_S:
                return None
            rule = replace(rule, recovery=f"it has not come again for {span(_ONCE_SHOWN_S)}")
            rule = _graded(rule, _JOB_ONLY) if rule.action is Action.RESTART_JOB else rule
        else:
            rule = replace(rule, recovery="the NPU is reset or the node reboots")
    state = "is active" if course.listed else "came once" if course.code.once else "has gone"
    evidence = f"DCMI health is {SEVERITIES[health][0]}; code {code} {state}: {course.code.text}"
    return Finding(rule, evidence, course.began_unix_s)


def _is_linked(npu: Device) -> bool:
    """Only a sign of life counts: a driver need not list the code for a port that never came up."""
    alive = npu.values.get("rx_bytes_total") or npu.values.get("network_health") == _REACHABLE
    return bool(alive) and LINK_DOWN not in npu.codes


def _link_in_use(look: RuleContext) -> bool:
    marks = look.track.notes.marks
    if _is_linked(look.device):
        marks[PREFIX + LINK_DOWN] = 1
    in_use = PREFIX + LINK_DOWN in marks or usual([_is_linked(peer) for peer in look.peers])
    return bool(in_use) and not look.booting


def check_network(look: RuleContext) -> list[Finding] | None:
    """The test fails on any port that has no detection address, so it counts only where it has passed."""
    value = look.device.values.get("network_health")
    if value is None or value == _INITIALISING or look.booting:
        return None
    siblings = [peer.values.get("network_health") == _REACHABLE for peer in look.peers]
    expected = look.track.best(UNREACHABLE, value == _REACHABLE) or usual(siblings)
    failing = bool(expected) and value != _REACHABLE
    spell_s = look.track.spell_s(UNREACHABLE, failing)
    if spell_s is None:
        return []
    lasted = look.track.has_lasted(UNREACHABLE, spell_s)
    return [Finding(UNREACHABLE, f"DCMI's network health is {value:.0f}")] if lasted else None


def check_errors(look: RuleContext) -> list[Finding]:
    track = look.track
    return [
        *track.count(PORT_ERRORS, track.rise("rx_errors_total"), "damaged frames"),
        *track.count(HCCS_ERRORS, track.rise("hccs_crc_errors_total"), "CRC errors"),
    ]


def checks(settings: VendorSettings) -> dict[str, Check]:
    levels = load(settings.ascend_codes, settings.ascend_customization)
    return {
        "codes": functools.partial(check_codes, levels=levels),
        "network": check_network,
        "errors": check_errors,
    }
