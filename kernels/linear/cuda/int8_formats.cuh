// Weights that are decoded to int8, for int8 activations. A quarter is four slices of a run.
#pragma once

#include "nibblebench/linear/cuda/strip.cuh"

namespace nibblebench::linear::cuda {

#define NB_DEFINE_INT8_MULTIPLY(n, operands, unused)                                                                  \
  __device__ inline void multiply_int8_async(int (&sums)[(n) / 8][4], const std::uint32_t (&a)[4], std::uint64_t b) { \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k32.s32.s8.s8 {" NB_NAMES_##n "}," operands ",1;"            \
                 : NB_SUMS_##n("+r", 0)                                                                               \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b));                                               \
  }

/// sums [64, n] += a [64, 32] · b [32, n].
NB_FOR_EACH_WIDTH(NB_DEFINE_INT8_MULTIPLY)

struct Int8Multiply {
  using Sum = int;

  struct Operand {
    std::uint32_t registers[2][4];

    /// The four weights that a lane has of one row, 0 or 1, in one of the quarter's slices.
    __device__ std::uint32_t& at(int slice, int row) { return registers[slice / 2][slice % 2 * 2 + row]; }
  };

  template <int TokenTiles>
  __device__ static void start(Sum (&sums)[TokenTiles][4], const Operand& a, std::uint64_t x) {
    multiply_int8_async(sums, a.registers[0], x);
    multiply_int8_async(sums, a.registers[1], x + 2);
  }

  __device__ static void run(Sum (&sums)[4], const Operand& a, const std::uint32_t (&x)[4]) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0,%1,%2,%3},{%4,%5,%6,%7},{%8,%9},{%0,%1,%2,%3};"
          : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
          : "r"(a.registers[i][0]), "r"(a.registers[i][1]), "r"(a.registers[i][2]), "r"(a.registers[i][3]),
            "r"(x[2 * i]), "r"(x[2 * i + 1]));
    }
  }
};

/// Nothing to decode: words are loaded straight into the operand.
struct Int8Format : BasicFormat<Decoder::int8_as_is> {
  using Multiply = Int8Multiply;
  using Finish = cuda::Finish<AnyInput>;

  class Strip {
   public:
    __device__ Strip(const Parameters& /*parameters*/, int strip, int lane) : lane_(strip, lane) {}

    __device__ void load(std::uint32_t block) { block_ = block; }

    [[nodiscard]] __device__ Multiply::Operand decode(int quarter) const {
      Multiply::Operand a;
#pragma unroll
      for (int i = 0; i < 2; ++i)
        lane_.load(a.registers[i], block_ + quarter / 2 * code_bytes(8), quarter % 2 * 8 + 4 * i);
      return a;
    }

   private:
    LaneWords<Decoder::int8_as_is, 8> lane_;
    std::uint32_t block_ = 0;
  };
};

/// A signed nibble at the top of a byte is 16 times its number.
struct Int4Format : BasicFormat<Decoder::int4_to_int8> {
  using Multiply = Int8Multiply;
  using Finish = cuda::Finish<AnyInput, -4>;

  class Strip {
   public:
    __device__ Strip(const Parameters& /*parameters*/, int strip, int lane) : lane_(strip, lane) {}

    __device__ void load(std::uint32_t block) {
      lane_.load(words_[0], block);
      lane_.load(words_[1], block + code_bytes(4));
    }

    [[nodiscard]] __device__ Multiply::Operand decode(int quarter) const {
      constexpr std::uint32_t kUpperNibbles = 0xf0f0f0f0;
      Multiply::Operand a;
#pragma unroll
      for (int slice = 0; slice < 4; ++slice) {
        const std::uint32_t word = words_[quarter / 2][quarter % 2 * 4 + slice];
        a.at(slice, 0) = word << 4 & kUpperNibbles;
        a.at(slice, 1) = word & kUpperNibbles;
      }
      return a;
    }

   private:
    LaneWords<Decoder::int4_to_int8, 4> lane_;
    std::uint32_t words_[2][8] = {};
  };
};

/// The int8 levels of a QQQ group's sixteen codes. A table is cheaper than rounding and clamping every weight.
class Levels {
 public:
  __device__ explicit Levels(__half2 scale) {
#pragma unroll
    for (int i = 0; i < 4; ++i) bytes_[i] = __byte_perm(two(scale, 4 * i - 8), two(scale, 4 * i - 6), 0x6420);
  }

