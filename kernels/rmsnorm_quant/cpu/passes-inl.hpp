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
#include <span>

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

/// Asks for the thread's next row while this one is worked on. Each pass asks for a part that matches its share of the
/// time, so that memory is neither idle nor waited for.
class Lookahead {
 public:
  Lookahead(const Arguments& arguments, std::int64_t token)
      : x_(next(arguments.x, token)),
        residual_(next(arguments.residual, token)),
        q_(next(arguments.q, token)),
        hidden_(arguments.x.cols) {}

  /// The quarters [Begin, End) of x and the residual, in the course of a pass that has reached `element`.
  template <class T, int Begin, int End>
  HWY_INLINE void inputs(std::size_t element) const {
    const std::size_t offset = (Begin * hidden_ + (End - Begin) * element) * sizeof(T) / 4;
#pragma GCC unroll 4
    for (std::size_t line = 0; line < (End - Begin) * kBlock * sizeof(T) / 4; line += kBlock) {
      if (x_ != nullptr) hwy::Prefetch(x_ + offset + line);
      if (residual_ != nullptr) hwy::Prefetch(residual_ + offset + line);
    }
  }

  /// Only as far as the second-level cache: the codes are written last, and would crowd the inputs out of the first.
  HWY_INLINE void codes(int element) const {
    constexpr int kSecondLevel = 2;
    if (q_ != nullptr) __builtin_prefetch(q_ + element, 0, kSecondLevel);
  }

 private:
  static const char* next(ConstView view, std::int64_t token) {
    return !view.empty() && token + 1 < view.rows ? view.row<char>(token + 1) : nullptr;
  }

  const char* x_;
  const char* residual_;
  const char* q_;
  std::size_t hidden_;
};

/// Whether there is a residual, and whether x + residual is rounded to the type before it is used.
enum class Addend : std::uint8_t { none, exact_sum, rounded_sum };

/// One pair of v. It updates the residual, and keeps an exact sum as an f32 pair at exact[element].
template <DType Type, Addend Add>
HWY_INLINE Pair take_v(const Stored<Type>* x, Stored<Type>* residual, float* exact, int element) {
  if constexpr (Add == Addend::none) return load_pair<Type>(x);
  const Pair sum = load_pair<Type>(x) + load_pair<Type>(residual);
  const Pair rounded = store_pair<Type>(sum, residual);
  return Add == Addend::rounded_sum ? rounded : store_pair<DType::f32>(sum, exact + element);
}

/// The first pass. It takes v, and returns r.
///
/// Whatever the width of a vector: element i goes to sum i % 64 of its stretch, the stretches are added in order,
/// and the 64 totals as a tree.
template <DType Type, Addend Add>
HWY_NOINLINE float add_and_measure(const Arguments& arguments, std::int64_t token, float* exact) {
  using T = Stored<Type>;
  constexpr int kStretch = 64 * kBlock;
  constexpr int kPairs = kBlock / kPairSize;
  constexpr bool kExactSquares = Type != DType::f32 && Add != Addend::exact_sum;
  const auto hidden = static_cast<int>(arguments.x.cols);
  const Lookahead ahead(arguments, token);
  Blocks x(arguments.x.row<T>(token), hidden);
  Blocks residual = Add == Addend::none ? Blocks<T>(nullptr, 0) : Blocks(arguments.residual.row<T>(token), hidden);
  x.read_last();
  residual.read_last();

  std::array<float, kBlock> totals{};
  for (int stretch = 0; stretch < hidden; stretch += kStretch) {
    std::array<Pair, kPairs> sums;
    sums.fill(pair_of(0));
    for (int first = stretch; first < std::min(stretch + kStretch, hidden); first += kBlock) {
      ahead.inputs<T, 0, 1>(first);
      const T* const x_block = x[first];
      T* const residual_block = residual[first];
#pragma GCC unroll 8
      for (int i = 0; i < kPairs; ++i) {
        const int at = i * kPairSize;
        const Pair v = take_v<Type, Add>(x_block + at, residual_block + at, exact, first + at);
        sums[i] =
            kExactSquares ? Pair{hn::MulAdd(v.a, v.a, sums[i].a), hn::MulAdd(v.b, v.b, sums[i].b)} : v * v + sums[i];
      }
    }
    std::array<float, kBlock> ordered;
#pragma GCC unroll 8
    for (int i = 0; i < kPairs; ++i) store_floats<Type>(sums[i], &ordered[i * kPairSize]);
    for (int i = 0; i < kBlock; ++i) totals[i] += ordered[i];
  }
  residual.write_last();
#pragma GCC unroll 6
  for (int half = kBlock / 2; half > 0; half /= 2) {
    for (int i = 0; i < half; ++i) totals[i] += totals[half + i];
  }
  return 1 / std::sqrt(totals[0] / static_cast<float>(hidden) + positive_eps(arguments.eps));
}

