"""QEMU guests under software emulation, joined by two Unix sockets and by nothing else."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

from tests.support import needs
from tests.support.waiting import until

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "railwatch-vm"

_KERNEL_OPTIONS = "console=ttyS0 quiet mitigations=off net.ifnames=0"

# Runs each JSON line from the host as a shell command.
_SHELL = """\
import json, subprocess
with open("/dev/virtio-ports/shell", "r+b", buffering=0) as port:
    port.write(b'"up"\\n')
    pending = b""
    while True:
        pending += port.read(65536)
        if pending.endswith(b"\\n"):
            done = subprocess.run(["bash", "-ec", json.loads(pending)], capture_output=True, text=True)
            reply, pending = json.dumps([done.returncode, done.stdout, done.stderr]).encode() + b"\\n", b""
            while reply:
                reply = reply[port.write(reply):]
"""
_SHELL_UNIT = """\
[Unit]
StartLimitIntervalSec=0
[Service]
Environment=HOME=/root
ExecStart=/usr/bin/python3 /root/shell.py
Restart=always
"""


def build_disk(folder, extra):
    """A disk with the project's wheel installed in /opt/railwatch, and `extra` copied to /root."""
    if os.geteuid() != 0:
        needs.lacking("root, to build the guests' system")
    for name in ("qemu-system-x86_64", "mmdebstrap", "mke2fs", "chroot"):
        needs.program(name)
    subprocess.run([Path(__file__).with_name("build-image.sh"), CACHE], check=True)
    system = folder / "system"
    subprocess.run(["cp", "-a", CACHE / "base", system], check=True)
    pip = [sys.executable, "-m", "pip", "-qq"]
    subprocess.run([*pip, "wheel", "--no-deps", "-w", system / "root/wheels", needs.REPOSITORY], check=True)
    # For the guests' Python, whichever runs the tests.
    for_guest = [
        "--python-version",
        "3.11",
        "--only-binary",
        ":all:",
        "-c",
        needs.REPOSITORY / "constraints.txt",
    ]
    wheel = next((system / "root/wheels").glob("railwatch-*.whl"))
    subprocess.run([*pip, "download", *for_guest, "-d", wheel.parent, f"{wheel}[stacks]"], check=True)
    install = "python3 -m venv /opt/railwatch"
    install += " && /opt/railwatch/bin/pip -q install --no-index -f /root/wheels 'railwatch[stacks]'"
    subprocess.run(
        [needs.program("chroot"), system, "sh", "-ec", install], env={"PATH": "/usr/bin"}, check=True
    )
    shutil.copytree(extra, system / "root" / extra.name)
    (system / "root/shell.py").write_text(_SHELL)
    units = system / "etc/systemd/system"
    (units / "shell.service").write_text(_SHELL_UNIT)
    (units / "multi-user.target.wants/shell.service").symlink_to("../shell.service")
    (units / "multi-user.target.wants/mosquitto.service").unlink()
    # So that they do not slow the boot. A test starts what it needs.
    for link in (*units.glob("*.wants/nfs-*"), *units.glob("*.wants/rpcbind*")):
        link.unlink()
    disk = folder / "disk.img"
    subprocess.run([needs.program("mke2fs"), "-q", "-t", "ext4", "-d", system, disk, "3G"], check=True)
    shutil.rmtree(system)
    return disk


class Guest:
    def __init__(self, name, disk, number):
        """Guest 1 listens on the links, and must be made first."""
        self.name, folder = name, disk.parent
        boot, shell = CACHE / "base/boot", folder / f"{name}.shell"
        self.console = folder / f"{name}.console"
        options = {
            "-accel": "tcg",
            "-m": "1536",
            "-display": "none",
            "-serial": f"file:{self.console}",
            "-kernel": max(boot.glob("vmlinuz-*")),
            "-initrd": max(boot.glob("initrd.img-*")),
            "-append": f"root=/dev/vda rw {_KERNEL_OPTIONS} systemd.hostname={name}",
            "-drive": f"file={disk},format=raw,if=virtio,snapshot=on",
            "-chardev": f"socket,id=shell,path={shell},server=on,wait=off",
        }
        command = [
            "qemu-system-x86_64",
            "-nodefaults",
            *(str(word) for pair in options.items() for word in pair),
        ]
        command += ["-device", "virtio-serial", "-device", "virtserialport,chardev=shell,name=shell"]
        links, server = [folder / "link0", folder / "link1"], "on" if number == 1 else "off"
        for index, link in enumerate(links):
            command += ["-netdev", f"stream,id={link.name},server={server},addr.type=unix,addr.path={link}"]
            command += ["-device", f"virtio-net-pci,netdev={link.name},mac=52:54:00:00:0{index}:0{number}"]
        self._qemu = subprocess.Popen(command)
        until(lambda: all(path.exists() for path in (shell, *links)), what=f"the start of QEMU for {name}")
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.settimeout(300)
        until(lambda: self._socket.connect_ex(str(shell)) == 0, what=f"the shell of {name}")
        self._port = self._socket.makefile("rw")

    def wait_for_boot(self):
        assert json.loads(self._port.readline()) == "up", self.console.read_text()

    def start(self, command):
        print(json.dumps(command), file=self._port, flush=True)

    def finish(self, expect=0):
        status, stdout, stderr = json.loads(self._port.readline())
        assert expect in (status, None), f"{self.name}: exit status {status}\n{stdout}\n{stderr}"
        return stdout

    def run(self, command, expect=0):
        self.start(command)
        return self.finish(expect)

    def close(self):
        self._qemu.kill()
        self._qemu.wait()
        self._socket.close()
