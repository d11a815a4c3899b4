"""Leads DCGM's diagnostic on each node, and Railwatch's own tests of the devices where that cannot run."""

from collections import Counter

from railwatch.checks import trials
from railwatch.checks.failure import Failure
from railwatch.checks.targets import Target
from railwatch.checks.trials import TestResult
from railwatch.leader.checks import search
from railwatch.leader.checks.tester import NotTaken, Tester
from railwatch.runtime.tasks import all_of
from railwatch.v1 import probe_pb2 as pb

# By level.
LONGEST_S = (0, 300.0, 600.0, 1800.0, 7200.0)


async def run(tester: Tester) -> None:
    outcome, targets = tester.outcome, tester.ready()
    outcome.skipped |= {each.name: "it has no accelerator" for each in targets if not each.accelerators}
    targets = [each for each in targets if each.accelerators]
    if not targets:
        return
    tester.begin(len(targets))
    proved = await all_of(_diagnose(tester, target) for target in targets)
    if rest := [
        each
        for each, done in zip(targets, proved, strict=True)
        if not done and each.name in tester.crew.leased
    ]:
        causes = Counter(cause for each in rest for cause in outcome.gaps.pop(each.name, ()))
        outcome.notes += (
            f"{count:,} had the built-in test of their devices in place of {cause}"
            for cause, count in causes.items()
        )
        await search.run(tester, rest)


async def _diagnose(tester: Tester, target: Target) -> bool:
    """Whether DCGM has tested it."""
    level = tester.check.diagnostic_level
    taken, timeout_s = (
        tester.taken(f"dcgm-{level}", [target]),
        tester.check.test_timeout_s or LONGEST_S[level],
    )
    program = pb.ProgramTask(dcgm_level=level, timeout_s=timeout_s)
    try:
        measurements, _ = await tester.perform(
            trials.program_round(pb.PROBE_DCGM, [target], program), taken, timeout_s
        )
    except NotTaken:
        return False
    taken.errors += (Failure(each.error) for each in measurements if each.error)
    diagnoses = [diagnosis for each in measurements for diagnosis in each.diagnoses]
    _read(taken, diagnoses, tester.check.strict)
    tester.keep(taken)
    skipped = sorted({each.test for each in diagnoses if each.status == "skipped"})
    gaps = [*(error.text for error in taken.errors), *[f"it skipped {', '.join(skipped)}"] * bool(skipped)]
    tester.outcome.gaps[target.name] |= dict.fromkeys(f"{taken.test}: {gap}" for gap in gaps)
    tester.outcome.notes += (f"{target.name}: {note}" for note in taken.notes)
    if not gaps:
        blamed = {device for _, device, _, _ in taken.troubles}
        sound = {device for device in ("", *target.accelerators) if device not in blamed}
        tester.outcome.passes[target.name] |= {
            (f"dcgm-{each + 1}", device) for each in range(level) for device in sound
        }
    return not gaps


def _read(taken: TestResult, diagnoses: list[pb.Diagnosis], strict: bool) -> None:
    """Unless it is strict, only what DCGM would isolate or reset fails."""
    for each in sorted(diagnoses, key=lambda each: ("isolate", "failed", each.status).index(each.status)):
        text = ": ".join(filter(None, (f"DCGM's {each.test}", each.text or each.status)))
        if each.status == "isolate" or (strict and each.status in ("failed", "setup", "warned")):
            trouble = "setup" if each.status in ("setup", "warned") else "failed"
            taken.troubles.append((taken.nodes[0], each.gpu, trouble, text))
            taken.values[each.gpu] = 0.0
        elif each.status != "skipped":
            taken.values.setdefault(each.gpu, 1.0)
            taken.notes += [text] * (each.status != "passed")
