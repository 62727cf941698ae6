// A thread takes whole rows. It reads each once, and makes its later passes over an f32 copy in the cache.
#include <algorithm>
#include <array>
#include <cmath>

#include "nibblebench/common/cpu/simd_targets.hpp"
#include "nibblebench/rmsnorm_quant/backends.hpp"
#include "nibblebench/rmsnorm_quant/scales.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "nibblebench/rmsnorm_quant/cpu/kernels.cpp"
#include <hwy/foreach_target.h>
// After foreach_target.h, which includes this file again for each instruction set.
#include <hwy/cache_control.h>

#include "nibblebench/rmsnorm_quant/cpu/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace nibblebench::rmsnorm_quant::cpu::HWY_NAMESPACE {
namespace {

/// Elements in a step of every pass: one cache line of codes, and four of the widest vectors.
constexpr int kBlock = 64;

/// Element i is added to sum i % kSums, and the sums are added as a tree, whatever the width of a vector.
constexpr int kSums = 512;

/// One row of a view, in blocks. The last block is padded with zeros, so no pass needs a tail of its own.
template <class T>
class Blocks {
 public:
  Blocks(T* row, int length) : row_(row), whole_(length / kBlock * kBlock), rest_(length - whole_) {}

  HWY_INLINE T* operator[](int first) { return first < whole_ ? row_ + first : last_.data(); }

  void read_last() {
    if (rest_ > 0) std::fill(std::copy_n(row_ + whole_, rest_, last_.begin()), last_.end(), 0);
  }

  void write_last() const { std::copy_n(last_.begin(), rest_, row_ + whole_); }

 private:
  T* row_;
  int whole_;
  int rest_;
  std::array<std::remove_const_t<T>, kBlock> last_;
};

template <DType Type, class Void>
auto read_row(BasicView<Void> view, std::int64_t row) {
  Blocks blocks(view.template row<Stored<Type>>(row), static_cast<int>(view.cols));
  blocks.read_last();
  return blocks;
}

/// Fetches a thread's next row of one operand, while the passes over this row leave the memory idle.
class Prefetcher {
 public:
  Prefetcher(ConstView view, std::int64_t row)
      : row_(!view.empty() && row < view.rows ? view.row<char>(row) : nullptr) {}

  template <class T>
  HWY_INLINE void fetch_block(int first) const {
    if (row_ == nullptr) return;
    for (std::size_t byte = 0; byte < kBlock * sizeof(T); byte += 64) hwy::Prefetch(row_ + first * sizeof(T) + byte);
  }

 private:
  const char* row_;
};

/// The passes over one row, whose current values it holds.
template <DType Type>
class Row {
 public:
  using T = Stored<Type>;

  Row(const Arguments& arguments, std::int64_t token)
      : arguments_(arguments), token_(token), hidden_(static_cast<int>(arguments.x.cols)) {}

  /// Computes y, updating the residual, and returns its largest magnitude.
  float normalize(bool round_sum) {
    const float mean = (arguments_.residual.empty() ? read_x() : add_residual(round_sum)) / static_cast<float>(hidden_);
    const Vector inverse_rms = hn::Set(kFloats, 1 / std::sqrt(mean + positive_eps(arguments_.eps)));
    auto gain = read_row<Type>(arguments_.weight, 0);
    const Prefetcher next_x(arguments_.x, token_ + 1);
    return fill_and_find_peak([&](int first) HWY_ATTR {
      next_x.fetch_block<T>(first);
      return [&, values = &values_[first], gains = gain[first]](int i) HWY_ATTR {
        const Vector unit = rounded<Type>(hn::Mul(hn::Load(kFloats, values + i), inverse_rms));
        return rounded<Type>(hn::Mul(unit, load_wide<Type>(gains + i)));
      };
    });
  }

  /// Takes y from memory, and returns its largest magnitude.
  float read(ConstView y) {
    auto row = read_row<Type>(y, token_);
    return fill_and_find_peak(
        [&](int first) HWY_ATTR { return [from = row[first]](int i) HWY_ATTR { return load_wide<Type>(from + i); }; });
  }

