"""One rank of an all-reduce, on torch.distributed."""

from __future__ import annotations

import datetime
import fcntl
import os
import socket
import struct
import time
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from railwatch_agent.workers import channel
else:
    import channel

_TIMEOUT = datetime.timedelta(seconds=90)
_WARM_UPS = 2
_SIOCGIFADDR = 0x8915
# Small whole numbers, whose sum float32 holds exactly in any order.
_PERIOD = 13


def interface_of(ip: str) -> str | None:
    if ip == "::1" or ip.startswith("127."):
        return "lo"
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sock:
        for _, name in socket.if_nameindex():
            try:
                reply = fcntl.ioctl(sock, _SIOCGIFADDR, struct.pack("256s", name.encode()))
            except OSError:
                continue
            if socket.inet_ntoa(reply[20:24]) == ip:
                return name
    return None


class Task:
    def __init__(self, line: channel.Line) -> None:
        import torch
        import torch.distributed

        self.torch, self.distributed = torch, torch.distributed

    def prepare(self, arguments: dict[str, Any]) -> dict[str, Any]:
        self.spec, ip = arguments["task"]["collective"], arguments["ip"]
        self.backend = self.spec["backend"].removeprefix("BACKEND_").lower()
        if interface := interface_of(ip):
            for variable in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME", "HCCL_SOCKET_IFNAME"):
                # Without a certificate nothing may listen beyond loopback, whatever the environment says.
                if arguments["loopback_only"] or variable not in os.environ:
                    os.environ[variable] = interface
        self._choose_device(arguments["device"])
        self.store = None
        if self.spec["rank"]:
            return {}
        # Left to itself, the store would listen on every interface.
        listener = socket.create_server((ip, 0), family=socket.AF_INET6 if ":" in ip else socket.AF_INET)
        port = listener.getsockname()[1]
        self.store = self.distributed.TCPStore(
            ip,
            port,
            is_master=True,
            timeout=_TIMEOUT,
            wait_for_workers=False,
            master_listen_fd=listener.detach(),
        )
        return {"rendezvous": {"ip": ip, "port": port}}

    def _choose_device(self, info: dict[str, str]) -> None:
        self.accelerator, self.device = None, "cpu"
        if self.backend == "nccl":
            # CUDA numbers GPUs in another order than NVML does.
            os.environ["CUDA_VISIBLE_DEVICES"] = info["uuid"]
            if not (self.distributed.is_nccl_available() and self.torch.cuda.is_available()):
                raise channel.Unavailable("this torch cannot use CUDA and NCCL: set agent.torch_python")
            self.accelerator, self.device = self.torch.cuda, "cuda:0"
        elif self.backend == "hccl":
            import torch_npu  # noqa: F401

            self.accelerator, self.device = self.torch.npu, f"npu:{int(info['logic_id'])}"
        if self.accelerator:
            self.accelerator.set_device(self.device)

    def connect(self, arguments: dict[str, Any]) -> dict[str, Any]:
        at = arguments["rendezvous"]
        if self.store is None:
            self.store = self.distributed.TCPStore(at["ip"], at["port"], is_master=False, timeout=_TIMEOUT)
        self.distributed.init_process_group(
            self.backend,
            store=self.store,
            rank=self.spec["rank"],
            world_size=self.spec["ranks"],
            timeout=_TIMEOUT,
        )
        return {}

    def start(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Values are checked before and after the timed loop, which itself only reduces."""
        values = self.torch.zeros(
            self.spec["message_bytes"] // 4, dtype=self.torch.float32, device=self.device
        )
        wrong = sum(self._checked_round(values, salt) for salt in range(_WARM_UPS))
        # Zeros stay zeros, where repeated sums of anything else would overflow.
        values.zero_()
        self._reduce(values[:1], 1)
        started_s = time.perf_counter()
        self._reduce(values, self.spec["iterations"])
        time_us = (time.perf_counter() - started_s) * 1e6 / self.spec["iterations"]
        wrong += int(self.torch.count_nonzero(values)) + self._checked_round(values, _WARM_UPS)
        result = {"time_us": time_us, "wrong_values": wrong}
        return {"iterations": self.spec["iterations"], "collective": result}

    def _reduce(self, values: Any, times: int) -> None:
        for _ in range(times):
            self.distributed.all_reduce(values)
        if self.accelerator:
            self.accelerator.synchronize()

    def _checked_round(self, values: Any, salt: int) -> int:
        """How many values are wrong. Each depends on its position, its rank and the round."""

        def part(rank: int) -> list[int]:
            return [(position + rank + salt) % _PERIOD + 1 for position in range(_PERIOD)]

        def tiled(period: list[int]) -> Any:
            tile = self.torch.tensor(period, dtype=values.dtype, device=self.device)
            return tile.repeat(len(values) // _PERIOD + 1)[: len(values)]

        values.copy_(tiled(part(self.spec["rank"])))
        self._reduce(values, 1)
        expected = [sum(column) for column in zip(*map(part, range(self.spec["ranks"])))]
        return int(self.torch.count_nonzero(values != tiled(expected)))
