"""The one verdict that a job's logs and dumps give together."""

from msgspec.structs import replace

from railwatch.jobs.diagnosis import causes, log_verdict, waits
from railwatch.jobs.diagnosis.job_files import JobFiles
from railwatch.wire.verdicts import Confidence, FailureClass, JobVerdict

# Our choice: enough to check the verdict, and few enough to read.
_MAX_EVIDENCE = 4
_PARTLY_READ = "The files show no failure, but some are missing or could not be read whole"


def verdict_of(files: JobFiles) -> JobVerdict:
    log = files.log
    verdict = _shortened(log_verdict.verdict_of(log))
    if files.dumps:
        hang = log_verdict.placed(_shortened(waits.explain(files.dumps, log.roster.least_size)), log)
        verdict = _combined(verdict, hang, log_verdict.states_cause(log))
    if verdict.failure_class is FailureClass.NONE and files.is_incomplete:
        return causes.UNEXPLAINED.verdict([], _PARTLY_READ)
    return verdict


def _combined(logged: JobVerdict, dumped: JobVerdict, has_stated_cause: bool) -> JobVerdict:
    """A log can say why a rank failed. Dumps say more surely which rank the others waited for."""
    is_silent = dumped.failure_class is FailureClass.NONE or not dumped.evidence
    if is_silent:
        return dumped if logged.failure_class is FailureClass.NONE else logged
    evidence = [*logged.evidence, *dumped.evidence]
    if logged.ranks and logged.ranks == dumped.ranks:
        clearer = dumped if logged.failure_class is FailureClass.UNKNOWN else logged
        is_known = clearer.failure_class is not FailureClass.UNKNOWN
        return replace(
            clearer, evidence=evidence, confidence=Confidence.HIGH if is_known else clearer.confidence
        )
    if has_stated_cause or (logged.failure_class is not FailureClass.NONE and _says_less(dumped, logged)):
        return replace(logged, evidence=evidence)
    return replace(dumped, evidence=[*dumped.evidence, *logged.evidence[:1]])


def _says_less(dumped: JobVerdict, logged: JobVerdict) -> bool:
    """Ranks whose process was killed leave dumps that look like a hang's."""
    is_vague = dumped.failure_class is FailureClass.UNKNOWN and not dumped.ranks
    return is_vague and logged.failure_class is not FailureClass.UNKNOWN


def _shortened(verdict: JobVerdict) -> JobVerdict:
    return replace(verdict, evidence=list(dict.fromkeys(verdict.evidence))[:_MAX_EVIDENCE])
