"""Rules for Google TPUs."""

from msgspec.structs import replace

from railwatch.faults.model import Action, Clearing, Severity
from railwatch.faults.rules import Finding, Rule
from railwatch.faults.track import RuleContext

NO_DEVICE_FILE = Rule(
    "tpu-device-file",
    Severity.CRITICAL,
    Action.REBOOT,
    "The device file of the TPU chip is missing",
    "Drain the node, then reboot it. The whole slice is unusable until this host is back.",
    Clearing.RECOVERY,
    recovery="the device file is back",
)
INCOMPLETE = replace(
    NO_DEVICE_FILE,
    code="tpu-functions",
    summary="The TPU chip does not have the PCI functions expected for its generation",
    recovery="the chip has the expected PCI functions",
)
NOT_SET_UP = Rule(
    "tpu-not-set-up",
    Severity.CRITICAL,
    Action.NONE,
    "The TPU chip is not set up for VFIO, so no job can open it",
    "Drain the node. Turn the IOMMU on and bind the chip to vfio-pci.",
    Clearing.RECOVERY,
    recovery="the chip has an IOMMU group and is bound to vfio-pci",
    when="The chip needs VFIO, but it has no IOMMU group or is bound to another driver.",
)
CORE_ERROR = Rule(
    "tpu-core-error",
    Severity.WARNING,
    Action.NONE,
    "libtpu reports an error on a core",
    "No drain is needed. Read the job's log, since the job itself may be the cause.",
    Clearing.RECOVERY,
    recovery="libtpu no longer reports the error",
)
RULES = (NO_DEVICE_FILE, INCOMPLETE, NOT_SET_UP, CORE_ERROR)

_BY_CODE = {rule.code: rule for rule in RULES}


def check_codes(context: RuleContext) -> list[Finding] | None:
    findings = [Finding(_BY_CODE[code], found.text) for code, found in context.device.codes.items()]
    return None if findings and context.booting else findings


CHECKS = {"codes": check_codes}
