"""Which kernels count as communication, and what is said when none does."""

import pytest

from railwatch.jobs.profiles import summary
from railwatch.jobs.profiles.model import OpKind
from railwatch.jobs.traces import kernels
from railwatch.jobs.traces.profile import Profile
from railwatch_tui.text.jobs import summary as summary_text
from tests.support import traces

COMMUNICATING = """\
ncclDevKernel_AllReduce_Sum_bf16_RING_LL(ncclDevKernelArgsStorage<4096ul>)
void rccl_main_kernel<false>(ncclDevComm*, unsigned long, ncclWork*) [clone .kd]
_Z42ncclKernel_SendRecv_RING_SIMPLE_Sum_int8_tP11ncclDevCommmP8ncclWork
mscclKernel_Sum_half_Simple_false(ncclDevComm*, mscclAlgo*, mscclWork*)
void mscclpp::executionKernel<__half, mscclpp::LL16Packet>(int, __half*)
void mscclpp::collective::allreduceNvlsPacket<float>(float*)
void allreduce7<__half>(__half*, __half*, __half*, mscclpp::MemoryChannelDeviceHandle*)
void (anonymous namespace)::multimem_all_reduce_kernel<c10::Half, 16>(c10::Half*, unsigned long)
void (anonymous namespace)::two_shot_all_reduce_kernel_inplace<c10::BFloat16, 16, 2>(c10::BFloat16**)
c10d::symmetric_memory::barrier_kernel(unsigned int**, int, int, int, unsigned long)
c10d::nvshmem_extension::allToAllV(void*, void*, long*, unsigned long, int)
void dpsk::ep::internode::dispatch<false, 4, false, 4>(int4*, float*, long*)
void deep_ep::legacy::internode_ll::combine<false, 7168>(void*)
void deep_ep::elastic::hybrid_dispatch_impl<true>(void*)
void (anonymous namespace)::dispatchKernel<10u, true, true>(int*, unsigned long, std::byte*, unsigned long)
void (anonymous namespace)::combineKernel<__half>(__half*, unsigned long, unsigned int const*, std::byte*)
void mori::moe::EpCombineInterNodeV1Kernel<float>(mori::moe::EpDispatchCombineArgs<float>)
void tensorrt_llm::_v1::kernels::ar_fusion::allreduce_fusion_kernel_oneshot_lamport<__half, 2>(Params)
void flashinfer::trtllm_mnnvl_allreduce::twoshotAllreduceKernel<8, float>(float*)
void tensorrt_llm::kernels::moe_alltoall::moeA2ADispatchKernel<8>(int const*)
void vllm::cross_device_reduce_1stage<__nv_bfloat16, 8>(vllm::RankData*)
_ZN5aiter26cross_device_reduce_2stageIDF16bLi8EEEvPNS_8RankDataE
void quickreduce::allreduce_prototype_twoshot<Codec, __half>(__half const*)
void (anonymous namespace)::all_reduce_one_shot_push_kernel<__half, 4u, true>(AllReducePushData)
void sglang::allreduce_LL_1node<__half>(__half*)
void barrier_on_stream_kernel_threadgroup<(threadgroup_t)1>(int, int)
nvshmemi_signal_wait_until_on_stream_kernel(unsigned long volatile*, int, unsigned long)
nvshmemi_proxy_rma_entrypoint_blocking(void*, void*)
void userbuffers_fp16_sum_inplace_gpu_mc_rs_oop<8>(int, int)
kuserbuffers_pushrecv(int, int, int, int, int*, int*)
""".splitlines()
COMPUTING = """\
triton_poi_fused_add_all_reduce_0
void dpsk::ep::cuda::get_dispatch_layout<256, 32, 8>(long const*)
void deep_ep::elastic::combine_reduce_epilogue_impl<true>(void*)
void dpsk::grouped_gemm::cuda::utils::transpose<float>(float*)
void flashinfer::trtllm_allreduce::reduce_fusion::rms_norm_kernel<__half>(AllReduceParams<__half>)
void flashinfer::trtllm_alltoall::moeLocalGatherDevice<8>(int)
void tensorrt_llm::kernels::moe_alltoall::moeA2APrepareCombineKernel<8>(int)
void transformer_engine::dispatch::fp8::cast_fp8_gated_kernel<float>(float*)
void reduce_fp8_in_bf16_out_cuda<__nv_fp8_e4m3>(void*)
void nvshmemi_init_array_kernel<long>(long*, int, long)
void at::native::reduce_kernel<512, 1>(at::native::ReduceOp<float>)
void at::native::_scatter_gather_elementwise_kernel<128, 4>(int)
void flash::flash_fwd_splitkv_combine_kernel<Traits>(Params)
void combineKernel<float>(float*, float const*, int)
void my::broadcast_kernel<float>(float*)
void barrier_kernel(int*)
void gemm<deep_ep::Config, ncclKernelTag>(float*)
_Z
""".splitlines()


