// What every GPU kernel of the GEMM takes: y = epilogue(x·wᵀ).
//
// A weight tile is 64 channels by one k-tile, and a k-tile is 256 bytes of each token's x, whatever its type. Tiles are
// contiguous, so that one bulk copy fetches each, in the order [channel tile][k-tile]. What a tile holds is its
// format's own business: see formats/table.hpp.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "nibblebench/common/activation.hpp"
#include "nibblebench/common/divisor.hpp"
#include "nibblebench/common/gating.hpp"
#include "nibblebench/core/tensor.hpp"

namespace nibblebench::gemm {

constexpr int kTileChannels = 64;
constexpr int kWarpChannels = 16;  ///< A warp tile: one warp's share of a weight tile.
constexpr int kTileWarps = kTileChannels / kWarpChannels;
constexpr int kKTileBytes = 256;
constexpr int kKBlocks = 4;  ///< In a k-tile. Formats decode one at a time.
constexpr int kKBlockBytes = kKTileBytes / kKBlocks;
constexpr int kKTileMmas = 8;  ///< A dense MMA takes 32 bytes of x.

/// Where a byte lies in shared memory under the 128-byte swizzle: a row's 16-byte chunks are XORed with its number.
NIBBLEBENCH_HOST_DEVICE constexpr int swizzled_offset(int row, int byte) { return row * 128 + (byte ^ (row % 8 * 16)); }

struct WeightTiles {
  int channel_tiles = 0;  ///< Of one matrix.
  int k_tiles = 0;
  int tile_bytes = 0;  ///< A multiple of 16.

  bool operator==(const WeightTiles&) const = default;

  [[nodiscard]] NIBBLEBENCH_HOST_DEVICE constexpr std::int64_t offset(int channel_tile, int k_tile) const {
    return (std::int64_t{channel_tile} * k_tiles + k_tile) * tile_bytes;
  }

  /// From one channel to the next, where the weights are row-major instead.
  [[nodiscard]] NIBBLEBENCH_HOST_DEVICE constexpr std::int64_t pitch() const {
    return std::int64_t{k_tiles} * kKTileBytes;
  }

  [[nodiscard]] NIBBLEBENCH_HOST_DEVICE constexpr std::int64_t channels() const {
    return std::int64_t{channel_tiles} * kTileChannels;
  }

  [[nodiscard]] constexpr std::size_t bytes() const { return offset(channel_tiles, 0); }
};

/// What becomes of an accumulator: acc · gain · channel's scale · token's scale + bias, rounded; and then the gating,
/// or else the activation and the residual. Any pointer may be null.
struct EpilogueParams {
  const float* channel_scales = nullptr;  ///< Padded to whole tiles.
  const float* token_scales = nullptr;
  const void* bias = nullptr;  ///< In y's type.
  float gain = 1;
  DType dtype = DType::bf16;  ///< Of y.
  Activation activation = Activation::none;
  bool gates = false;  ///< A pair of y's columns is then a gate and its up value, and y's rows hold one value for both.
  const void* residual = nullptr;  ///< Like y, which it may be.
  std::int64_t residual_stride = 0;
  Gating gating;

  [[nodiscard]] NIBBLEBENCH_HOST_DEVICE constexpr bool is_affine() const {
    return activation == Activation::none && !gates && residual == nullptr;
  }
};

/// For a format's decoder. A set is one group's scales, and any offsets, for a tile's 64 channels.
struct DecodeParams {
  int bits = 0;
  int sets = 0;  ///< In a tile.
  int set_bytes = 0;

  /// A byte permutation of a channel's word in a set and `fixed_offsets`, which gives its zero and its shift.
  std::uint32_t offset_selector = 0;
  std::uint32_t fixed_offsets = 0;

  /// For each MMA of a k-tile, in bytes: how far its set lies past the first, and where two words of a stream of codes
  /// and the next two lie.
  std::array<std::uint32_t, kKTileMmas> set_offsets{};
  std::array<std::array<std::uint32_t, 2>, kKTileMmas> stream_offsets{};
  Divisor group;
};

/// Block FP8 has a scale for every 128 inputs: of each token, and of each 128 rows of a matrix.
struct BlockScales {
  const float* weights = nullptr;  ///< [rows of blocks, weight_stride], zero past K.
  const float* tokens = nullptr;
  int weight_stride = 0;
  int expert_rows = 0;  ///< Rows of blocks in each stacked matrix.
  bool gated = false;   ///< Its two interleaved matrices then alternate.
  int blocks = 0;       ///< Along K.
  std::int64_t token_stride = 0;
  std::int64_t block_stride = 0;

  /// Those of a tile's even or odd channels.
  [[nodiscard]] NIBBLEBENCH_HOST_DEVICE const float* of_tile(int expert, int channel_tile, int parity) const {
    const int row = gated ? channel_tile / 4 * 2 + parity : channel_tile / 2;
    return weights + (std::int64_t{expert} * expert_rows + row) * weight_stride;
  }

  [[nodiscard]] NIBBLEBENCH_HOST_DEVICE const float* of_token(std::int64_t token, int block) const {
    return tokens + token * token_stride + block * block_stride;
  }
};

/// An entry of the table of token tiles that the grouped kernels work through. It describes the tile's expert, whose
/// entries are neighbours.
struct alignas(16) ExpertRows {
  int expert;
  int first_row;  ///< Of y.
  int rows;
  int first_entry;
};

/// For the grouped kernels. The rows of y are sorted by expert, and its columns are padded to whole tiles.
struct Groups {
  const int* entry_count = nullptr;
  const ExpertRows* entries = nullptr;
  const int* x_rows = nullptr;  ///< The row of x for each of y. Null if they are the same.
  bool first_product = false;   ///< It follows the kernel that writes the table, and applies the gating.
};

/// The weights of the product after a GEMV that gates, as memory would idle between the two. As each block ends, it
/// asks L2 for one piece near the start of a run: of a row of tiles, or of an expert.
struct NextProduct {
  const std::uint8_t* weights = nullptr;
  std::int64_t pitch = 0;  ///< From one run to the next.
  int pieces = 0;          ///< Of each run.
  int piece_bytes = 0;     ///< A multiple of 16.

  /// For the first `bytes` of each run, which `blocks` blocks share.
  static NextProduct of(const std::uint8_t* weights, std::int64_t pitch, std::int64_t bytes, std::int64_t blocks) {
    const int piece_bytes = blocks > 0 ? static_cast<int>(bytes / blocks) & -16 : 0;
    return {weights, pitch, piece_bytes > 0 ? static_cast<int>(blocks) : 0, piece_bytes};
  }
};

struct Params {
  ConstView x;  ///< As 16-bit elements, with aligned rows.
  const std::uint8_t* weights = nullptr;
  WeightTiles tiles;
  View y;                     ///< f16 or bf16, with at least one row.
  void* workspace = nullptr;  ///< For stream-K, aligned to 16.
  EpilogueParams epilogue;
  DecodeParams decode;
  BlockScales block_scales;
  Groups groups;
};

}  // namespace nibblebench::gemm
