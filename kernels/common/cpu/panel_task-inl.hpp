// Runs a Task of panel_gemm.hpp with a decoder. Included once for each Highway target.
//
// A decoder has one member, decode(channel, begin, end, sink). For each step k in [begin, end) and each i below kStep,
// in order, it calls sink.take(k, i, weights) with input k + i's f32 weights of the kLanes channels from `channel`.
#if defined(NIBBLEBENCH_COMMON_CPU_PANEL_TASK_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef NIBBLEBENCH_COMMON_CPU_PANEL_TASK_INL
#undef NIBBLEBENCH_COMMON_CPU_PANEL_TASK_INL
#else
#define NIBBLEBENCH_COMMON_CPU_PANEL_TASK_INL
#endif

#include <hwy/cache_control.h>

#include <algorithm>

#include "nibblebench/common/cpu/convert-inl.hpp"
#include "nibblebench/common/cpu/panel_gemm.hpp"

HWY_BEFORE_NAMESPACE();
namespace nibblebench::simd::HWY_NAMESPACE {

/// One element for each channel. A vector wider than a panel takes its upper half from the next panel.
template <class Tag, class T>
HWY_INLINE hn::Vec<Tag> load_channels(Tag tag, const T* first, std::int64_t panel_stride) {
  if constexpr (hn::MaxLanes(tag) > kPanel) {
    const hn::Half<Tag> half;
    return hn::Combine(tag, hn::LoadU(half, first + panel_stride), hn::LoadU(half, first));
  } else {
    return hn::LoadU(tag, first);
  }
}

/// Asks for what load_channels will read `bytes` further on.
template <class T>
HWY_INLINE void prefetch_channels(const T* first, std::int64_t panel_stride, int bytes) {
  hwy::Prefetch(reinterpret_cast<const char*>(first) + bytes);
  if constexpr (kLanes > kPanel) hwy::Prefetch(reinterpret_cast<const char*>(first + panel_stride) + bytes);
}

/// For few tokens: multiplies each vector of weights as it is decoded.
template <int Tokens>
class StreamingSink {
 public:
  HWY_INLINE explicit StreamingSink(ConstView x) : x_(x.row<float>()), stride_(x.stride) {
#pragma GCC unroll 16
    for (Vector& sum : sums_) sum = hn::Zero(Floats());
  }

  HWY_INLINE void take(std::int64_t k, int i, Vector weights) {
#pragma GCC unroll 16
    for (int token = 0; token < Tokens; ++token) {
      Vector& sum = sums_[token * kChains + i % kChains];
      sum = hn::MulAdd(hn::Set(Floats(), x_[token * stride_ + k + i]), weights, sum);
    }
  }

  HWY_INLINE void store(float* sums) const {
#pragma GCC unroll 16
    for (int token = 0; token < Tokens; ++token, sums += kTaskChannels) {
      Vector total = sums_[token * kChains];
#pragma GCC unroll 16
      for (int chain = 1; chain < kChains; ++chain) total = hn::Add(total, sums_[token * kChains + chain]);
      hn::Store(total, Floats(), sums);
    }
  }

 private:
  /// Independent sums for each token, to cover the multiply-add's latency.
  static constexpr int kChains = Tokens == 1 ? 4 : 2;

  const float* x_;
  std::int64_t stride_;
  Vector sums_[Tokens * kChains];
};

template <int Tokens, class Decoder>
HWY_NOINLINE void stream_task(const Decoder& decoder, const Task& task) {
  if constexpr (Tokens > 1) {
    if (task.x.rows < Tokens) return stream_task<Tokens - 1>(decoder, task);
  }
  for (std::int64_t channel = 0; channel < task.channels; channel += kLanes) {
    StreamingSink<Tokens> sink(task.x);
    decoder.decode(task.first_channel + channel, 0, task.x.cols, sink);
    sink.store(task.sums + channel);
  }
}

/// For many tokens, a strip of weights is decoded into L1 once and multiplied a tile at a time.
/// A tile's sums take 12 of AVX2's 16 registers.
constexpr int kTileTokens = 6;
constexpr int kStripChannels = 2 * kLanes;
constexpr int kStripInputs = 4096 / kStripChannels;

struct StripSink {
  float* strip;
  std::int64_t begin;

