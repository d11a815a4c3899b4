"""Rules for Google TPUs."""

from msgspec.structs import replace

from railwatch.faults.model import Action, Clearing, Severity
from railwatch.faults.rules import Finding, Rule
from railwatch.faults.track import RuleContext

NO_DEVICE_FILE = Rule(
    "tpu-device-file",
    Severity.CRITICAL,
    Action.REBOOT,
    "The chip's device file is missing",
    "Drain the node, then reboot it. A slice needs every one of its hosts.",
    Clearing.RECOVERY,
    recovery="the file is back",
)
INCOMPLETE = replace(
    NO_DEVICE_FILE,
    code="tpu-functions",
    summary="The chip does not show the PCI functions of its generation",
    recovery="it does",
)
NOT_SET_UP = Rule(
    "tpu-not-set-up",
    Severity.CRITICAL,
    Action.NONE,
    "No job can open the chip",
    "Drain the node. Turn the IOMMU on and bind the chip to vfio-pci.",
    Clearing.RECOVERY,
    recovery="it has an IOMMU group and is bound to vfio-pci",
    when="a generation that needs VFIO has no IOMMU group, or another driver",
)
CORE_ERROR = Rule(
    "tpu-core-error",
    Severity.WARNING,
    Action.NONE,
    "libtpu reports an error on a core",
    "This needs no drain, and may be the job's own fault. Read the job's log.",
    Clearing.RECOVERY,
    recovery="libtpu no longer reports it",
)
RULES = (NO_DEVICE_FILE, INCOMPLETE, NOT_SET_UP, CORE_ERROR)

_BY_CODE = {rule.code: rule for rule in RULES}


def check_codes(context: RuleContext) -> list[Finding] | None:
    findings = [Finding(_BY_CODE[code], found.text) for code, found in context.device.codes.items()]
    return None if findings and context.booting else findings


CHECKS = {"codes": check_codes}
