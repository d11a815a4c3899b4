"""The registry's entry for Google TPUs."""

from railwatch.devices.tpu import rules
from railwatch.devices.vendor import PciId, Vendor
from railwatch.readings import Kind

# Google's virtual NIC has this PCI vendor too.
PCI_VENDOR = "0x1ae0"
# By PCI device id, a TPU's generation and how many functions a chip has.
GENERATIONS = {
    "0x0027": ("v2 or v3", 1),
    "0x005e": ("v4", 1),
    "0x0063": ("v5e", 1),
    "0x0062": ("v5p", 1),
    "0x006f": ("v6e", 1),
    "0x0076": ("tpu7x", 2),
}

TPU = Vendor(
    source="tpu",
    title="TPUs",
    kind=Kind.TPU,
    pci_ids=(PciId(PCI_VENDOR, "device", tuple(GENERATIONS)),),
    rules=rules.RULES,
    checks=lambda settings: rules.CHECKS,
    uses_vfio=True,
    runtime="libtpu",
)
