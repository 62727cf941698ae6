// The decoder of folding.hpp.
#include "nibblebench/common/cuda/int4_decode.cuh"
#include "nibblebench/common/pipeline/wgmma_kernel_sm90.cuh"
#include "nibblebench/linear/cuda/half_formats.cuh"

namespace nibblebench::linear::cuda {
namespace {

using T = __nv_bfloat16;

template <int Bits>
struct FoldedFormat : NarrowFormat<T, Bits> {
  using Base = NarrowFormat<T, Bits>;
  using Finish = cuda::Finish<T, kFoldedGainExponent>;

  class Strip : public Base::Strip {
   public:
    using Base::Strip::Strip;

    [[nodiscard]] __device__ typename Base::Multiply::Operand decode(int quarter) const {
      const uint2 set = this->sets_[quarter];
      typename Base::Multiply::Operand a;
#pragma unroll
      for (int i = 0; i < kQuarterSlices * kSlicePairs; ++i) {
        const Field field = NarrowCodes<Bits>::get(this->words_, quarter * kQuarterSlices * kSlicePairs + i);
        const Pair<T> group = as_pair<T>(i % 2 == 0 ? set.x : set.y);
        // The stored scale is for the lowest position that the row's codes have.
        const int above = field.position - i % 2 * Bits;
        const Pair<T> scale =
            above == 0 ? both_low(group) : __hmul2_rn(both_low(group), as_pair<T>(both_halves((127 - above) << 7)));
        const std::uint32_t codes = field.bits & both_halves((1U << Bits) - 1) << field.position;
        a.registers[i / kSlicePairs][i % kSlicePairs] = as_bits(__hfma2(as_pair<T>(codes), scale, both_high(group)));
      }
      return a;
    }
  };
};

}  // namespace

void launch_wgmma_folded(const Call& call, Stream stream) {
  with_narrow_width(call.packing.bits, [&]<int Bits>() {
    pipeline::launch_wgmma<FoldedFormat<Bits>>(call.info, call.operands, call.parameters, call.tiling, stream);
  });
}

}  // namespace nibblebench::linear::cuda
