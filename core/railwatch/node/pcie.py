"""What a device's path through the PCIe bus is built to carry."""

from railwatch.readings import Function, Hop


def _line_gbit_per_s(hop: Hop) -> float:
    """Less the line code, as in the kernel's PCIE_SPEED2MBS_ENC. Packet headers take a little more."""
    line = hop.best_gt_per_s * hop.best_width
    if hop.best_gt_per_s < 8:
        return line * 8 / 10
    return line * 128 / 130 if hop.best_gt_per_s < 64 else line


def capacity_gbit_per_s(function: Function) -> float | None:
    """That of the narrowest link above the function. None unless every link is known.

    A link that other ports share counts in full, because a check measures one rail at a time.
    """
    # The root port has one link below it, and each switch adds two bridges and one link.
    if len(function.hops) != (len(function.bridges) + 1) // 2:
        return None
    # No link trains above its ends' limits, so a hypervisor has made those limits up.
    if any(hop.width > hop.best_width or hop.gt_per_s > hop.best_gt_per_s for hop in function.hops):
        return None
    return min(map(_line_gbit_per_s, function.hops), default=None)
