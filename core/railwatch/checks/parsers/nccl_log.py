"""What NCCL's log says about its network, from the lines of src/init.cc and src/transport/net.cc."""

import re

_SOCKETS = re.compile(r"NCCL INFO (?:Using network Socket|.* via NET/Socket)")
# Only receiving counts: on older GPUs NCCL chooses to send from host memory.
_RECEIVES = re.compile(r"-> (\d+)\[\w+\] \[receive\] via NET/(.*)")


def on_sockets(log: str) -> bool:
    return bool(_SOCKETS.search(log))


def without_gpudirect(log: str) -> bool:
    """Whether a rank receives by RDMA, and on none of its channels straight into the GPU's memory."""
    channels = [(rank, path) for rank, path in _RECEIVES.findall(log) if not path.startswith("Socket")]
    direct = {rank for rank, path in channels if "/GDRDMA" in path}
    return any(rank not in direct for rank, _ in channels)
