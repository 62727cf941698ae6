#include "nibblebench/w4a16/cpu/gemm.hpp"

#include <cstring>

#include "nibblebench/common/cpu/simd_targets.hpp"
#include "nibblebench/w4a16/cpu/panel_layout.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "nibblebench/w4a16/cpu/gemm.cpp"
#include <hwy/foreach_target.h>

#include "nibblebench/common/cpu/panel_task-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace nibblebench::w4a16::cpu::HWY_NAMESPACE {
namespace {

using namespace simd::HWY_NAMESPACE;
using simd::kPanel;
using simd::kStep;

using Words = hn::RebindToUnsigned<Floats>;

/// Turns codes into one group's weights. A code is masked where it lies, which multiplies it by a power of 16, and the
/// scale makes up for that: this saves most of the shifts, and rounds nothing.
class GroupDecoder {
 public:
  HWY_INLINE GroupDecoder(const Layout& layout, hn::Vec<Words> header) {
    const Vector scale = widen_half(layout.dtype, header);
    const Vector offset = widen_half(layout.dtype, hn::ShiftRight<16>(header));
    // A zero times a scale is exact in f32, and so is q·s − z·s.
    shift_ = layout.zero_point == ZeroPoint::shift ? offset : hn::Neg(hn::Mul(offset, scale));
#pragma GCC unroll 16
    for (int place = 0; place < kPlaces; ++place) {
      scales_[place] = hn::Mul(scale, hn::Set(Floats(), 1.0F / static_cast<float>(1 << 4 * place)));
    }
  }

  template <class Sink>
  HWY_INLINE void decode(hn::Vec<Words> codes, std::int64_t k, Sink& sink) const {
#pragma GCC unroll 16
    for (int i = 0; i < kStep; ++i) {
      const int place = i % kPlaces;
      if (i > 0 && place == 0) codes = hn::ShiftRight<4 * kPlaces>(codes);
      const auto code = hn::BitCast(hn::RebindToSigned<Floats>(), hn::And(codes, hn::Set(Words(), 15U << 4 * place)));
      sink.take(k, i, hn::MulAdd(hn::ConvertTo(Floats(), code), scales_[place], shift_));
    }
  }

 private:
  static constexpr int kPlaces = 4;

  static HWY_INLINE Vector widen_half(DType dtype, hn::Vec<Words> words) {
    const auto low = hn::TruncateTo(StoredLanes<DType::f16>(), words);
    return dtype == DType::f16 ? widen<DType::f16>(low) : widen<DType::bf16>(low);
  }

  Vector scales_[kPlaces];
  Vector shift_;
};

struct Decoder {
  static constexpr int kPrefetchBytes = 1024;

  Layout layout;
  PanelLayout panels;
  const std::uint32_t* packed;

  template <class Sink>
  HWY_INLINE void decode(std::int64_t channel, std::int64_t begin, std::int64_t end, Sink& sink) const {
    const std::int64_t panel_stride = panels.panel_words;
    const std::uint32_t* header = packed + panels.header(channel, begin / panels.group);
    std::int64_t skipped = begin % panels.group;
    for (std::int64_t k = begin; k < end; skipped = 0) {
      const GroupDecoder group(layout, load_channels(Words(), header, panel_stride));
      const std::uint32_t* codes = header + PanelLayout::codes_offset(skipped);
      for (const std::int64_t stop = std::min(k - skipped + panels.group, end); k < stop; k += kStep, codes += kPanel) {
        prefetch_channels(codes, panel_stride, kPrefetchBytes);
        group.decode(load_channels(Words(), codes, panel_stride), k, sink);
      }
      header = codes;
    }
  }
};

void run_int4_task(const Layout& layout, ConstView packed, const simd::Task& task) {
  run_task(Decoder{layout, PanelLayout(layout), packed.row<std::uint32_t>()}, task);
}

}  // namespace
}  // namespace nibblebench::w4a16::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace nibblebench::w4a16::cpu {
namespace {

HWY_EXPORT(run_int4_task);

void pack_channel(const Int4View& weights, const PanelLayout& panels, std::int64_t channel, std::uint32_t* packed) {
  const auto bits_of = weights.dtype() == DType::f16 ? f16_from_float : bf16_from_float;
  for (std::int64_t group = 0, first = 0; first < weights.k; ++group, first += panels.group) {
    std::uint32_t* const header = packed + panels.header(channel, group);
    *header = weights.scales.row<std::uint16_t>(channel)[group] |
              std::uint32_t{bits_of(offset_at(weights, channel, group))} << 16;
    for (std::int64_t input = 0; input < std::min(panels.group, weights.k - first); input += 2) {
      const std::uint32_t pair = weights.codes.row<std::uint8_t>(channel)[(first + input) / 2];
      header[PanelLayout::codes_offset(input)] |= pair << input % simd::kStep * 4;
    }
  }
}

}  // namespace

std::size_t packed_bytes(const Layout& layout) {
  const PanelLayout panels(layout);
  return checked_bytes(DType::i32, panels.panels, panels.panel_words);
}

void pack(Device& device, const Layout& layout, const Int4View& weights, View packed) {
  const PanelLayout panels(layout);
  device.fill_bytes(packed, 0);
#pragma omp parallel for num_threads(device.stream().threads)
  for (std::int64_t channel = 0; channel < layout.n; ++channel) {
    pack_channel(weights, panels, channel, packed.row<std::uint32_t>());
  }
}

std::size_t workspace_bytes(const Layout& layout, std::int64_t m, int /*threads*/) {
  return simd::panel_workspace_bytes(m, layout.packed_k);
}

void gemm(const Layout& layout, const Arguments& arguments, Stream stream) {
  simd::panel_gemm(
      arguments.x, arguments.bias, arguments.y, arguments.workspace.data, stream,
      [&](const simd::Task& task) { HWY_DYNAMIC_DISPATCH(run_int4_task)(layout, arguments.weights, task); });
}

}  // namespace nibblebench::w4a16::cpu
#endif
