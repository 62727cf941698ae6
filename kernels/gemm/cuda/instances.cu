// One shard of the kernels that every GPU runs.
#include "nibblebench/gemm/cuda/kernels.hpp"
#include "nibblebench/gemm/formats/table.hpp"
#include "nibblebench/gemm/mainloop/gemv.cuh"
#include "nibblebench/gemm/mainloop/sm80.cuh"

namespace nibblebench::gemm {
namespace {

template <class Format, int Channels, int Tokens>
const void* gemv_kernel() {
  if constexpr (has_gemv(Format::kTraits, Channels, Tokens)) {
    using E = Epilogue<typename Format::Output>;
    return reinterpret_cast<const void*>(gemv<Format, E, Channels / kWarpChannels, Tokens / 8>);
  }
  return nullptr;
}

template <class Format>
const void* kernel_of(const KernelKey& key) {
  using E = Epilogue<typename Format::Output>;
  const Tiling& tiling = key.tiling;
  if (tiling.kernel == Kernel::gemv) {
    if constexpr (Format::kTraits.gemv_scales_sums) {
      using F = ScalingSums<Format>;
      if (key.scales_sums) return tiling.channels == 16 ? gemv_kernel<F, 16, 8>() : gemv_kernel<F, 32, 8>();
    }
    if (tiling.channels == 16) return tiling.tokens == 8 ? gemv_kernel<Format, 16, 8>() : gemv_kernel<Format, 16, 16>();
    return tiling.tokens == 8 ? gemv_kernel<Format, 32, 8>() : gemv_kernel<Format, 32, 16>();
  }
  if constexpr (!Format::kTraits.gemv_only) {
    return reinterpret_cast<const void*>(tiling.tokens == 32 ? sm80_gemm<Format, E, BlockPerTile, 32>
                                                             : sm80_gemm<Format, E, BlockPerTile, 64>);
  }
  return nullptr;
}

}  // namespace

template <>
const void* sm80_kernel<NIBBLEBENCH_SHARD>(const KernelKey& key) {
  return in_shard<NIBBLEBENCH_SHARD, NIBBLEBENCH_SM80_SHARDS>(key.decoder, [&]<class Format>() -> const void* {
    if constexpr (!Format::kTraits.experts_only) return kernel_of<Format>(key);
    return nullptr;
  });
}

}  // namespace nibblebench::gemm
