"""A made-up GPU vendor: a registry entry with its rules, and a collector that reads sysfs."""

import re

from railwatch.devices.vendor import PciId, Vendor
from railwatch.faults.log_match import PCI, LogRule
from railwatch.faults.model import Action, Clearing, Severity
from railwatch.faults.rules import Finding, Rule
from railwatch.readings import Device, Kind, Sample, SourceState

PCI_VENDOR = "0xacce"
_MAX_BAD_PAGES = 128

BAD_PAGES = Rule(
    "acme-bad-pages",
    Severity.CRITICAL,
    Action.REPAIR,
    "Too many GPU memory pages are retired",
    "Drain the node and have the GPU replaced.",
    Clearing.RECOVERY,
    recovery="the count is below the limit",
)
HANG = Rule(
    "acme-hang",
    Severity.CRITICAL,
    Action.REBOOT,
    "The GPU hung",
    "Drain the node, then reboot it.",
    Clearing.REBOOT,
)


def check_pages(context):
    pages = context.device.values.get("bad_pages")
    if pages is None:
        return None
    if pages < _MAX_BAD_PAGES:
        return []
    return [Finding(BAD_PAGES, f"{pages:.0f} pages are retired (limit {_MAX_BAD_PAGES})")]


ACME = Vendor(
    source="acme",
    title="Acme GPUs",
    kind=Kind.GPU,
    pci_ids=(PciId(PCI_VENDOR, "class", ("0x03",)),),
    rules=(BAD_PAGES, HANG),
    checks=lambda settings: {"pages": check_pages},
    vital_readings=("bad_pages",),
    log_rules=(LogRule(re.compile(rf"ACME: engine hang on device {PCI}"), HANG),),
    log_prefixes=("ACME: ",),
    failure_prefixes=("acme-",),
)


class Collector:
    """Each file in a device's `readings` folder is one reading."""

    def __init__(self, root, config):
        self._bus = root / "sys/bus/pci/devices"

    def sample(self):
        gpus = []
        for folder in sorted(self._bus.glob("*")):
            if (folder / "driver").resolve().name != "acme":
                continue
            gpu = Device(folder.name, f"gpu{len(gpus)}", Kind.GPU, folder.name)
            for file in folder.glob("readings/*"):
                try:
                    gpu.values[file.name] = float(file.read_text())
                except ValueError:
                    gpu.failed[file.name] = "not a number"
            gpus.append(gpu)
        return Sample(devices=gpus) if gpus else Sample(SourceState.ABSENT, "no Acme GPU")
