"""Tells from a GPU kernel's name whether it communicates.

A rule matches the kernel's function, and not its template arguments, because a compute kernel can take a
communication library's types. Names are listed one by one wherever a library also has kernels that work on
one device only. Words alone prove nothing: torch.compile calls the kernel that adds to the result of an
all-reduce `triton_poi_fused_add_all_reduce_0`.
"""

import functools
import re
from typing import NamedTuple

from railwatch.jobs.profiles.model import OpKind


class KernelRule(NamedTuple):
    """Kernels that exchange data with other ranks, or wait for them."""

    library: str
    # Regular expressions. One must match a whole function name, with as many namespaces as it needs.
    functions: tuple[str, ...]
    # A regular expression to find in the parameters, where other programs could use the same function name.
    parameters: str = ""
    kind: OpKind = OpKind.COLLECTIVE


# The first that matches decides. Each comment says where the library defines these kernels.
RULES = (
    KernelRule("NCCL, RCCL, HCCL", (r"(nccl|rccl|hccl).*",)),
    # msccl_kernel.h
    KernelRule("MSCCL", (r"mscclKernel_\w+",)),
    # execution_kernel.hpp and src/ext/collectives. Version 0.7 has them in apps/nccl, with no namespace.
    KernelRule("MSCCL++", (r"mscclpp::executionKernel", r"mscclpp::collective::all(reduce|gather)\w*")),
    KernelRule("MSCCL++", (r"(allreduce|allgather|broadcast)\w*",), parameters="mscclpp"),
    # torch/csrc/distributed/c10d/symm_mem
    KernelRule(
        "PyTorch symmetric memory",
        (
            r"multimem_(all_reduce|one_shot_all_reduce|all_gather)_kernel",
            r"(one|two)_shot_all_reduce_kernel(_inplace)?",
            r"symmetric_memory::(barrier|put_signal|wait_signal)_kernel",
            r"allToAllV(_2d)?",
            r"exchangeSplitAndOffset(_2d)?",
        ),
    ),
    # csrc/kernels and deep_ep/impls. DeepSeek's published traces have the namespace dpsk::ep.
    KernelRule("DeepEP", (r"deep_ep::elastic::pp_send_impl",), kind=OpKind.SEND),
    KernelRule("DeepEP", (r"deep_ep::elastic::pp_recv_impl",), kind=OpKind.RECEIVE),
    KernelRule("DeepEP", (r"(deep_ep|dpsk::ep)::.+",)),
    # csrc/all_to_all
    KernelRule("pplx-kernels", ("dispatchKernel",), parameters=r"\(int\*, unsigned long, std::byte\*"),
    KernelRule(
        "pplx-kernels", ("combineKernel",), parameters=r"\*, unsigned long, unsigned int.*std::byte\*"
    ),
    # EpDispatchCombineArgs is the parameter of each.
    KernelRule("MoRI", (r"Ep(Dispatch|Combine)(Intra|Inter)Node\w*",)),
    # include/flashinfer/comm, much of which comes from TensorRT-LLM's kernels/communicationKernels.
    KernelRule(
        "FlashInfer, TensorRT-LLM",
        (
            r"(moereduce_|moefinalize_)?allreduce_fusion_kernel_\w+",
            r"(one|two)ShotAllReduceKernel",
            r"(lamport_style_)?one_shot_(prenorm_)?all_reduce_norm_kernel",
            r"oneshotAllreduceFusionKernel",
            r"twoshotAllreduceKernel",
            # The second half of the two-shot all-reduce: it waits for the other ranks' parts.
            r"rmsNormLamport",
            r"moeAllToAllKernel",
            r"moeA2A(Dispatch|Combine)Kernel",
            r"moe_prepare::(computeCountAndIndice|allToAllMetadata)Device",
            r"mixed_comm::\w*(allreduce|allgather|reducescatter)_kernel",
            r"pcie_ipc::\w+_kernel",
            r"ulysses_a2a_kernel",
        ),
    ),
    # Their custom all-reduce, QuickReduce, and SGLang's mscclpp_allreduce.cuh.
    KernelRule(
        "vLLM, SGLang, AITER",
        (
            r"cross_device_reduce\w*",
            r"all_reduce_(one|two)_shot(_push)?_kernel",
            r"allreduce_prototype_twoshot",
            r"allreduce_LL_[12]node",
        ),
    ),
    # nvshmemi_h_to_d_coll_defs.cuh, and its neighbors for rma and sync.
    KernelRule(
        "NVSHMEM",
        (
            r"(alltoall|barrier|broadcast|fcollect|rdxn|reducescatter|sync)_on_stream_kernel(_threadgroup)?",
            r"nvshmemi_proxy_\w+_entrypoint(_blocking)?",
            r"nvshmemi_\w+_on_stream_kernel",
            r"nvshmemi_(signal_op|reduce)_kernel",
        ),
    ),
    # userbuffers.cu and nvshmem_waitkernel.cu. Their sends and receives are steps of a ring collective.
    KernelRule(
        "TransformerEngine",
        (
            r"userbuffers_fp16_sum_inplace_gpu_\w+",
            r"kuserbuffers_((push|pull)\w+|inc)",
            r"wait_until_on_stream_and_reset",
        ),
    ),
)
# Functions that work on one device only, though a rule or `_SOUNDS_COLLECTIVE` would match them.
_LOCAL = (
    r"get_dispatch_layout",
    r"(dispatch_copy|combine_reduce)_epilogue_impl",
    r"(query|update|clean)_mask_buffer",
    r"moeA2A(Prepare|Sanitize)\w+",
    r"triton_(poi|red|per|tem|for)_\w+",
)
_SOUNDS_COLLECTIVE = r"(?i)all_?reduce|all_?gather|reduce_?scatter|all_?to_?all|a2a"
_COPY = re.compile(r"Memcpy|Memset|dma")
_STREAM_WAIT = re.compile(r"(Stream|Event|Context) (Sync|Wait)")
# Longer than any function name. A whole name with its template arguments can have many thousand characters.
_MAX_FUNCTION = 300


