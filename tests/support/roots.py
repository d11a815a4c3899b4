"""File-system roots for `--root`."""

import itertools
import shutil


class Root:
    def __init__(self, path):
        self.path = path
        self._sequence = itertools.count(1)
        (path / "dev").mkdir(parents=True)
        self.empty_log()
        self.write("proc/sys/kernel/random/boot_id", "boot-1\n")

    def write(self, relative, text):
        """In place and never empty, as a reader that keeps the file open sees sysfs change."""
        path = self.path / relative
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        with path.open("r+") as file:
            file.write(text.ljust(40))

    def empty_log(self):
        (self.path / "dev/kmsg").write_text("")

    def log(self, *messages):
        with (self.path / "dev/kmsg").open("a") as kmsg:
            kmsg.writelines(f"4,{next(self._sequence)},1000,-;{message}\n" for message in messages)

    def add_pci(
        self, address, vendor="0x15b3", device_class="0x020700", device="0x1021", driver="", under=()
    ):
        """`under` is the bridges above it, from the root port down."""
        folder = "/".join(("sys/devices/pci0000:00", *under, address))
        for name, value in (("vendor", vendor), ("class", device_class), ("device", device)):
            self.write(f"{folder}/{name}", value)
        self.link(f"sys/bus/pci/devices/{address}", folder)
        if driver:
            self.link(f"{folder}/driver", f"sys/bus/pci/drivers/{driver}")

    def pci(self, address, **files):
        for file, text in files.items():
            self.write(f"sys/bus/pci/devices/{address}/{file}", text)

    def link(self, relative, target):
        (self.path / relative).parent.mkdir(parents=True, exist_ok=True)
        (self.path / relative).symlink_to(self.path / target)

    def add_port(self, name, pci=None, up=True, board="MT_0000000838", link_layer="InfiniBand", under=()):
        self.write(f"sys/class/infiniband/{name}/board_id", board)
        self.port(name, link_layer=link_layer, rate="400 Gb/sec (4X NDR)")
        self.port(
            name,
            **{f"counters/{counter}": "0" for counter in ("port_xmit_data", "port_rcv_data", "symbol_error")},
        )
        self.set_link(name, up)
        if pci:
            self.add_pci(pci, driver="mlx5_core", under=under)
            (self.path / f"sys/class/infiniband/{name}/device").symlink_to(
                self.path / f"sys/bus/pci/devices/{pci}"
            )

    def port(self, name, **files):
        for file, text in files.items():
            self.write(f"sys/class/infiniband/{name}/ports/1/{file}", text)

    def set_link(self, name, up):
        self.port(
            name, phys_state="5: LinkUp" if up else "2: Polling", state="4: ACTIVE" if up else "1: DOWN"
        )

    def remove(self, relative):
        shutil.rmtree(self.path / relative)


def xid(code, bus=0x18, text="pid=4242, name=python3, details"):
    return f"NVRM: Xid (PCI:0000:{bus:02x}:00): {code}, {text}"