  /// The levels of a word's low four nibbles, and those of its high four.
  __device__ void look_up(std::uint32_t nibbles, std::uint32_t& low, std::uint32_t& high) const {
    const std::uint32_t places = nibbles & 0x77777777;
    const std::uint32_t sides = mask_and_set(nibbles >> 1, 0x44444444, 0x32103210);
    low = four(places, sides);
    high = four(upper_half(places), upper_half(sides));
  }

 private:
  /// In f16 the last bit of this has the weight 1, and its low byte is 0: the low byte of a sum is a rounded int8.
  static constexpr float kRounder = 1280;

  __device__ static __half2 constant(float low, float high) {
    return as_pair<__half>(f16_from_float(low) | std::uint32_t{f16_from_float(high)} << 16);
  }

  __device__ static std::uint32_t two(__half2 scale, int first) {
    const auto number = static_cast<float>(first);
    const __half2 sums = __hfma2(constant(number, number + 1), scale, constant(kRounder, kRounder));
    return as_bits(first < 0 ? __hmax2(sums, constant(kRounder - 128, kRounder - 128))
                             : __hmin2(sums, constant(kRounder + 127, kRounder + 127)));
  }

  /// In the low half. The integer unit bounds this decoder, so the move is an f16 sum with −0, which changes no bits
  /// of a finite number; and no selector has all five of the exponent's bits.
  __device__ static std::uint32_t upper_half(std::uint32_t selectors) {
    return as_bits(__hadd2_rn(__high2half2(as_pair<__half>(selectors)), as_pair<__half>(0x80008000)));
  }

  /// As __byte_perm, which would spend an instruction on clearing bits that are clear here.
  __device__ static std::uint32_t permute(std::uint32_t low, std::uint32_t high, std::uint32_t selector) {
    asm("prmt.b32 %0,%0,%1,%2;" : "+r"(low) : "r"(high), "r"(selector));
    return low;
  }

  [[nodiscard]] __device__ std::uint32_t four(std::uint32_t places, std::uint32_t sides) const {
    return permute(permute(bytes_[0], bytes_[1], places), permute(bytes_[2], bytes_[3], places), sides);
  }

  std::uint32_t bytes_[4];
};

struct QqqFormat : BasicFormat<Decoder::qqq> {
  using Multiply = Int8Multiply;
  using Finish = cuda::Finish<AnyInput>;

  class Strip {
   public:
    __device__ Strip(const Parameters& /*parameters*/, int strip, int lane)
        : lane_(strip, lane), scales_at_(pinned(code_bytes(4) + offset_in_set(Decoder::qqq, strip, lane))) {}

    __device__ void load(std::uint32_t block) {
#pragma unroll
      for (int run = 0; run < 2; ++run) {
        const std::uint32_t at = block + run * (code_bytes(4) + set_bytes(Decoder::qqq));
        scales_[run] = load_shared<std::uint32_t>(at + scales_at_);
        lane_.load(words_[run], at);
      }
    }

    /// The compiler keeps a run's tables for its second quarter.
    [[nodiscard]] __device__ Multiply::Operand decode(int quarter) const {
      const __half2 scales = as_pair<__half>(scales_[quarter / 2]);
      const Levels rows[] = {Levels(__low2half2(scales)), Levels(__high2half2(scales))};
      Multiply::Operand a;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int slice = i / 2 * 2;
        rows[i % 2].look_up(words_[quarter / 2][quarter % 2 * 4 + i], a.at(slice, i % 2), a.at(slice + 1, i % 2));
      }
      return a;
    }

   private:
    LaneWords<Decoder::qqq, 4> lane_;
    std::uint32_t scales_at_;
    std::uint32_t scales_[2] = {};
    std::uint32_t words_[2][8] = {};
  };
};

/// Calls visit(format) for a packing whose operand type is int8.
template <class Visit>
void with_int8_format(const Packing& packing, const Visit& visit) {
  if (packing.decoder == Decoder::qqq) return visit(QqqFormat());
  packing.decoder == Decoder::int4_to_int8 ? visit(Int4Format()) : visit(Int8Format());
}

}  // namespace nibblebench::linear::cuda
