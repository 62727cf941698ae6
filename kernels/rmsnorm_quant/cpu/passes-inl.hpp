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

#include "nibblebench/rmsnorm_quant/cpu/blocks-inl.hpp"
#include "nibblebench/rmsnorm_quant/cpu/codes-inl.hpp"
#include "nibblebench/rmsnorm_quant/cpu/stores.hpp"

HWY_BEFORE_NAMESPACE();
namespace nibblebench::rmsnorm_quant::cpu::HWY_NAMESPACE {

/// Whether there is a residual, and whether x + residual is rounded to the type before it is used.
enum class Addend : std::uint8_t { none, exact_sum, rounded_sum };

/// What the passes read and write. They take it by reference, as a copy would wait for every earlier store.
template <DType Type, Addend Add>
struct Row {
  using T = Stored<Type>;

  std::size_t hidden;
  const T* x;
  T* residual;
  float* exact_sums;  ///< Whole blocks of f32 pairs.
  const T* gain;
  T* y;
  const T* next_x;
  const T* next_residual;
};

/// Asks for the quarters [Begin, End) of the thread's next row, in the course of a pass. Each pass asks for a part that
/// matches its share of the time, so that memory is neither idle nor waited for.
template <int Begin, int End, DType Type, Addend Add>
class Lookahead {
 public:
  HWY_INLINE explicit Lookahead(const Row<Type, Add>& row)
      : x_(row.next_x), residual_(row.next_residual), at_(Begin * row.hidden / 4) {}

  /// Once for each block.
  HWY_INLINE void fetch() {
    constexpr std::size_t kStep = (End - Begin) * kBlock / 4;
#pragma GCC unroll 4
    for (std::size_t i = 0; i < kStep; i += kBlock / sizeof(Stored<Type>)) {
      hwy::Prefetch(x_ + at_ + i);
      if constexpr (Add != Addend::none) hwy::Prefetch(residual_ + at_ + i);
    }
    at_ += kStep;
  }

