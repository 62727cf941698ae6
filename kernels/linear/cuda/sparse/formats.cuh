// 2:4 weights as formats of the shared main loop, on the sparse tensor cores.
#pragma once

#include "nibblebench/common/cuda/int4_decode.cuh"
#include "nibblebench/common/pipeline/format.cuh"
#include "nibblebench/linear/cuda/finish.cuh"
#include "nibblebench/linear/cuda/sparse/kernels.hpp"

namespace nibblebench::linear::cuda::sparse {

/// e4m3 weights and e5m2 activations. The other operand types are __half, __nv_bfloat16 and std::int8_t.
struct Fp8 {};

// a[4] is the word of places.
// clang-format off
#define NB_SPARSE_WGMMA(n, shape, kind, operands, places, rest)                                                         \
  asm volatile("wgmma.mma_async.sp.sync.aligned.m64n" #n shape " {" NB_NAMES_##n "}," operands "," places ",0," rest    \
               : NB_SUMS_##n(kind, 0) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(a[4]))
#define NB_DEFINE_SPARSE_MULTIPLY(n, operands, places)                                                                  \
  template <class T, class Sum>                                                                                         \
  __device__ inline void multiply_sparse_async(Sum (&sums)[(n) / 8][4], const std::uint32_t (&a)[5], std::uint64_t b) { \
    if constexpr (std::is_same_v<T, std::int8_t>) NB_SPARSE_WGMMA(n, "k64.s32.s8.s8", "+r", operands, places, "1;");    \
    else if constexpr (std::is_same_v<T, Fp8>) NB_SPARSE_WGMMA(n, "k64.f32.e4m3.e5m2", "+f", operands, places, "1,1,1;"); \
    else if constexpr (kIsHalf<T>) NB_SPARSE_WGMMA(n, "k32.f32.f16.f16", "+f", operands, places, "1,1,1,0;");           \
    else NB_SPARSE_WGMMA(n, "k32.f32.bf16.bf16", "+f", operands, places, "1,1,1,0;");                                   \
  }                                                                                                                     \
  __device__ inline void multiply_fp8_afresh(float (&sums)[(n) / 8][4], const std::uint32_t (&a)[5], std::uint64_t b) { \
    NB_SPARSE_WGMMA(n, "k64.f32.e4m3.e5m2", "+f", operands, places, "0,1,1;");                                          \
  }
NB_FOR_EACH_WIDTH(NB_DEFINE_SPARSE_MULTIPLY)

#define NB_SPARSE_MMA(shape, types, kind)                                                                               \
  asm("mma.sp::ordered_metadata.sync.aligned." shape ".row.col." types                                                  \
      " {%0,%1,%2,%3},{%4,%5,%6,%7},{%8,%9,%10,%11},{%0,%1,%2,%3},%12,0;"                                               \
      : kind(sums[0]), kind(sums[1]), kind(sums[2]), kind(sums[3])                                                      \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(x[0]), "r"(x[1]), "r"(x[2]), "r"(x[3]), "r"(a[4]))
// clang-format on

template <class T>
struct SparseMultiply {
  using Sum = std::conditional_t<std::is_same_v<T, std::int8_t>, int, float>;
  static constexpr bool kShortSums = std::is_same_v<T, Fp8>;  // about 14 bits

  struct Operand {
    std::uint32_t registers[5];
  };

  template <int TokenTiles>
  __device__ static void start(Sum (&sums)[TokenTiles][4], const Operand& a, std::uint64_t x) {
    multiply_sparse_async<T>(sums, a.registers, x);
  }

  template <int TokenTiles>
  __device__ static void start_afresh(float (&sums)[TokenTiles][4], const Operand& a, std::uint64_t x) {
    multiply_fp8_afresh(sums, a.registers, x);
  }

  __device__ static void run(Sum (&sums)[4], const Operand& operand, const std::uint32_t (&x)[4]) {
    static_assert(!std::is_same_v<T, Fp8>, "Ampere has no fp8");
    const auto& a = operand.registers;
    if constexpr (std::is_same_v<T, std::int8_t>) {
      NB_SPARSE_MMA("m16n8k64", "s32.s8.s8.s32", "+r");
    } else if constexpr (kIsHalf<T>) {
      NB_SPARSE_MMA("m16n8k32", "f32.f16.f16.f32", "+f");
    } else {
      NB_SPARSE_MMA("m16n8k32", "f32.bf16.bf16.f32", "+f");
    }
  }
};

/// The e4m3 in the high byte of each half. Its bits, moved under a bf16's, are its number over 2¹²⁰.
__device__ inline std::uint32_t widen_e4m3(std::uint32_t word) {
  const std::uint32_t moved = (word & 0x80008000) | (word >> 4 & 0x07f007f0);
  return as_bits(__hmul2(as_pair<__nv_bfloat16>(moved), as_pair<__nv_bfloat16>(0x7b807b80)));
}

template <Kind Stored, class T>
struct Format {
  using Multiply = SparseMultiply<T>;
  using Parameters = sparse::Parameters;
  using Finish = cuda::Finish<std::conditional_t<Stored == Kind::half || Stored == Kind::int4, T, AnyInput>>;
  static constexpr int kMostGroups = most_groups(Stored);

  class Strip {
   public:
    __device__ Strip(const Parameters& /*parameters*/, int strip, int lane)
        : values_at_(strip * strip_bytes(Stored) + value_offset(lane, 0)),
          places_at_(strip * strip_bytes(Stored) + places_offset(Stored, lane)),
          scales_at_(scale_offset(Stored, strip * pipeline::kStripChannels + lane / 4 * 2)) {}

    __device__ void load(std::uint32_t block) {
      block_ = block;
      if constexpr (Stored == Kind::int4) {
        codes_ = load_shared<uint4>(block + values_at_);
        scales_ = load_shared<std::uint32_t>(block + scales_at_);
      }
    }

    [[nodiscard]] __device__ typename Multiply::Operand decode(int quarter) const {
      const auto places = load_shared<std::uint32_t>(block_ + places_at_ + 4 * quarter);
      if constexpr (Stored == Kind::int4) {
        constexpr std::uint32_t kEight = kIsHalf<T> ? 0x4800 : 0x4100;
        const std::uint32_t words[] = {codes_.x, codes_.y, codes_.z, codes_.w};
        std::uint32_t a[4];
        decode_fragment(words[quarter], Int4Group<T>(__byte_perm(scales_, kEight, 0x5410), true),
                        Int4Group<T>(__byte_perm(scales_, kEight, 0x5432), true), a);
        return {{a[0], a[1], a[2], a[3], places}};
      } else if constexpr (Stored == Kind::fp8_as_bf16) {
        const auto bytes = load_shared<uint2>(block_ + values_at_ + value_offset(0, quarter / 2) + quarter % 2 * 8);
        return {{widen_e4m3(bytes.x << 8), widen_e4m3(bytes.x), widen_e4m3(bytes.y << 8), widen_e4m3(bytes.y), places}};
      } else {
        const auto a = load_shared<uint4>(block_ + values_at_ + value_offset(0, quarter));
        return {{a.x, a.y, a.z, a.w, places}};
      }
    }

   private:
    std::uint32_t values_at_;
    std::uint32_t places_at_;
    std::uint32_t scales_at_;
    std::uint32_t block_ = 0;
    uint4 codes_{};
    std::uint32_t scales_ = 0;
  };
};

/// Calls visit(Format) for a call of any kind but fp8.
template <class Visit>
void with_format(const Call& call, const Visit& visit) {
  const bool half = call.operands.y.dtype == DType::f16;
  if (call.kind == Kind::half)
    return half ? visit(Format<Kind::half, __half>()) : visit(Format<Kind::half, __nv_bfloat16>());
  if (call.kind == Kind::int4)
    return half ? visit(Format<Kind::int4, __half>()) : visit(Format<Kind::int4, __nv_bfloat16>());
  call.kind == Kind::int8 ? visit(Format<Kind::int8, std::int8_t>())
                          : visit(Format<Kind::fp8_as_bf16, __nv_bfloat16>());
}

}  // namespace nibblebench::linear::cuda::sparse
