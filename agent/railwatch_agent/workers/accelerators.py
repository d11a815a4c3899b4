"""Points torch at one accelerator."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from railwatch_agent.workers import cuda_start
else:
    import cuda_start


def choose(torch: Any, kind: str, info: dict[str, str]) -> tuple[Any, str]:
    """Returns torch's module for the accelerator and its device name. With no kind, None and the CPU."""
    if kind == "gpu":
        # CUDA numbers GPUs in another order than NVML does.
        os.environ["CUDA_VISIBLE_DEVICES"] = info["uuid"]
        cuda_start.start(torch)
        module = torch.cuda
        name = "cuda:0"
    elif kind == "npu":
        import torch_npu  # noqa: F401

        module = torch.npu
        name = f"npu:{int(info['logic_id'])}"
    else:
        return None, "cpu"
    module.set_device(name)
    return module, name
