"""Judges what `railwatch doctor` has collected: what is wrong, and how to fix it."""

import datetime
from collections.abc import Iterable, Iterator
from enum import StrEnum
from typing import NamedTuple

from cryptography import x509

from railwatch import __version__
from railwatch.errors import RailwatchError
from railwatch.fleet.node import CollectorGap, Contact, Node
from railwatch.identity import certificates
from railwatch.links.report import FabricReport
from railwatch.readings import SourceState
from railwatch.rpc.agent_client import CertificateRefused
from railwatch.util.text import clean, counted
from railwatch.v1 import control_pb2
from railwatch_tui.setup.advice import RENEW, SYSTEMD, Advice

# Our choice: enough notice to renew a certificate and copy it to every node.
_WARN_DAYS = 60
# Holds and acks go by the wall clock, and a run's agents start by it. The limit is our choice.
_MAX_SKEW_S = 2.0
REISSUE = (
    "run `railwatch init` again on the host that has ca/, and copy this role's new folder here "
    "(on Kubernetes, get a new config from `railwatch-authority`)"
)
_SOURCES = {
    "kernel-log": "Run the agent as root, or with CAP_SYSLOG.",
    "unsupported": "Railwatch cannot read these accelerators. A site check can run their vendor's own tool.",
}
_PLATFORMS = {"cuda": "CUDA", "rocm": "ROCm"}
_PLATFORM_FIXES = {
    key: f"Do as the message says. Until {name} starts in the agent's sandbox, no check can pass."
    for key, name in _PLATFORMS.items()
}
# By source.
_SITE_FIXES = {
    "site-checks": "Fix the command in [[agent.site_checks]]. docs/host.md says what the sandbox denies it.",
    "services": "agent.required_services needs systemd, and agent.required_modules needs /sys/module.",
}


class Grade(StrEnum):
    PROBLEM = "problem"
    UNKNOWN = "unknown"
    WARNING = "warning"
    OK = "ok"


class Remark(NamedTuple):
    """One result of `railwatch doctor`. `about` names the part that was checked, such as "broker"."""

    grade: Grade
    about: str
    text: str
    fix: str = ""


def of_certificate(
    about: str, pem: str, now_unix_s: float, fix: str = RENEW, name: str = "the certificate"
) -> Remark:
    try:
        certificate = x509.load_pem_x509_certificate(pem.encode())
    except ValueError:
        return Remark(Grade.PROBLEM, about, f"{name} is not a PEM certificate", fix)
    now = datetime.datetime.fromtimestamp(now_unix_s, datetime.UTC)
    until = certificate.not_valid_after_utc
    if now < certificate.not_valid_before_utc:
        text = f"{name} is not valid until {certificate.not_valid_before_utc:%Y-%m-%d %H:%M} UTC"
        return Remark(Grade.PROBLEM, about, text, "Check this host's clock.")
    if now > until:
        return Remark(Grade.PROBLEM, about, f"{name} expired on {until:%Y-%m-%d}", fix)
    if (until - now).days < _WARN_DAYS:
        return Remark(Grade.WARNING, about, f"{name} expires on {until:%Y-%m-%d}", fix)
    return Remark(Grade.OK, about, f"{name} is valid until {until:%Y-%m-%d}")


def subject_of(pem: str) -> str:
    return clean(certificates.subject_of(x509.load_pem_x509_certificate(pem.encode())), 100)


def of_revocations(known_there: Iterable[str], known_here: set[str], advice: Advice) -> Iterator[Remark]:
    if lacking := known_here.difference(known_there):
        text = clean(f"the agent still accepts the revoked certificate of {', '.join(sorted(lacking))}")
        yield Remark(Grade.PROBLEM, "revocation", text, advice.stale_revocations)


def for_failed_call(error: RailwatchError, service: str) -> str:
    """What to do about a call that the agent or the monitor did not accept."""
    if isinstance(error, CertificateRefused):
        return (
            f"If this certificate is revoked, {REISSUE}. "
            f"If the {service} cannot read its revoked.txt, copy ca/revoked.txt to it again."
        )
    return (
        f"Open the {service}'s gRPC port, or set {service}.advertise to an address that this host can reach."
    )


def exposed(path: str) -> Remark:
    text = f"every user can read the secret file {clean(path)}"
    return Remark(Grade.PROBLEM, "permissions", text, "Run `chmod 600` on the file.")


def of_clock(skew_s: float) -> Remark:
    if not abs(skew_s) <= _MAX_SKEW_S:
        # To two digits, so that nodes on one wrong clock share a line.
        rounded_s = float(f"{abs(skew_s):.2g}")
        direction = "ahead of" if skew_s > 0 else "behind"
        text = f"the node's clock is {rounded_s:,g} s {direction} this host's; the limit is {_MAX_SKEW_S:g} s"
        return Remark(Grade.PROBLEM, "clock", text, "Synchronize both hosts with the same NTP servers.")
    return Remark(Grade.OK, "clock", f"the node's clock is within {_MAX_SKEW_S:g} s of this host's")


