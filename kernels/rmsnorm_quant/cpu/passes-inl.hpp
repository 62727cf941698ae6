// The passes over one row. Only the first finds its inputs in memory. Included once for each Highway target.
#if defined(NIBBLEBENCH_RMSNORM_QUANT_CPU_PASSES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef NIBBLEBENCH_RMSNORM_QUANT_CPU_PASSES_INL
#undef NIBBLEBENCH_RMSNORM_QUANT_CPU_PASSES_INL
#else
#define NIBBLEBENCH_RMSNORM_QUANT_CPU_PASSES_INL
#endif

#include <hwy/cache_control.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "nibblebench/rmsnorm_quant/cpu/codes-inl.hpp"
#include "nibblebench/rmsnorm_quant/rmsnorm_quant.hpp"
#include "nibblebench/rmsnorm_quant/scales.hpp"

HWY_BEFORE_NAMESPACE();
namespace nibblebench::rmsnorm_quant::cpu::HWY_NAMESPACE {

/// One row, in blocks. The last block is a copy, padded with zeros, so no pass needs a tail of its own.
template <class T>
class Blocks {
 public:
  Blocks(T* row, int length) : row_(row), whole_(length / kBlock * kBlock), rest_(length - whole_) {}

  HWY_INLINE T* operator[](int first) { return first < whole_ ? row_ + first : last_.data(); }

  Blocks& read_last() {
    if (rest_ > 0) std::fill(std::copy_n(row_ + whole_, rest_, last_.begin()), last_.end(), 0);
    return *this;
  }

  void write_last() const { std::copy_n(last_.begin(), rest_, row_ + whole_); }

 private:
  T* row_;
  int whole_;
  int rest_;
  std::array<std::remove_const_t<T>, kBlock> last_;
};

/// Asks for the thread's next row while this one is worked on, so that memory is never idle.
class Lookahead {
 public:
  Lookahead(const Arguments& arguments, std::int64_t token)
      : x_(next(arguments.x, token)), residual_(next(arguments.residual, token)), q_(next(arguments.q, token)) {}

  /// Two bytes for each element of a block, from x and the residual. For f32 it takes two passes to cover a row.
  HWY_INLINE void inputs(int element) const {
    for (const int line : {0, 1}) {
      if (x_ != nullptr) hwy::Prefetch(x_ + 2 * element + line * kBlock);
      if (residual_ != nullptr) hwy::Prefetch(residual_ + 2 * element + line * kBlock);
    }
  }

  HWY_INLINE void codes(int element) const {
    if (q_ != nullptr) hwy::Prefetch(q_ + element);
  }

 private:
  static const char* next(ConstView view, std::int64_t token) {
    return !view.empty() && token + 1 < view.rows ? view.row<char>(token + 1) : nullptr;
  }

