// How every pass walks a row. Included once for each Highway target.
#if defined(NIBBLEBENCH_RMSNORM_QUANT_CPU_BLOCKS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef NIBBLEBENCH_RMSNORM_QUANT_CPU_BLOCKS_INL
#undef NIBBLEBENCH_RMSNORM_QUANT_CPU_BLOCKS_INL
#else
#define NIBBLEBENCH_RMSNORM_QUANT_CPU_BLOCKS_INL
#endif

#include <algorithm>
#include <array>
#include <cstddef>
#include <type_traits>

#include "nibblebench/rmsnorm_quant/cpu/pairs-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace nibblebench::rmsnorm_quant::cpu::HWY_NAMESPACE {

/// Elements in a step of every pass: one cache line of codes, and two of the widest pairs.
constexpr int kBlock = 64;

/// The end of a row as a whole block, padded with zeros. Unless T is const, it is copied back.
template <class T>
class PaddedBlock {
 public:
  PaddedBlock(T* rest, std::size_t length) : rest_(rest), length_(length) { std::copy_n(rest, length, block_.begin()); }
  PaddedBlock(const PaddedBlock&) = delete;
  PaddedBlock& operator=(const PaddedBlock&) = delete;

  ~PaddedBlock() {
    if constexpr (!std::is_const_v<T>) std::copy_n(block_.begin(), length_, rest_);
  }

  T* data() { return block_.data(); }

 private:
  T* rest_;
  std::size_t length_;
  std::array<std::remove_const_t<T>, kBlock> block_{};
};

/// Calls body(first, blocks...) over elements [begin, end) of some rows, so that no pass needs a tail of its own.
template <class Body, class... T>
HWY_INLINE void for_each_block(std::size_t begin, std::size_t end, const Body& body, T*... rows) {
  std::size_t first = begin;
  for (; first + kBlock <= end; first += kBlock) body(first, rows + first...);
  if (first < end) body(first, PaddedBlock(rows + first, end - first).data()...);
}

/// The pairs that take each step together: as many as sixteen registers hold.
constexpr int kAbreast = std::min(kBlock / kPairSize, 4);
constexpr int kGroup = kAbreast * kPairSize;

/// Keeps the compiler from moving the step that made this value.
template <class V>
HWY_INLINE V settled(V value) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE2
  asm volatile("" : "+v"(value.raw));
#endif
  return value;
}

HWY_INLINE Pair settled(Pair values) { return {settled(values.a), settled(values.b)}; }

/// step(i) for each pair of a group. A compiler would finish one pair before it began the next, and a core looks too
/// few instructions ahead to overlap such long chains by itself.
template <class Step>
HWY_INLINE auto abreast(const Step& step) {
  std::array<decltype(step(0)), kAbreast> results;
#pragma GCC unroll 4
  for (int i = 0; i < kAbreast; ++i) results[i] = settled(step(i));
  return results;
}

template <DType Type>
HWY_INLINE auto load_group(const Stored<Type>* from) {
  if constexpr (Type == DType::bf16) {
    const auto bits = abreast([&](int i) HWY_ATTR { return hn::LoadU(kHalves, from + i * kPairSize); });
    return abreast([&](int i) HWY_ATTR { return widen_bf16(bits[i]); });
  } else {
    return abreast([&](int i) HWY_ATTR { return load_pair<Type>(from + i * kPairSize); });
  }
}

}  // namespace nibblebench::rmsnorm_quant::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