 private:
  const Stored<Type>* x_;
  const Stored<Type>* residual_;
  std::size_t at_;
};

/// Adds elements i and i + half, then halves `half`, whatever the width of a vector.
template <DType Type, std::size_t Pairs>
HWY_INLINE float add_as_tree(std::array<Pair, Pairs> pairs) {
#pragma GCC unroll 3
  for (std::size_t half = Pairs / 2; half > 0; half /= 2) {
#pragma GCC unroll 4
    for (std::size_t i = 0; i < half; ++i) pairs[i] = pairs[i] + pairs[half + i];
  }
  std::array<float, kPairSize> lanes;
  store_floats<Type>(pairs[0], lanes.data());
#pragma GCC unroll 5
  for (int half = kLanes; half > 0; half /= 2) {
    for (int i = 0; i < half; ++i) lanes[i] += lanes[half + i];
  }
  return lanes[0];
}

/// One pair of v. It updates the residual, and keeps an exact sum at exact[element].
template <DType Type, Addend Add>
HWY_INLINE Pair add_residual(const Stored<Type>* x, Stored<Type>* residual, float* exact, std::size_t element) {
  const Pair sum = load_pair<Type>(x) + load_pair<Type>(residual);
  const Pair rounded = store_pair<Type>(sum, residual);
  return Add == Addend::rounded_sum ? rounded : store_pair<DType::f32>(sum, exact + element);
}

/// The first pass. It takes v, and returns r.
///
/// Whatever the width of a vector: element i goes to sum i % 64 of its stretch, the stretches are added in order,
/// and the 64 totals as a tree.
template <DType Type, Addend Add>
HWY_FLATTEN float add_and_measure(const Row<Type, Add>& HWY_RESTRICT row, float eps) {
  using T = Stored<Type>;
  constexpr std::size_t kStretch = 64 * kBlock;
  constexpr int kPairs = kBlock / kPairSize;
  constexpr bool kExactSquares = Type != DType::f32 && Add != Addend::exact_sum;
  std::array<Pair, kPairs> totals;
  totals.fill(pair_of(0));
  std::array<Pair, kPairs> sums;
  Lookahead<0, 1, Type, Add> lookahead(row);
  const auto add_squares = [&](const auto& v_at) HWY_ATTR {
    lookahead.fetch();
#pragma GCC unroll 8
    for (int i = 0; i < kPairs; ++i) {
      const Pair v = v_at(i * kPairSize);
      sums[i] =
          kExactSquares ? Pair{hn::MulAdd(v.a, v.a, sums[i].a), hn::MulAdd(v.b, v.b, sums[i].b)} : v * v + sums[i];
    }
  };
  const auto take_x = [&](std::size_t /*first*/, const T* x)
                          HWY_ATTR { add_squares([&](int i) HWY_ATTR { return load_pair<Type>(x + i); }); };
  float* const exact_sums = row.exact_sums;
  const auto take_sum = [&](std::size_t first, const T* x, T* residual) HWY_ATTR {
    add_squares([&](int i) HWY_ATTR { return add_residual<Type, Add>(x + i, residual + i, exact_sums, first + i); });
  };
  for (std::size_t begin = 0; begin < row.hidden; begin += kStretch) {
    sums.fill(pair_of(0));
    const std::size_t end = std::min(begin + kStretch, row.hidden);
    if constexpr (Add == Addend::none) {
      for_each_block(begin, end, take_x, row.x);
    } else {
      for_each_block(begin, end, take_sum, row.x, row.residual);
    }
#pragma GCC unroll 8
    for (int i = 0; i < kPairs; ++i) totals[i] = totals[i] + sums[i];
  }
  return 1 / std::sqrt(add_as_tree<Type>(totals) / static_cast<float>(row.hidden) + eps);
}

/// y is stored a pair at a time in bf16, and otherwise a vector at a time.
template <DType Type>
using NormalizedLanes =
    std::conditional_t<Type == DType::bf16, hn::Repartition<std::uint16_t, Floats>, StoredLanes<Type>>;

/// Stores a group of y = T(T(v·r)·gain), and shows it to the peak. In bf16, 2³² makes up for the two fractions.
template <DType Type>
HWY_INLINE void store_normalized(std::array<Pair, kAbreast> v, float inverse_rms, const Stored<Type>* gain,
                                 Stored<Type>* y, Peak<NormalizedLanes<Type>>& peak) {
  const auto store = [&](auto values, int i) HWY_ATTR {
    hn::StoreU(values, NormalizedLanes<Type>(), y + i);
    peak.take(values);
  };
  const Pair factor = pair_of(Type == DType::bf16 ? inverse_rms * 0x1p32F : inverse_rms);
  v = abreast([&](int i) HWY_ATTR { return v[i] * factor; });
  v = abreast([&](int i) HWY_ATTR {
    if constexpr (Type == DType::bf16) {
      return rounded_fraction(v[i]);
    } else {
      return converted<Type>(v[i]);
    }
  });
  v = abreast([&](int i) HWY_ATTR { return v[i] * load_pair<Type>(gain + i * kPairSize); });
  if constexpr (Type == DType::bf16) v = abreast([&](int i) HWY_ATTR { return rounded_fraction(v[i]); });
#pragma GCC unroll 4
  for (int i = 0; i < kAbreast; ++i) {
    if constexpr (Type == DType::bf16) {
      store(upper_halves(v[i]), i * kPairSize);
    } else {
      store(narrow<Type>(v[i].a), i * kPairSize);
      store(narrow<Type>(v[i].b), i * kPairSize + kLanes);
    }
  }
}

/// The second pass. It writes y, and if fused returns the peak.
template <bool Fused, DType Type, Addend Add>
HWY_FLATTEN float scale_row(const Row<Type, Add>& HWY_RESTRICT row, float inverse_rms) {
  using T = Stored<Type>;
  Peak<NormalizedLanes<Type>> peak;
  Lookahead<Fused ? 2 : 1, 4, Type, Add> lookahead(row);
  const auto scale_block = [&]<class V>(std::size_t /*first*/, const T* gain, T* y, const V* v) HWY_ATTR {
    constexpr DType kVType = std::is_same_v<V, float> ? DType::f32 : Type;
    lookahead.fetch();
#pragma GCC unroll 2
    for (int i = 0; i < kBlock; i += kGroup) {
      store_normalized<Type>(load_group<kVType>(v + i), inverse_rms, gain + i, y + i, peak);
    }
  };
  if constexpr (Add == Addend::exact_sum) {
    const auto scale_sums = [&, sums = row.exact_sums](std::size_t first, const T* gain, T* y)
                                HWY_ATTR { scale_block(first, gain, y, sums + first); };
    for_each_block(0, row.hidden, scale_sums, row.gain, row.y);
  } else {
    for_each_block(0, row.hidden, scale_block, row.gain, row.y, Add == Addend::none ? row.x : row.residual);
  }
  return Fused ? peak.template value<Type>() : 0;
}

/// The same peak, from y alone.
template <DType Type>
HWY_FLATTEN float peak_of(const Stored<Type>* y, std::size_t hidden) {
  using Lanes = hn::Repartition<Stored<Type>, Floats>;
  Peak<Lanes> peak;
  const auto take_block = [&](std::size_t /*first*/, const Stored<Type>* block) HWY_ATTR {
#pragma GCC unroll 16
    for (int i = 0; i < kBlock; i += hn::MaxLanes(Lanes())) peak.take(hn::LoadU(Lanes(), block + i));
  };
  for_each_block(0, hidden, take_block, y);
  return peak.template value<Type>();
}

/// Where the codes of this row go, and of the thread's next.
struct Codes {
  std::int8_t* own;
  const std::int8_t* next;
  Stores stores;
};

/// The third pass.
template <bool Fused, DType Type, Addend Add, class Encoder>
HWY_FLATTEN void write_codes(const Row<Type, Add>& HWY_RESTRICT row, const Codes& HWY_RESTRICT codes,
                             const Encoder encoder) {
  const Stored<Type>* const y = row.y;
  std::int8_t* const own = codes.own;
  Lookahead<Fused ? 1 : 0, Fused ? 2 : 4, Type, Add> lookahead(row);
  if (codes.stores == Stores::past_cache) {
    for (std::size_t first = 0, end = row.hidden; first < end; first += kBlock) {
      lookahead.fetch();
      const Line line = encoder(y + first);
#pragma GCC unroll 4
      for (std::size_t i = 0; i < line.size(); ++i) hn::Stream(line[i], kBytes, own + first + i * kVectorBytes);
    }
    return;
  }
  // The next codes are written last, and would crowd the inputs out of the first-level cache.
  constexpr int kSecondLevel = 2;
  const std::int8_t* const next = codes.next;
  const auto encode_block = [&](std::size_t first, const Stored<Type>* from, std::int8_t* to) HWY_ATTR {
    __builtin_prefetch(next + first, 0, kSecondLevel);
    lookahead.fetch();
    store_line(encoder(from), to);
  };
  for_each_block(0, row.hidden, encode_block, y, own);
}

}  // namespace nibblebench::rmsnorm_quant::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
