// int8 or e4m3 weights, or unquantized experts, for x of the same type. They need no decoding, so they stay a row-major
// matrix, padded with zeros to whole tiles. Every kernel reads that, and so does cuBLASLt. Scales are per channel, or
// in blocks of 128x128.
//
// In shared memory a tile is two halves of 64 swizzled rows, in the order of the MMAs' operands.
#pragma once

#include "nibblebench/gemm/formats/lanes.hpp"

namespace nibblebench::gemm {

template <DType Type, bool InBlocks = false>
struct RowMajorDecoder;

template <DType Type>
struct WeightOnlyInt8Decoder;

struct RowMajor : BasicFormat {
  using Decoders =
      TypeList<RowMajorDecoder<DType::i8>, RowMajorDecoder<DType::e4m3>, RowMajorDecoder<DType::e4m3, true>,
               RowMajorDecoder<DType::f16>, RowMajorDecoder<DType::bf16>, WeightOnlyInt8Decoder<DType::f16>,
               WeightOnlyInt8Decoder<DType::bf16>>;

  static constexpr bool holds(const Layout& layout) {
    const Format& format = layout.format;
    if (layout.is_dense(Code::unquantized)) return layout.routed && layout.input == Input::values;
    if (layout.is_dense(Code::integer)) return format.bits == 8 && layout.input == Input::int8;
    const bool in_blocks = format.group == kScaleBlock && format.block_rows == kScaleBlock;
    return layout.is_dense(Code::e4m3) && layout.input == Input::e4m3 && (format.group < 0 || in_blocks);
  }

  NIBBLEBENCH_HOST_DEVICE static constexpr int element_bytes(const Layout& layout) {
    return layout.format.quantized() ? 1 : 2;
  }

  NIBBLEBENCH_HOST_DEVICE static constexpr std::int64_t pitch(const Layout& layout) {
    return round_up(layout.packed_k * element_bytes(layout), kKTileBytes);
  }

  static constexpr Geometry geometry(const Layout& layout) {
    return {kTileChannels * (layout.weight_only ? kKTileValues : kKTileBytes),
            layout.format.quantized() && layout.format.group < 0,
            layout.weight_only ? 1 / lanes::centred_unit(layout.dtype) : 1};
  }

  /// `share.tile` is the k-tile's place in the lane's first row.
  NIBBLEBENCH_HOST_DEVICE static void pack(const LaneShare& share) {
    const int size = element_bytes(share.layout);
    const std::uint32_t zero = share.layout.format.code == Code::integer ? 0x80 : 0;
    for (int i = 0; i < 2 * kKTileBytes / 16; ++i) {
      const std::int64_t channel = share.channel + i % 2;
      const int first = i / 2 * 16 + 4 * share.t;
      std::uint32_t word = 0;
      for (int byte = 0; byte < 4; byte += size) {
        const std::int64_t k = share.first_input + (first + byte) / size;
        if (share.source.input(channel, k) >= 0) word |= (share.source.code(channel, k) ^ zero) << (8 * byte);
      }
      *reinterpret_cast<std::uint32_t*>(share.tile + i % 2 * pitch(share.layout) + first) = word;
    }
  }
};

#ifdef __CUDACC__
/// For the GEMV: lane (g, t) takes vectors t, t + 4, … of its two rows.
template <int WarpTiles, int Vectors>
class RowVectors {
 public:
  __device__ RowVectors(const Params& params, const GemvStart& start)
      : pitch_(round_up(std::int64_t{params.tiles.k_tiles} * kBytes, kKTileBytes)),
        next_(params.weights +
              (std::int64_t{start.weight_tile(params)} * kTileChannels + start.warp * kWarpChannels +
               start.lane / 4 * 2) *
                  pitch_ +
              start.k_tile * kBytes + start.lane % 4 * 16) {}

  __device__ void load_next(int k_tiles_apart) {
#pragma unroll
    for (int i = 0; i < 2 * WarpTiles * Vectors; ++i) {
      const int row = i / Vectors;
      vectors_[row / 2][row % 2][i % Vectors] =
          ptx::ld_global_prefetch_line(next_ + (row / 2 * kWarpChannels + row % 2) * pitch_ + i % Vectors * 64);
    }
    next_ += static_cast<unsigned>(k_tiles_apart * kBytes);
  }

 protected:
  uint4 vectors_[WarpTiles][2][Vectors];

 private:
  static constexpr int kBytes = 64 * Vectors;

  std::int64_t pitch_;
  const std::uint8_t* next_;
};
#endif

template <DType Type, bool InBlocks>
struct RowMajorDecoder {
  static constexpr bool kBytes = size_of(Type) == 1;
  static constexpr DecoderTraits kTraits{.instructions = 2,
                                         .gemv = GemvLoads::vectors,
                                         .size = DecoderSize::bytes,
                                         .promotes = Type == DType::e4m3,
                                         .block_scales = InBlocks,
                                         .row_major = true,
                                         .experts = InBlocks || !kBytes,
                                         .experts_only = !kBytes};

  static constexpr bool decodes(const Layout& layout) {
    if (!layout.format.quantized()) return layout.dtype == Type;
    return (layout.format.code == Code::e4m3 ? DType::e4m3 : DType::i8) == Type &&
           (layout.format.group > 0) == InBlocks && !layout.weight_only;
  }

#ifdef __CUDACC__
  using Byte = std::conditional_t<Type == DType::e4m3, ptx::E4m3, std::int8_t>;
  using Mma = DenseMma<std::conditional_t<kBytes, Byte, Half<Type>>>;
  using Output = std::conditional_t<kBytes, AnyOutput, Half<Type>>;

