// A lane's operands in the GEMV, which go straight from global memory to registers. A decoder's GemvWeights has:
//
//   Inputs<TokenTiles>             the GemvInputs that match its order of inputs
//   GemvWeights(params, start)
//   load_next(k_tiles_apart)       loads a k-tile, and moves on
//   multiply(acc, inputs)
//   ScalingSums                    optional: the same, but it scales each group's sums and not its weights
#pragma once

#include <cstdint>

#include "nibblebench/gemm/params.hpp"
#include "nibblebench/ptx/half2.cuh"
#include "nibblebench/ptx/ld_st.cuh"
#include "nibblebench/ptx/warp.cuh"

namespace nibblebench::gemm {

/// Where a lane's walk through the weights begins.
struct GemvStart {
  int expert;
  int channel_tile;
  int warp;  ///< Its first warp tile in that.
  int k_tile;
  int lane;

  [[nodiscard]] __device__ int weight_tile(const Params& params) const {
    return expert * params.tiles.channel_tiles + channel_tile;
  }
};

/// The scales of a lane's two tokens for one block of K, and 0 for a token or a block that is not there.
__device__ inline float2 token_scales_at(const BlockScales& scales, int token, int end_token, int block) {
  const auto of = [&](int index) {
    const bool present = index < end_token && block < scales.blocks;
    return __uint_as_float(ptx::ld_global_or_zero<std::uint32_t>(scales.of_token(index, block), present));
  };
  return {of(token), of(token + 1)};
}

/// One k-tile of x: lane (g, t) has token g of every eight, and the four lanes take `LaneBytes` in turn. It is 0 past
/// the edges.
template <class Words, int LaneBytes, int TokenTiles, bool InBlocks = false>
class GemvInputs {
 public:
  static constexpr int kLoads = kKTileBytes / 4 / sizeof(Words);

  Words words[TokenTiles][kLoads];
  float2 scales[TokenTiles][2];  ///< With block scales: for the tokens of the lane's accumulators, by block.

  __device__ GemvInputs(const Params& params, int first_token, int end_token, int k_tile, int lane)
      : block_scales_(params.block_scales),
        tile_stride_(8 * params.x.stride),
        scaled_token_(first_token + lane % 4 * 2),
        end_token_(end_token),
        block_(2 * k_tile) {
    const int token = first_token + lane / 4;
    const int column = (k_tile * kKTileBytes + lane % 4 * LaneBytes) / 2;
    next_ = static_cast<const std::uint16_t*>(params.x.data) + token * params.x.stride + column;
#pragma unroll
    for (int tile = 0; tile < TokenTiles; ++tile) {
      columns_left_[tile] = token + 8 * tile < end_token ? static_cast<int>(params.x.cols) - column : 0;
    }
  }

  __device__ void load_next(int k_tiles_apart) {
    constexpr int kRun = LaneBytes / sizeof(Words);
    const int apart = k_tiles_apart * (kKTileBytes / 2);
#pragma unroll
    for (int tile = 0; tile < TokenTiles; ++tile) {
#pragma unroll
      for (int i = 0; i < kLoads; ++i) {
        const int column = (i / kRun * 4 * LaneBytes + i % kRun * static_cast<int>(sizeof(Words))) / 2;
        words[tile][i] =
            ptx::ld_global_or_zero<Words>(next_ + tile * tile_stride_ + column, column < columns_left_[tile]);
      }
      columns_left_[tile] -= apart;
#pragma unroll
      for (int i = 0; InBlocks && i < 2; ++i) {
        scales[tile][i] = token_scales_at(block_scales_, scaled_token_ + 8 * tile, end_token_, block_ + i);
      }
    }
    next_ += static_cast<unsigned>(apart);
    block_ += 2 * k_tiles_apart;
  }

 private:
  const BlockScales& block_scales_;
  const std::uint16_t* next_;
  std::int64_t tile_stride_;
  int columns_left_[TokenTiles];
  int scaled_token_;
  int end_token_;
  int block_;
};

/// GemvWeights for a decoder whose WarpTile can also load from global memory, as `Tile`.
template <class Mma, class Tile, int WarpTiles>
class WordGemv {
 public:
  template <int TokenTiles>
  using Inputs = GemvInputs<std::uint32_t, 4, TokenTiles>;

  __device__ WordGemv(const Params& params, const GemvStart& start)
      : next_(params.weights + params.tiles.offset(start.weight_tile(params), start.k_tile)),
        tile_bytes_(params.tiles.tile_bytes),
        tiles_{{params.decode, start.warp, start.lane}, {params.decode, start.warp + 1, start.lane}} {}

  __device__ void load_next(int k_tiles_apart) {
#pragma unroll
    for (int w = 0; w < WarpTiles; ++w) tiles_[w].load(next_);
    next_ += static_cast<unsigned>(k_tiles_apart * tile_bytes_);
  }

  template <int TokenTiles>
  __device__ void multiply(typename Mma::Accumulator (&acc)[WarpTiles][TokenTiles][4],
                           const Inputs<TokenTiles>& x) const {
#pragma unroll
    for (int i = 0; i < kKBlocks * WarpTiles; ++i) {
      const int k_block = i / WarpTiles;
      const typename Mma::Operand a = tiles_[i % WarpTiles].decode(k_block);
#pragma unroll
      for (int tile = 0; tile < TokenTiles; ++tile) {
        const std::uint32_t* words = x.words[tile] + 4 * k_block;
        Mma::run(acc[i % WarpTiles][tile], a, {words[0], words[1], words[2], words[3]});
      }
    }
  }

 private:
  const std::uint8_t* next_;
  int tile_bytes_;
  Tile tiles_[2];
};

}  // namespace nibblebench::gemm
