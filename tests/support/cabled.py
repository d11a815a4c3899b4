"""Made-up fabrics, as ibnetdiscover prints them."""

from collections import defaultdict
from pathlib import Path

from railwatch.topology.formats import detect


class Cabled:
    """A name with a space is an adapter's description, and any other is a switch."""

    def __init__(self):
        self.cables = []

    def join(self, one, other, rate="4xNDR"):
        self.cables.append((one, other, rate))
        return self

    def pod(self, racks, spines, rails=2, size=8, parallel=1, prefix=""):
        """Rack 1 has n101, n102 and so on, with mlx5_0 on leaf1-0."""
        for rack in racks:
            for rail in range(rails):
                leaf = f"{prefix}leaf{rack}-{rail}"
                for slot in range(1, size + 1):
                    self.join(f"n{rack}{slot:02} mlx5_{rail}", leaf)
                for spine in spines * parallel:
                    self.join(leaf, spine)
        return self

    def move(self, adapter, switch):
        """With no switch, the cable is taken out."""
        self.cables = [cable for cable in self.cables if cable[0] != adapter]
        return self.join(adapter, switch) if switch else self

    def text(self):
        ends = {}
        rows = defaultdict(list)
        for one, other, rate in self.cables:
            for name in (one, other):
                ends.setdefault(name, f'"{"H" if " " in name else "S"}-{len(ends) + 1:016x}"')
            ports = {one: len(rows[one]) + 1, other: len(rows[other]) + 1}
            for own, peer in ((one, other), (other, one)):
                rows[own].append(f'[{ports[own]}]\t{ends[peer]}[{ports[peer]}]\t\t# "{peer}" lid 1 {rate}')
        return "".join(
            f'{"Ca" if " " in name else "Switch"}\t{len(own)} {ends[name]}\t\t# "{name}"\n'
            + "\n".join([*own, "\n"])
            for name, own in rows.items()
        )

    def topology(self):
        return detect.load(Path("fabric.txt"), lambda _: self.text())