  const char* x_;
  const char* residual_;
  const char* q_;
};

/// Whether there is a residual, and whether x + residual is rounded to the type before it is used.
enum class Addend : std::uint8_t { none, exact_sum, rounded_sum };

/// v, which each pass computes anew, as a copy in f32 would crowd the first-level cache.
template <DType Type, Addend Add>
HWY_INLINE Pair load_v(const Stored<Type>* x, const Stored<Type>* residual) {
  if constexpr (Add == Addend::none) return load_pair<Type>(x);
  const Pair sum = load_pair<Type>(x) + load_pair<Type>(residual);
  return Add == Addend::rounded_sum ? rounded<Type>(sum) : sum;
}

/// Whatever the width of a vector: element i goes to sum i % 64 of its stretch, the stretches are added in order,
/// and the 64 totals as a tree.
template <DType Type, Addend Add>
HWY_INLINE float sum_of_squares(Blocks<const Stored<Type>>& x, Blocks<Stored<Type>>& residual, int hidden) {
  constexpr int kStretch = 64 * kBlock;
  constexpr int kPairs = kBlock / kPairSize;
  constexpr bool kExactSquares = Type != DType::f32 && Add != Addend::exact_sum;
  std::array<float, kBlock> totals{};
  for (int stretch = 0; stretch < hidden; stretch += kStretch) {
    std::array<Pair, kPairs> sums;
    sums.fill(pair_of(0));
    for (int first = stretch; first < std::min(stretch + kStretch, hidden); first += kBlock) {
#pragma GCC unroll 8
      for (int i = 0; i < kPairs; ++i) {
        const Pair v = load_v<Type, Add>(x[first] + i * kPairSize, residual[first] + i * kPairSize);
        sums[i] =
            kExactSquares ? Pair{hn::MulAdd(v.a, v.a, sums[i].a), hn::MulAdd(v.b, v.b, sums[i].b)} : v * v + sums[i];
      }
    }
    std::array<float, kBlock> ordered;
#pragma GCC unroll 8
    for (int i = 0; i < kPairs; ++i) store_floats<Type>(sums[i], &ordered[i * kPairSize]);
    for (int i = 0; i < kBlock; ++i) totals[i] += ordered[i];
  }
#pragma GCC unroll 6
  for (int half = kBlock / 2; half > 0; half /= 2) {
    for (int i = 0; i < half; ++i) totals[i] += totals[half + i];
  }
  return totals[0];
}

/// Writes the row of y, and updates the residual.
template <DType Type, Addend Add>
HWY_NOINLINE void normalize(const Arguments& arguments, std::int64_t token, Stored<Type>* y_row) {
  using T = Stored<Type>;
  const auto hidden = static_cast<int>(arguments.x.cols);
  const Lookahead ahead(arguments, token);
  Blocks x(arguments.x.row<T>(token), hidden);
  Blocks gain(arguments.weight.row<T>(), hidden);
  Blocks y(y_row, hidden);
  Blocks residual = Add == Addend::none ? Blocks<T>(nullptr, 0) : Blocks(arguments.residual.row<T>(token), hidden);
  gain.read_last();

  const float mean =
      sum_of_squares<Type, Add>(x.read_last(), residual.read_last(), hidden) / static_cast<float>(hidden);
  const float inverse_rms = 1 / std::sqrt(mean + positive_eps(arguments.eps));
  for (int first = 0; first < hidden; first += kBlock) {
    ahead.inputs(first);
    const T* const x_block = x[first];
    const T* const gain_block = gain[first];
    T* const residual_block = residual[first];
    T* const y_block = y[first];
#pragma GCC unroll 4
    for (int i = 0; i < kBlock; i += kPairSize) {
      const Pair v = load_v<Type, Add>(x_block + i, residual_block + i);
      if constexpr (Add != Addend::none) {
        store_pair<Type>(Type == DType::bf16 && Add == Addend::exact_sum ? rounded<Type>(v) : v, residual_block + i);
      }
      store_pair<Type>(normalized<Type>(v, inverse_rms, load_pair<Type>(gain_block + i)), y_block + i);
    }
  }
  y.write_last();
  if constexpr (Add != Addend::none) residual.write_last();
}

/// The largest magnitude. Magnitudes are ordered as their bits are, so they need no widening.
template <DType Type>
float peak_of(const Stored<Type>* y_row, int hidden) {
  const hn::Repartition<Stored<Type>, Floats> stored;
  const hn::RebindToSigned<decltype(stored)> bits;
  Blocks y(y_row, hidden);
  y.read_last();
  auto peak = hn::Zero(bits);
  for (int first = 0; first < hidden; first += kBlock) {
    const auto magnitudes = [&](int i) HWY_ATTR {
      return hn::AndNot(hn::SignBit(bits), hn::BitCast(bits, hn::LoadU(stored, y[first] + i)));
    };
    auto largest = magnitudes(0);
#pragma GCC unroll 16
    for (int i = hn::MaxLanes(bits); i < kBlock; i += hn::MaxLanes(bits)) largest = hn::Max(largest, magnitudes(i));
    peak = hn::Max(peak, largest);
  }
  const auto element = hn::ReduceMax(bits, peak);
  return load({&element, Type, 1, 1}, 0, 0);
}

template <class T, class Encoder>
HWY_NOINLINE void write_codes(const Arguments& arguments, std::int64_t token, const T* y_row, const Encoder encoder) {
  const auto hidden = static_cast<int>(arguments.q.cols);
  const Lookahead ahead(arguments, token);
  Blocks y(y_row, hidden);
  Blocks q(arguments.q.row<std::int8_t>(token), hidden);
  y.read_last();
  for (int first = 0; first < hidden; first += kBlock) {
    ahead.codes(first);
    if constexpr (sizeof(T) == 4) ahead.inputs(hidden + first);
    encoder(y[first], q[first]);
  }
  q.write_last();
}

template <DType Type, bool Divide>
void write_e4m3(const Arguments& arguments, std::int64_t token, const Stored<Type>* y_row, float operand) {
  const E4m3Encoder<Type, Divide> exact(operand);
  if constexpr (Type == DType::bf16) {
    if (TabledE4m3Encoder<Divide>::suits(exact, static_cast<int>(arguments.q.cols))) {
      return write_codes(arguments, token, y_row, TabledE4m3Encoder<Divide>(exact));
    }
  }
  write_codes(arguments, token, y_row, exact);
}

}  // namespace nibblebench::rmsnorm_quant::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