  void write(View y) const {
    Blocks row(y.row<T>(token_), hidden_);
    for (int first = 0, end = hidden_; first < end; first += kBlock) {
      T* to = row[first];
      for (int i = 0; i < kBlock; i += kLanes) {
        hn::StoreU(narrow<Type>(hn::Load(kFloats, &values_[first + i])), StoredLanes<Type>(), to + i);
      }
    }
    row.write_last();
  }

  /// Writes the codes of y / operand, or of y · operand.
  template <class ToCodes, bool Divide = false>
  void write_codes(float operand) const {
    Blocks row(arguments_.q.row<std::int8_t>(token_), hidden_);
    const Prefetcher next_q(arguments_.q, token_ + 1);
    const Prefetcher next_residual(arguments_.residual, token_ + 1);
    const auto rescaled = [this, by = hn::Set(kFloats, operand)](int at) HWY_ATTR {
      return Divide ? hn::Div(hn::Load(kFloats, &values_[at]), by) : hn::Mul(hn::Load(kFloats, &values_[at]), by);
    };
    for (int first = 0, end = hidden_; first < end; first += kBlock) {
      next_q.fetch_block<std::int8_t>(first);
      next_residual.fetch_block<T>(first);
      std::int8_t* to = row[first];
      for (int i = 0; i < kBlock; i += 4 * kLanes) {
        const int at = first + i;
        hn::StoreU(ToCodes()(rescaled(at), rescaled(at + kLanes), rescaled(at + 2 * kLanes), rescaled(at + 3 * kLanes)),
                   kBytes, to + i);
      }
    }
    row.write_last();
  }

 private:
  float read_x() {
    auto x = read_row<Type>(arguments_.x, token_);
    return fill_and_sum_squares(
        [&](int first) HWY_ATTR { return [from = x[first]](int i) HWY_ATTR { return load_wide<Type>(from + i); }; });
  }

  float add_residual(bool round_sum) {
    auto x = read_row<Type>(arguments_.x, token_);
    auto residual = read_row<Type>(arguments_.residual, token_);
    const float squares = fill_and_sum_squares([&](int first) HWY_ATTR {
      return [round_sum, from = x[first], to = residual[first]](int i) HWY_ATTR {
        const Vector sum = hn::Add(load_wide<Type>(from + i), load_wide<Type>(to + i));
        const auto stored = narrow<Type>(sum);
        hn::StoreU(stored, StoredLanes<Type>(), to + i);
        return round_sum ? widen<Type>(stored) : sum;
      };
    });
    residual.write_last();
    return squares;
  }

  /// In both of these, source(first)(i) is the vector of new values at first + i, for the block at `first`.
  template <class Source>
  HWY_INLINE float fill_and_sum_squares(const Source& source) {
    alignas(64) std::array<float, kSums> sums{};
    for (int first = 0, end = hidden_; first < end; first += kBlock) {
      const auto block = source(first);
      float* sum = &sums[first % kSums];
#pragma GCC unroll 8
      for (int i = 0; i < kBlock; i += kLanes) {
        const Vector value = block(i);
        hn::Store(value, kFloats, &values_[first] + i);
        hn::Store(hn::Add(hn::Load(kFloats, sum + i), hn::Mul(value, value)), kFloats, sum + i);
      }
    }
    for (int half = kSums / 2; half > 0; half /= 2) {
      for (int i = 0; i < half; ++i) sums[i] += sums[half + i];
    }
    return sums[0];
  }

  template <class Source>
  HWY_INLINE float fill_and_find_peak(const Source& source) {
    Vector peak = hn::Zero(kFloats);
    for (int first = 0, end = hidden_; first < end; first += kBlock) {
      const auto block = source(first);
#pragma GCC unroll 8
      for (int i = 0; i < kBlock; i += kLanes) {
        const Vector value = block(i);
        hn::Store(value, kFloats, &values_[first] + i);
        peak = hn::Max(hn::Abs(value), peak);
      }
    }
    return hn::ReduceMax(kFloats, peak);
  }

