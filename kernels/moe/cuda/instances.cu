// One shard of the experts' products that every GPU runs.
#include "nibblebench/gemm/formats/table.hpp"
#include "nibblebench/gemm/mainloop/routed_gemv.cuh"
#include "nibblebench/gemm/mainloop/sm80.cuh"
#include "nibblebench/gemm/scheduler/grouped.cuh"
#include "nibblebench/moe/cuda/kernels.hpp"

namespace nibblebench::moe::cuda {

template <>
const void* sm80_kernel<NIBBLEBENCH_SHARD>(const gemm::KernelKey& key) {
  using namespace gemm;
  return in_shard<NIBBLEBENCH_SHARD, NIBBLEBENCH_SM80_SHARDS>(key.decoder, [&]<class Format>() -> const void* {
    if constexpr (has_routed_gemv(Format::kTraits)) {
      const auto gemv_of = [&]<class F>() {
        return reinterpret_cast<const void*>(key.tiling.channels == kWarpChannels ? routed_gemv<F, 1>
                                                                                  : routed_gemv<F, 2>);
      };
      if constexpr (Format::kTraits.gemv_scales_sums) {
        if (key.tiling.kernel == Kernel::gemv && key.scales_sums)
          return gemv_of.template operator()<ScalingSums<Format>>();
      }
      if (key.tiling.kernel == Kernel::gemv) return gemv_of.template operator()<Format>();
    }
    if constexpr (Format::kTraits.experts) {
      using E = ExpertEpilogue<typename Format::Output>;
      constexpr int kTokens = grouped_mma_tokens(Format::kTraits.row_major);
      return reinterpret_cast<const void*>(sm80_gemm<Format, E, BlockPerGroupedTile, kTokens>);
    }
    return nullptr;
  });
}

}  // namespace nibblebench::moe::cuda