def of_webhook(name: str, refusal: str) -> Remark:
    if refusal:
        fix = "Check the webhook's url, kind and token_file in the monitor's config."
        return Remark(Grade.PROBLEM, "webhook", clean(f"{name}: {refusal}"), fix)
    return Remark(Grade.OK, "webhook", clean(f"{name} accepted the test page"))


def of_fabric(report: FabricReport, has_trouble: bool) -> Remark:
    """`has_trouble` says that the monitor has raised the report's notices. A site with no fabric has none."""
    notices = clean("; ".join(report.notices), 1000)
    if has_trouble:
        fix = "Run `railwatch fabric show`. To stop sweeping, set monitor.fabric_poll_s = 0."
        return Remark(Grade.WARNING, "fabric", notices, fix)
    if not report.links:
        return Remark(
            Grade.OK, "fabric", f"the fabric is unknown: {notices or 'the first sweep has not finished'}"
        )
    if notices:
        fix = "Run doctor again in 2 minutes. By then, the sweep has finished or given its reason."
        return Remark(Grade.WARNING, "fabric", notices, fix)
    text = f"the monitor knows {counted(len(report.links), 'link')}"
    if report.age_s is not None:
        text += f", and swept the fabric {report.age_s:,.0f} s ago"
    return Remark(Grade.OK, "fabric", text)


def _of_site_gap(gap: CollectorGap) -> Remark:
    if gap.state is SourceState.STALE:
        return Remark(Grade.UNKNOWN, gap.source, gap.detail, "Run doctor again in a minute.")
    return Remark(Grade.PROBLEM, gap.source, gap.detail, _SITE_FIXES[gap.source])


def of_agent(
    answer: control_pb2.ExamineResponse, now_unix_s: float, drained_share: float, advice: Advice = SYSTEMD
) -> Iterator[Remark]:
    """`drained_share` is the monitor's limit, or zero if that is not known."""
    node = Node("", Contact.LIVE, answer.status)
    if answer.version == __version__:
        yield Remark(Grade.OK, "agent", "the agent is responding")
    else:
        text = f"the agent is version {clean(answer.version, 40)}, but this command is version {__version__}"
        yield Remark(Grade.WARNING, "agent", text, "Upgrade whichever is older.")
    if answer.broker_trouble:
        yield Remark(
            Grade.PROBLEM, "agent", clean(answer.broker_trouble), "Check broker.url in the agent's config."
        )
    if drained_share and answer.most_drained_share not in (0, drained_share):
        text = (
            f"slurm.most_drained_share is {answer.most_drained_share:g} in the agent's config, "
            f"but {drained_share:g} in the monitor's"
        )
        yield Remark(Grade.PROBLEM, "slurm", text, "Set the same value in both configs.")
    yield of_clock(answer.now_unix_s - now_unix_s)
    if answer.certificate:
        yield of_certificate("certificate", answer.certificate, now_unix_s, advice.agent_certificate)
    yield from map(exposed, answer.exposed_files)
    for notice in node.notices:
        yield Remark(Grade.WARNING, "agent", notice, advice.agent_notice)
    unreadable = [gap for gap in node.gaps if gap.state is not SourceState.ABSENT and not node.maintenance]
    yield from (_of_site_gap(gap) for gap in unreadable if gap.source in _SITE_FIXES)
    unreadable = [gap for gap in unreadable if gap.source not in _SITE_FIXES]
    for gap in unreadable:
        fix = _SOURCES.get(gap.source, "Load the driver, and give the agent's user access to its devices.")
        yield Remark(Grade.PROBLEM, "drivers", f"{gap.source}: {gap.detail}", fix)
    if not unreadable:
        yield Remark(
            Grade.OK,
            "drivers",
            "not checked, because of maintenance" if node.maintenance else "no collector has failed",
        )
    for group, path in sorted(answer.denied_device_files.items()):
        text = clean(f"the agent may not open {path}, which belongs to the group {group}")
        fix = clean(
            f"Give the agent's unit `SupplementaryGroups={group}`, and restart it. "
            "`railwatch init` writes such a drop-in for each node, as ascend.conf."
        )
        yield Remark(Grade.PROBLEM, "drivers", text, fix)
    if answer.lldp_trouble:
        text = f"LLDP does not show this node's switches: {clean(answer.lldp_trouble)}"
        yield Remark(Grade.WARNING, "fabric", text, advice.no_lldp)
    for library, trouble in sorted(answer.libraries.items()):
        if trouble:
            yield Remark(
                Grade.WARNING,
                "workers",
                f"{clean(library, 20)}: {clean(trouble)}",
                advice.libraries.get(library) or _PLATFORM_FIXES.get(library, ""),
            )
        elif library in _PLATFORMS:
            yield Remark(Grade.OK, "workers", f"torch can start {_PLATFORMS[library]}")
        else:
            yield Remark(Grade.OK, "workers", f"{clean(library, 20)} can be imported")