  const Arguments& arguments_;
  std::int64_t token_;
  int hidden_;
  alignas(64) std::array<float, kMaxHidden> values_;
};

template <class Function>
HWY_INLINE auto with_row(const Arguments& arguments, std::int64_t token, const Function& function) {
  const auto run = [&]<DType Type>() HWY_ATTR {
    Row<Type> row(arguments, token);
    return function(row);
  };
  if (arguments.x.dtype == DType::f32) return run.template operator()<DType::f32>();
  if (arguments.x.dtype == DType::f16) return run.template operator()<DType::f16>();
  return run.template operator()<DType::bf16>();
}

void fuse_row(const Arguments& arguments, std::int64_t token) {
  *arguments.scale.row<float>(token) = with_row(arguments, token, [&](auto& row) HWY_ATTR {
    const float peak = row.normalize(false);
    if (arguments.q.dtype == DType::i8) {
      const float scale = int8_scale(peak);
      row.template write_codes<ToInt8>(1 / scale);
      return scale;
    }
    const float scale = e4m3_scale(std::min(peak, arguments.scale_ub.value_or(peak)));
    row.template write_codes<ToE4m3, true>(scale);
    return scale;
  });
}

void normalize_row(const Arguments& arguments, View y, std::int64_t token) {
  with_row(arguments, token, [&](auto& row) HWY_ATTR {
    row.normalize(true);
    row.write(y);
  });
}

float peak_of_row(const Arguments& arguments, ConstView y, std::int64_t token) {
  return with_row(arguments, token, [&](auto& row) HWY_ATTR { return row.read(y); });
}

/// int8 takes the row's own scale, and e4m3 the one that has been stored for the tensor.
void quantize_row(const Arguments& arguments, ConstView y, std::int64_t token) {
  with_row(arguments, token, [&](auto& row) HWY_ATTR {
    const float peak = row.read(y);
    if (arguments.q.dtype == DType::e4m3) {
      return row.template write_codes<ToE4m3>(finite_ratio(1, *arguments.scale.row<float>()));
    }
    row.template write_codes<ToInt8>(finite_ratio(kLargestInt8, peak));
    *arguments.scale.row<float>(token) = peak / kLargestInt8;
  });
}

}  // namespace
}  // namespace nibblebench::rmsnorm_quant::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace nibblebench::rmsnorm_quant::cpu {
namespace {

HWY_EXPORT(fuse_row);
HWY_EXPORT(normalize_row);
HWY_EXPORT(peak_of_row);
HWY_EXPORT(quantize_row);

/// Waking a thread costs about as much as this many elements.
bool worth_threads(ConstView x) { return x.rows > 1 && x.size() >= 1 << 14; }

}  // namespace

void fused(const Arguments& arguments, Stream stream) {
#pragma omp parallel for num_threads(stream.threads) if (worth_threads(arguments.x))
  for (std::int64_t token = 0; token < arguments.x.rows; ++token) HWY_DYNAMIC_DISPATCH(fuse_row)(arguments, token);
}

void unfused(const Arguments& arguments, const Intermediates& between, Stream stream) {
  const std::int64_t tokens = arguments.x.rows;
  float peak = 0;
#pragma omp parallel num_threads(stream.threads) if (worth_threads(arguments.x))
  {
#pragma omp for
    for (std::int64_t token = 0; token < tokens; ++token) {
      HWY_DYNAMIC_DISPATCH(normalize_row)(arguments, between.y, token);
    }
    if (arguments.q.dtype == DType::e4m3) {
#pragma omp for reduction(max : peak)
      for (std::int64_t token = 0; token < tokens; ++token) {
        peak = std::max(peak, HWY_DYNAMIC_DISPATCH(peak_of_row)(arguments, between.y, token));
      }
#pragma omp single
      *arguments.scale.row<float>() = peak / kLargestE4m3;
    }
#pragma omp for
    for (std::int64_t token = 0; token < tokens; ++token) {
      HWY_DYNAMIC_DISPATCH(quantize_row)(arguments, between.y, token);
    }
  }
}

}  // namespace nibblebench::rmsnorm_quant::cpu
#endif
