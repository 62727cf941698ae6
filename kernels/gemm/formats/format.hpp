// What a format's header builds on. table.hpp says what it must define.
#pragma once

#include <cstdint>

#include "nibblebench/core/quantized.hpp"
#include "nibblebench/gemm/formats/traits.hpp"
#include "nibblebench/gemm/layout.hpp"
#include "nibblebench/gemm/params.hpp"
#include "nibblebench/gemm/source.hpp"

#ifdef __CUDACC__
#include "nibblebench/gemm/epilogue/epilogue.cuh"
#include "nibblebench/gemm/mainloop/gemv_operands.cuh"
#include "nibblebench/gemm/mainloop/mma.cuh"
#include "nibblebench/ptx/bits.cuh"
#endif

namespace nibblebench::gemm {

using quant::Affine;
using quant::Rounding;

template <class... Types>
struct TypeList {};

/// A format's account of one layout.
struct Geometry {
  int tile_bytes = 0;
  bool channel_scales = false;  ///< They follow the tiles, in f32, and apply to the accumulators.
  float gain = 1;               ///< The decoded weights are this many times too small.
  Rounding rounding = Rounding::none;
  DecodeParams decode;
};

/// One lane's share of one weight tile, for a packer to fill: channels 2g and 2g + 1 of its warp tile, where
/// lane = 4g + t. They are rows g and g + 8 of an MMA's operand, so a lane's accumulators are neighbours in y.
struct LaneShare {
  const Source& source;
  const Layout& layout;
  const DecodeParams& decode;
  std::uint8_t* tile;
  const float* channel_scales;  ///< Of the lane's two, where the format has them.
  std::int64_t channel;
  std::int64_t first_input;  ///< Of the k-tile.
  int t;

  [[nodiscard]] NIBBLEBENCH_HOST_DEVICE int pair() const { return static_cast<int>(channel % kTileChannels / 2); }
  [[nodiscard]] NIBBLEBENCH_HOST_DEVICE int warp() const { return pair() / 8; }
  [[nodiscard]] NIBBLEBENCH_HOST_DEVICE int g() const { return pair() % 8; }
  [[nodiscard]] NIBBLEBENCH_HOST_DEVICE int lane() const { return 4 * g() + t; }

  template <class Word = std::uint32_t>
  [[nodiscard]] NIBBLEBENCH_HOST_DEVICE Word& at(int offset) const {
    return *reinterpret_cast<Word*>(tile + offset);
  }
};

/// The defaults of the optional parts.
struct BasicFormat {
  static constexpr bool has_prescale(const Layout& /*layout*/) { return false; }

  NIBBLEBENCH_HOST_DEVICE static int least_prescale(const Source& /*source*/, const Layout& /*layout*/,
                                                    std::int64_t /*channel*/) {
    return 0;
  }

  NIBBLEBENCH_HOST_DEVICE static bool suits_prescale(const Source& /*source*/, const Layout& /*layout*/,
                                                     std::int64_t /*channel*/) {
    return false;
  }

  NIBBLEBENCH_HOST_DEVICE static float channel_scale(const Source& source, const Layout& layout, std::int64_t channel) {
    return source.global_scale(channel, layout.format.group > 0 ? 1 : source.affine(channel, 0).scale);
  }
};

constexpr int kKTileValues = kKTileBytes / 2;  ///< The inputs in a k-tile of 16-bit x.
constexpr int kMmaValues = kKTileValues / kKTileMmas;
constexpr int kKBlockValues = kKTileValues / kKBlocks;

NIBBLEBENCH_HOST_DEVICE constexpr std::uint32_t both_halves(std::uint32_t half) { return half * 0x10001U; }

NIBBLEBENCH_HOST_DEVICE constexpr std::uint32_t half_bits(DType dtype, float value) {
  return dtype == DType::f16 ? f16_from_float(value) : bf16_from_float(value);
}

/// Whether x holds values of this type.
constexpr bool takes_values(const Layout& layout, DType dtype) {
  return layout.input == Input::values && layout.dtype == dtype;
}

#ifdef __CUDACC__
template <DType Type>
using Half = std::conditional_t<Type == DType::f16, __half, __nv_bfloat16>;

/// A tile is in shared memory for the main loops, and in global memory for the GEMV.
template <class Words>
__device__ inline Words read(std::uint32_t address) {
  return ptx::ld_shared<Words>(address);
}

template <class Words>
__device__ inline Words read(const std::uint8_t* address) {
  return ptx::ld_global_no_allocate<Words>(address);
}
#endif

}  // namespace nibblebench::gemm
