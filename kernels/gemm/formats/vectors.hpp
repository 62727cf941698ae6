// The layout of 4-bit codes, in which both the main loops and the GEMV load 16 bytes at a time.
//
// A lane needs `Words` words for each MMA: one for 16-bit x, and two for 8-bit. A vector is one such word of the four
// lanes that share a pair of channels. So ldmatrix hands a warp its operands with the inputs in their natural order,
// and a lane that instead loads a whole vector gets neighbouring inputs, which match a wide load of x.
#pragma once

#include "nibblebench/gemm/formats/format.hpp"

namespace nibblebench::gemm {

template <int Words>
struct VectorLayout {
  static constexpr int kQuadBytes = 32 * 16;  ///< One word of four MMAs, for all lanes.
  static constexpr int kWarpBytes = 2 * Words * kQuadBytes;
  static constexpr int kCodeBytes = kTileWarps * kWarpBytes;

  /// The XOR spreads the eight vectors of an MMA over all shared-memory banks.
  NIBBLEBENCH_HOST_DEVICE static constexpr int offset(int warp, int g, int mma, int word = 0) {
    return warp * kWarpBytes + (mma / 4 * Words + word) * kQuadBytes + (g * 4 + ((mma % 4) ^ (g / 2))) * 16;
  }

  NIBBLEBENCH_HOST_DEVICE static std::uint32_t& word_of(const LaneShare& share, int mma, int word = 0) {
    return share.at(offset(share.warp(), share.g(), mma, word) + 4 * share.t);
  }
};

#ifdef __CUDACC__
/// A decoder's WarpTile. `Scales` holds a lane's scales of one tile, and decodes with them:
///
///   Scales(params, warp, lane, mma, origin);   for MMA `mma` and later ones; addresses will be `origin` bytes too far
///   void load(tile);
///   void decode(mma, words, a);                `mma`, a constant once unrolled, counts from the one above
template <class Mma, int Words, class Scales>
class VectorTile {
 public:
  __device__ VectorTile(const DecodeParams& params, int warp, int lane)
      : codes_at_(ptx::pinned(Vectors::offset(warp, lane % 8, lane / 8))), scales_(params, warp, lane, 0, 0) {}

  __device__ void load(std::uint32_t tile) {
    scales_.load(tile);
#pragma unroll
    for (int i = 0; i < 2 * Words; ++i) ptx::ldmatrix_x4(words_[i], tile + codes_at_ + i * Vectors::kQuadBytes);
  }

  [[nodiscard]] __device__ typename Mma::Operand decode(int k_block) const {
    typename Mma::Operand a;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int mma = 2 * k_block + i;
      std::uint32_t words[Words];
#pragma unroll
      for (int word = 0; word < Words; ++word) words[word] = words_[mma / 4 * Words + word][mma % 4];
      scales_.decode(mma, words, a.registers[i]);
      if constexpr (requires { a.scales; }) a.scales[i] = scales_.factors(mma);
    }
    return a;
  }

 private:
  using Vectors = VectorLayout<Words>;

  std::uint32_t codes_at_;
  Scales scales_;
  std::uint32_t words_[2 * Words][4] = {};
};

/// A decoder's GemvWeights. Lane (g, t) takes the whole vectors of MMAs t and t + 4. With `ScalesSums`, where a
/// k-tile has one scale for each channel, it calls these instead of `decode`:
///
///   void centre(words, a);
///   float2 sum_scales();
template <class Mma, int Words, class Scales, int WarpTiles, bool ScalesSums = false>
class VectorGemv {
 public:
  using ScalingSums = VectorGemv<Mma, Words, Scales, WarpTiles, true>;
  template <int TokenTiles>
  using Inputs = GemvInputs<uint4, 32, TokenTiles>;

  __device__ VectorGemv(const Params& params, const GemvStart& start)
      : VectorGemv(params, start, Vectors::offset(start.warp, start.lane / 4, start.lane % 4)) {}

  __device__ void load_next(int k_tiles_apart) {
#pragma unroll
    for (int w = 0; w < WarpTiles; ++w) {
      scales_[w].load(next_);
#pragma unroll
      for (int i = 0; i < 2 * Words; ++i) {
        vectors_[w][i] = read<uint4>(next_ + w * Vectors::kWarpBytes + i * Vectors::kQuadBytes);
      }
    }
    next_ += static_cast<unsigned>(k_tiles_apart * tile_bytes_);
  }

  template <int TokenTiles>
  __device__ void multiply(typename Mma::Accumulator (&acc)[WarpTiles][TokenTiles][4],
                           const Inputs<TokenTiles>& x) const {
    if constexpr (ScalesSums) {
#pragma unroll
      for (int w = 0; w < WarpTiles; ++w) {
        float part[TokenTiles][4] = {};
#pragma unroll
        for (int i = 0; i < 4; ++i) multiply_two(part, x, w, i / 2, i % 2 * 2);
#pragma unroll
        for (int tile = 0; tile < TokenTiles; ++tile)
          promote(acc[w][tile], part[tile], scales_[w].sum_scales(), {1, 1});
      }
    } else {
#pragma unroll
      for (int i = 0; i < 4 * WarpTiles; ++i) {
        const int w = i / 2 % WarpTiles;
        multiply_two(acc[w], x, w, i / (2 * WarpTiles), i % 2 * 2);
      }
    }
  }

 private:
  using Vectors = VectorLayout<Words>;

  __device__ VectorGemv(const Params& params, const GemvStart& start, int origin)
      : next_(params.weights + params.tiles.offset(start.weight_tile(params), start.k_tile) + origin),
        tile_bytes_(params.tiles.tile_bytes),
        scales_{{params.decode, start.warp, start.lane, start.lane % 4, origin},
                {params.decode, start.warp + 1, start.lane, start.lane % 4, origin}} {}

  /// What the main loop gives to one lane covers a word of each of x's two vectors. So two lanes' worth make two MMAs,
  /// one for each vector.
  template <int TokenTiles>
  __device__ void multiply_two(typename Mma::Accumulator (&acc)[TokenTiles][4], const Inputs<TokenTiles>& x, int w,
                               int half, int first_lane) const {
    typename Mma::Operand a;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      std::uint32_t words[Words];
      std::uint32_t decoded[4];
#pragma unroll
      for (int word = 0; word < Words; ++word) words[word] = word_of(vectors_[w][half * Words + word], first_lane + i);
      if constexpr (ScalesSums) {
        scales_[w].centre(words, decoded);
      } else {
        scales_[w].decode(4 * half, words, decoded);
      }
#pragma unroll
      for (int j = 0; j < 4; ++j) a.registers[j / 2][2 * i + j % 2] = decoded[j];
    }
#pragma unroll
    for (int tile = 0; tile < TokenTiles; ++tile) {
      const uint4& low = x.words[tile][2 * half];
      const uint4& high = x.words[tile][2 * half + 1];
      Mma::run(acc[tile], a,
               {word_of(low, first_lane), word_of(low, first_lane + 1), word_of(high, first_lane),
                word_of(high, first_lane + 1)});
    }
  }

  const std::uint8_t* next_;
  int tile_bytes_;
  Scales scales_[2];
  uint4 vectors_[WarpTiles][2 * Words];
};
#endif

}  // namespace nibblebench::gemm
