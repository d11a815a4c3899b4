"""Google TPUs: rules for their PCI functions and for what libtpu reports."""