class Kernel(NamedTuple):
    """What a name says about the work on the device."""

    kind: OpKind
    core: str
    # It is counted as computing since no rule knows it, but its name suggests that it communicates.
    may_communicate: bool = False


@functools.lru_cache(maxsize=4096)
def classify(name: str) -> Kernel:
    if _COPY.match(name):
        return Kernel(OpKind.COPY, "MEMORY")
    if _STREAM_WAIT.match(name):
        return Kernel(OpKind.OTHER, "OTHER")
    function = function_of(name)
    if _pattern(_LOCAL).fullmatch(function):
        return Kernel(OpKind.COMPUTE, "KERNEL")
    for rule in RULES:
        if _pattern(rule.functions).fullmatch(function) and re.search(rule.parameters, name):
            return Kernel(rule.kind, "COMMUNICATION")
    # Helpers such as a normalization are in their collective's namespace, so only the last part counts.
    return Kernel(OpKind.COMPUTE, "KERNEL", bool(re.search(_SOUNDS_COLLECTIVE, function.rpartition("::")[2])))


@functools.cache
def _pattern(functions: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile(f"(?:.*::)?(?:{'|'.join(functions)})")


def function_of(name: str) -> str:
    """Such as vllm::cross_device_reduce_1stage: no return type, template arguments or parameters."""
    name = name[:_MAX_FUNCTION]
    if name.startswith("_Z"):
        return _demangled(name)
    name = name.replace("(anonymous namespace)::", "").removeprefix("void ")
    # ROCm's profiler adds " [clone .kd]" or ".kd".
    return name.partition("<")[0].partition("(")[0].partition(" [")[0].removesuffix(".kd")


def _demangled(name: str) -> str:
    """The profiler leaves a name mangled if it cannot decode a type in it. Each part follows its length."""
    is_nested = name.startswith("_ZN")
    rest = name[3:] if is_nested else name[2:]
    parts: list[str] = []
    while (length := re.match(r"L?([0-9]{1,3})", rest)) and (is_nested or not parts):
        end = length.end() + int(length[1])
        parts.append(rest[length.end() : end])
        rest = rest[end:]
    return "::".join(parts)