/// The second pass. It writes y, and if fused returns the peak.
template <DType Type, DType VType, bool Fused>
HWY_NOINLINE float scale_row(const Arguments& arguments, std::int64_t token, std::span<const Stored<VType>> v_row,
                             float inverse_rms, Stored<Type>* y_row) {
  using T = Stored<Type>;
  const auto hidden = static_cast<int>(arguments.x.cols);
  const Lookahead ahead(arguments, token);
  Blocks v(v_row.data(), static_cast<int>(v_row.size()));
  Blocks gain(arguments.weight.row<T>(), hidden);
  Blocks y(y_row, hidden);
  v.read_last();
  gain.read_last();
  Peak<NormalizedLanes<Type>> peak;
  for (int first = 0; first < hidden; first += kBlock) {
    ahead.inputs<T, 1, Fused ? 3 : 4>(first);
    const Stored<VType>* const v_block = v[first];
    const T* const gain_block = gain[first];
    T* const y_block = y[first];
#pragma GCC unroll 4
    for (int i = 0; i < kBlock; i += kPairSize) {
      store_normalized<Type>(load_pair<VType>(v_block + i), inverse_rms, load_pair<Type>(gain_block + i), y_block + i,
                             peak);
    }
  }
  y.write_last();
  return Fused ? peak.template value<Type>() : 0;
}

/// Both passes. v is x or the new residual, but for a fused sum of 16-bit values.
template <DType Type, bool Fused>
float normalize(const Arguments& arguments, std::int64_t token, Stored<Type>* y) {
  using T = Stored<Type>;
  const std::size_t hidden = arguments.x.cols;
  if (arguments.residual.empty()) {
    const float r = add_and_measure<Type, Addend::none>(arguments, token, nullptr);
    return scale_row<Type, Type, Fused>(arguments, token, {arguments.x.row<T>(token), hidden}, r, y);
  }
  if constexpr (Fused && Type != DType::f32) {
    alignas(kBlock) std::array<float, kMaxHidden> sums;
    const std::span v(sums.data(), round_up(arguments.x.cols, kBlock));
    const float r = add_and_measure<Type, Addend::exact_sum>(arguments, token, v.data());
    return scale_row<Type, DType::f32, Fused>(arguments, token, v, r, y);
  } else {
    const float r = add_and_measure<Type, Addend::rounded_sum>(arguments, token, nullptr);
    return scale_row<Type, Type, Fused>(arguments, token, {arguments.residual.row<T>(token), hidden}, r, y);
  }
}

/// The same peak, from y alone.
template <DType Type>
float peak_of(const Stored<Type>* y_row, int hidden) {
  const hn::Repartition<Stored<Type>, Floats> stored;
  Blocks y(y_row, hidden);
  y.read_last();
  Peak<decltype(stored)> peak;
  for (int first = 0; first < hidden; first += kBlock) {
#pragma GCC unroll 16
    for (int i = 0; i < kBlock; i += hn::MaxLanes(stored)) peak.take(hn::LoadU(stored, y[first] + i));
  }
  return peak.template value<Type>();
}

/// The third pass.
template <class T, class Encoder>
HWY_NOINLINE void write_codes(const Arguments& arguments, std::int64_t token, const T* y_row, const Encoder encoder) {
  const auto hidden = static_cast<int>(arguments.q.cols);
  const Lookahead ahead(arguments, token);
  Blocks y(y_row, hidden);
  Blocks q(arguments.q.row<std::int8_t>(token), hidden);
  y.read_last();
  for (int first = 0; first < hidden; first += kBlock) {
    ahead.codes(first);
    ahead.inputs<T, 3, 4>(first);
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