def summarized(folder, kernel, compute_ms=(50, 90), tail=(), step=None):
    """Each rank computes, and then waits in `kernel` for the other."""
    for rank, own_ms in enumerate(compute_ms):
        path = traces.kineto(folder, rank, [[("compute", own_ms), ("send", 100 - own_ms), *tail]], 2)
        path.write_text(path.read_text().replace("ncclDevKernel_SendRecv", kernel))
    profile = Profile(folder)
    return summary.summary(profile.job, profile.layout, step)


def text(document):
    return " ".join(" ".join(map(str, summary_text.findings(document, 100))).split())


@pytest.mark.parametrize("name", COMMUNICATING)
def test_a_communication_kernel_is_recognized(name):
    assert kernels.classify(name) == (OpKind.COLLECTIVE, "COMMUNICATION", False)


@pytest.mark.parametrize("name", COMPUTING)
def test_a_kernel_that_only_looks_similar_computes(name):
    assert kernels.classify(name) == (OpKind.COMPUTE, "KERNEL", False)


def test_every_rule_has_an_example_but_for_pipelines():
    functions = [kernels.function_of(name) for name in COMMUNICATING]
    unmatched = [
        (rule.library, rule.kind)
        for rule in kernels.RULES
        if not any(map(kernels._pattern(rule.functions).fullmatch, functions))
    ]
    assert unmatched == [("DeepEP", OpKind.SEND), ("DeepEP", OpKind.RECEIVE)]


def test_deepeps_pipeline_kernels_make_a_bubble_and_blame_no_one(tmp_path):
    found = summarized(tmp_path, "void deep_ep::elastic::pp_recv_impl<4>(void*)")
    assert [row.bubble_us for row in found.ranks] == [50_000, 10_000] and not found.slow_ranks


def test_the_straggler_is_found_by_its_wait_in_another_librarys_kernel(tmp_path):
    found = summarized(tmp_path, "void dpsk::ep::internode::combine<4>(int4*)")
    assert [(each.rank, each.cause, each.lost_us) for each in found.slow_ranks] == [(1, "compute", 40_000)]
    assert (found.outcome, found.unknown_because) == ("found", None)


def test_a_balanced_job_gets_an_all_clear(tmp_path):
    found = summarized(tmp_path, "mscclKernel_Sum_half_LL", (90, 90))
    assert (found.outcome, found.unknown_because, text(found)) == ("none", None, "No straggler found.")


@pytest.mark.parametrize("step", [None, 0])
def test_no_recognized_communication_is_no_all_clear(tmp_path, step):
    found = summarized(tmp_path, "exchange_v2", step=step)
    assert (found.outcome, found.findings, found.uncompared_ranks) == ("unknown", [], [0, 1])
    assert found.unknown_because.startswith("No communication was recognized on any rank")
    assert text(found) == f"? Whether there is a straggler is unknown {found.unknown_because}"


def test_a_little_nccl_beside_an_unknown_all_reduce_is_no_all_clear(tmp_path):
    found = summarized(tmp_path, "void acme::ring_allreduce<float>(float*)", tail=[("dp", 1)])
    assert (found.outcome, found.uncompared_ranks) == ("unknown", [])
    assert found.unknown_because.startswith("The kernel acme::ring_allreduce runs for 50.0 ms on rank 0.")
    assert summarized(tmp_path, "ring_allreduce", (99, 99), tail=[("dp", 1)]).outcome == "none"


def test_a_rank_with_no_communication_is_not_blamed_for_waiting_least(tmp_path):
    for rank in range(3):
        traces.kineto(tmp_path, rank, [[("compute", 50), ("compute" if rank == 2 else "dp", 40)]], 3)
    profile = Profile(tmp_path)
    found = summary.summary(profile.job, profile.layout, None)
    assert (found.outcome, found.slow_ranks, found.uncompared_ranks) == ("unknown", [], [2])
    assert "No communication was recognized on rank 2" in text(found)
