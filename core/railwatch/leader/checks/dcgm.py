"""Runs DCGM's diagnostic on each node, or Railwatch's own test of the accelerators where DCGM cannot run."""

from collections import Counter

from railwatch.checks import kinds, trials
from railwatch.checks.failure import Failure
from railwatch.checks.outcome import PassedTest
from railwatch.checks.parsers.dcgm_errors import hardware_failed
from railwatch.checks.targets import Target
from railwatch.checks.trials import FoundDefect, TestResult
from railwatch.checks.verdict import Defect
from railwatch.leader.checks import search
from railwatch.leader.checks.tester import NotTested, Tester
from railwatch.runtime.tasks import all_of
from railwatch.util.text import counted
from railwatch.v1 import probe_pb2 as pb

# By the diagnostic's level. Our choice: only a diagnostic that hangs should reach it.
TIMEOUTS_S = {1: 300.0, 2: 600.0, 3: 1800.0, 4: 7200.0}


async def run(tester: Tester) -> None:
    outcome = tester.outcome
    outcome.skipped |= {
        each.name: "the node has no accelerator" for each in tester.leased() if not each.accelerators
    }
    targets = [each for each in tester.leased() if each.accelerators]
    if not targets:
        return
    tester.begin_round(len(targets))
    completed = await all_of(tester.counted(_diagnose(tester, target)) for target in targets)
    rest = [
        target
        for target, is_complete in zip(targets, completed, strict=True)
        if not is_complete and target.name in tester.participants.leased
    ]
    if not rest:
        return
    causes = Counter(cause for each in rest for cause in outcome.gaps.pop(each.name, ()))
    for cause, count in causes.items():
        outcome.notes.append(f"{counted(count, 'node')} ran the built-in test instead of {cause}")
    await search.run(tester, rest)


async def _diagnose(tester: Tester, target: Target) -> bool:
    """Returns whether DCGM ran all of its tests on the node."""
    outcome = tester.outcome
    level = tester.check.diagnostic_level
    timeout_s = tester.check.test_timeout_s or TIMEOUTS_S[level]
    result = tester.new_result(kinds.dcgm(level), [target], in_baselines=False)
    round_ = trials.program_round(
        pb.PROBE_DCGM, [target], pb.ProgramTask(dcgm_level=level, timeout_s=timeout_s)
    )
    try:
        measurements, _ = await tester.perform(round_, result, timeout_s)
    except NotTested:
        return False
    result.errors += (Failure(each.error) for each in measurements if each.error)
    diagnoses = [diagnosis for each in measurements for diagnosis in each.diagnoses]
    _read(result, diagnoses, tester.check.strict)
    tester.keep(result)
    gaps = [error.text for error in result.errors]
    if skipped := sorted({each.test for each in diagnoses if each.status == "skipped"}):
        gaps.append(f"DCGM skipped {', '.join(skipped)}")
    if missed := _missed_gpus(target, diagnoses):
        gaps.append(f"DCGM did not test {', '.join(missed)}")
    for gap in gaps:
        outcome.add_gap(target.name, f"{result.test}: {gap}")
    if gaps:
        return False
    # A failure that a lenient check only notes is still no sign of a repair.
    healthy = {"", *target.accelerators} - {each.gpu for each in diagnoses if each.status != "passed"}
    # Each level includes the tests of the levels below it.
    outcome.passes[target.name] |= {
        PassedTest(kinds.dcgm(each), part) for each in range(1, level + 1) for part in healthy
    }
    return True


def _missed_gpus(target: Target, diagnoses: list[pb.Diagnosis]) -> list[str]:
    """Some tests pass the node as a whole, and name a GPU only if it fails."""
    if not any(each.gpu and each.status == "passed" for each in diagnoses):
        return []
    named = {each.gpu for each in diagnoses}
    return [label for label in target.accelerators if label not in named]


def _read(result: TestResult, diagnoses: list[pb.Diagnosis], strict: bool) -> None:
    """Unless the check is `strict`, only what DCGM would isolate or reset is a defect."""
    # A device's first defect becomes its verdict, so the worst go first.
    for each in sorted(diagnoses, key=lambda each: (not hardware_failed(each), each.status != "isolate")):
        message = each.text or each.status
        defect = Defect.DIAGNOSTIC if hardware_failed(each) else Defect.SETUP
        must_isolate = defect is Defect.DIAGNOSTIC and each.status == "isolate"
        if must_isolate or (strict and each.status not in ("passed", "skipped")):
            text = f"DCGM {each.test} test: {message}"
            result.defects.append(FoundDefect(result.nodes[0], each.gpu, defect, text))
            result.values[each.gpu] = 0.0
        elif each.status != "skipped":
            result.values.setdefault(each.gpu, 1.0)
            if each.status != "passed":
                where = f" on {each.gpu}" if each.gpu else ""
                result.notes.append(f"DCGM {each.test} test{where}: {message}")
