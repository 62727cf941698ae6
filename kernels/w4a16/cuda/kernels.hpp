// The GPU kernels' launchers. Their caller has checked the arguments, and that the tiling is legal.
#pragma once

#include <cstdint>

#include "nibblebench/common/pipeline/tiling.hpp"
#include "nibblebench/w4a16/cuda/block_layout.hpp"

namespace nibblebench::w4a16::cuda {

struct Parameters {
  const void* bias;  ///< May be null.
  int scale_sets;
  bool integer_zero;
  int prescale;
};

struct Call {
  pipeline::Operands operands;
  Parameters parameters;
  pipeline::Tiling tiling;
  Stream stream;
};

/// Several sets of scales take registers that six warpgroups do not have.
constexpr int most_groups(bool small_groups) { return small_groups ? 4 : 6; }

constexpr pipeline::DecoderSize decoder_size(bool prescaled, bool small_groups) {
  if (prescaled) return pipeline::DecoderSize::small;
  return small_groups ? pipeline::DecoderSize::large : pipeline::DecoderSize::medium;
}

void launch_gemv(const Call& call);
void launch_mma(const Call& call);
void launch_wgmma(const DeviceInfo& info, const Call& call);

/// to[m, k] = x[m, order[k]] for k < `inputs`, and 0 beyond or where order[k] is negative. A null order is the
/// identity. `to` has aligned rows.
void launch_gather(ConstView x, const std::int32_t* order, std::int64_t inputs, View to, Stream stream);

}  // namespace nibblebench::w4a16::cuda