  HWY_INLINE void take(std::int64_t k, int i, Vector weights) const {
    hn::Store(weights, Floats(), strip + (k - begin + i) * kStripChannels);
  }
};

/// sums += x · strip, for up to `Tokens` rows of x.
template <int Tokens>
HWY_INLINE void multiply_tile(ConstView x, const float* HWY_RESTRICT strip, float* HWY_RESTRICT sums) {
  if constexpr (Tokens > 1) {
    if (x.rows < Tokens) return multiply_tile<Tokens - 1>(x, strip, sums);
  }
  const Floats tag;
  const auto* inputs = static_cast<const float*>(x.data);
  Vector left[Tokens];
  Vector right[Tokens];
#pragma GCC unroll 16
  for (std::int64_t token = 0; token < Tokens; ++token) {
    left[token] = hn::Load(tag, sums + token * kTaskChannels);
    right[token] = hn::Load(tag, sums + token * kTaskChannels + kLanes);
  }
#pragma GCC unroll 2
  for (std::int64_t k = 0; k < x.cols; ++k, strip += kStripChannels) {
    const Vector left_weights = hn::Load(tag, strip);
    const Vector right_weights = hn::Load(tag, strip + kLanes);
#pragma GCC unroll 16
    for (int token = 0; token < Tokens; ++token) {
      const Vector input = hn::Set(tag, inputs[token * x.stride + k]);
      left[token] = hn::MulAdd(input, left_weights, left[token]);
      right[token] = hn::MulAdd(input, right_weights, right[token]);
    }
  }
#pragma GCC unroll 16
  for (std::int64_t token = 0; token < Tokens; ++token) {
    hn::Store(left[token], tag, sums + token * kTaskChannels);
    hn::Store(right[token], tag, sums + token * kTaskChannels + kLanes);
  }
}

HWY_NOINLINE inline void multiply_strip(ConstView x, const float* strip, float* sums) {
  for (std::int64_t token = 0; token < x.rows;) {
    // The last two tiles share their tokens evenly, as a thin tile cannot cover the multiply-add's latency.
    const std::int64_t left = x.rows - token;
    const std::int64_t tokens = left >= 2 * kTileTokens ? kTileTokens : ceil_div(left, ceil_div(left, kTileTokens));
    multiply_tile<kTileTokens>(x.slice_rows(token, tokens), strip, sums + token * kTaskChannels);
    token += tokens;
  }
}

template <class Decoder>
HWY_NOINLINE void block_task(const Decoder& decoder, const Task& task) {
  std::fill_n(task.sums, task.x.rows * kTaskChannels, 0.0F);
  HWY_ALIGN float strip[kStripInputs * kStripChannels];
  for (std::int64_t begin = 0; begin < task.x.cols; begin += kStripInputs) {
    const std::int64_t end = std::min(begin + kStripInputs, task.x.cols);
    for (std::int64_t channel = 0; channel < task.channels; channel += kStripChannels) {
      for (int lane = 0; lane < kStripChannels; lane += kLanes) {
        StripSink sink{strip + lane, begin};
        decoder.decode(task.first_channel + channel + lane, begin, end, sink);
      }
      multiply_strip(task.x.slice_cols(begin, end - begin), strip, task.sums + channel);
    }
  }
}

template <class Decoder>
void run_task(const Decoder& decoder, const Task& task) {
  if (task.x.rows <= kStreamedTokens) return stream_task<kStreamedTokens>(decoder, task);
  block_task(decoder, task);
}

}  // namespace nibblebench::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