  class WarpTile {
   public:
    __device__ WarpTile(const DecodeParams& /*params*/, int warp, int lane)
        : offset_(ptx::pinned(swizzled_offset(warp * kWarpChannels + lane % 16, lane / 16 * 16))) {}

    __device__ void load(std::uint32_t tile) { first_ = tile + offset_; }

    [[nodiscard]] __device__ typename Mma::Operand decode(int k_block) const {
      typename Mma::Operand a;
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        ptx::ldmatrix_x4(a.registers[i], (first_ ^ (k_block % 2 * 64 + i * 32)) + k_block / 2 * kTileChannels * 128);
      }
      return a;
    }

   private:
    std::uint32_t offset_;
    std::uint32_t first_ = 0;
  };

  template <int WarpTiles>
  class GemvWeights : public RowVectors<WarpTiles, kKBlocks> {
   public:
    template <int TokenTiles>
    using Inputs = GemvInputs<uint4, 16, TokenTiles, InBlocks>;

    __device__ GemvWeights(const Params& params, const GemvStart& start)
        : RowVectors<WarpTiles, kKBlocks>(params, start),
          next_scales_{params.block_scales.of_tile(start.expert, start.channel_tile, 0) + 2 * start.k_tile,
                       params.block_scales.of_tile(start.expert, start.channel_tile, 1) + 2 * start.k_tile} {}

    __device__ void load_next(int k_tiles_apart) {
      RowVectors<WarpTiles, kKBlocks>::load_next(k_tiles_apart);
#pragma unroll
      for (int parity = 0; InBlocks && parity < 2; ++parity) {
        scales_[parity] = __ldg(reinterpret_cast<const float2*>(next_scales_[parity]));
        next_scales_[parity] += 2 * k_tiles_apart;
      }
    }

    template <int TokenTiles>
    __device__ void multiply(typename Mma::Accumulator (&acc)[WarpTiles][TokenTiles][4],
                             const Inputs<TokenTiles>& x) const {
#pragma unroll
      for (int i = 0; i < kKBlocks * WarpTiles; ++i) {
        const int k_block = i / WarpTiles;
        const uint4& even = this->vectors_[i % WarpTiles][0][k_block];
        const uint4& odd = this->vectors_[i % WarpTiles][1][k_block];
        const typename Mma::Operand a{{{even.x, odd.x, even.y, odd.y}, {even.z, odd.z, even.w, odd.w}}};
#pragma unroll
        for (int tile = 0; tile < TokenTiles; ++tile) {
          const uint4& b = x.words[tile][k_block];
          if constexpr (InBlocks) {
            const float2 channels =
                k_block < 2 ? float2{scales_[0].x, scales_[1].x} : float2{scales_[0].y, scales_[1].y};
            Mma::run(acc[i % WarpTiles][tile], a, {b.x, b.y, b.z, b.w}, channels, x.scales[tile][k_block / 2]);
          } else {
            Mma::run(acc[i % WarpTiles][tile], a, {b.x, b.y, b.z, b.w});
          }
        }
      }
    }

   private:
    const float* next_scales_[2];
    float2 scales_[2] = {};  ///< By parity, for the k-tile's two blocks.
  };
#endif
};

/// For a layer that leaves a single token unquantized. Only the GEMV, which may take inputs in any order, can do that.
template <DType Type>
struct WeightOnlyInt8Decoder {
  static constexpr DecoderTraits kTraits{.instructions = 21,
                                         .widths = Widths::none,
                                         .gemv = GemvLoads::vectors,
                                         .size = DecoderSize::large,
                                         .row_major = true,
                                         .gemv_only = true};

  static constexpr bool decodes(const Layout& layout) { return layout.weight_only && layout.dtype == Type; }

#ifdef __CUDACC__
  using T = Half<Type>;
  using Mma = DenseMma<T>;
  using Output = T;

  template <int WarpTiles>
  class GemvWeights : public RowVectors<WarpTiles, 2> {
   public:
    template <int TokenTiles>
    using Inputs = GemvInputs<uint4, 32, TokenTiles>;
    using RowVectors<WarpTiles, 2>::RowVectors;

    template <int TokenTiles>
    __device__ void multiply(float (&acc)[WarpTiles][TokenTiles][4], const Inputs<TokenTiles>& x) const {
#pragma unroll
      for (int i = 0; i < 4 * WarpTiles; ++i) {
        const int eight = i / WarpTiles;
        typename Mma::Operand a;
#pragma unroll
        for (int j = 0; j < 8; ++j) {
          const std::uint32_t word = word_of(this->vectors_[i % WarpTiles][j % 2][eight / 2], eight % 2 * 2 + j / 4);
          a.registers[j / 4][j % 4] = numbers(word ^ 0x80808080, j / 2 % 2);
        }
#pragma unroll
        for (int tile = 0; tile < TokenTiles; ++tile) {
          const uint4& b = x.words[tile][eight];
          Mma::run(acc[i % WarpTiles][tile], a, {b.x, b.y, b.z, b.w});
        }
      }
    }

   private:
    /// Of the bytes in one half of the word.
    __device__ static std::uint32_t numbers(std::uint32_t word, int half) {
      constexpr std::uint32_t kNegatedZero = both_halves(half_bits(Type, -128 * lanes::centred_unit(Type)));
      const lanes::Field field{__byte_perm(word, 0, 0x3120), 8 * half};
      return as_bits(lanes::centre<T, true>(field, 8, as_pair<T>(kNegatedZero)));
    }
  };
#endif
};

}  // namespace nibblebench::gemm
