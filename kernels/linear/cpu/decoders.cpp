// Decoders of panels.hpp for the shared CPU product. A kind of code turns the fields of one step into f32 weights.
#include <array>

#include "nibblebench/common/cpu/simd_targets.hpp"
#include "nibblebench/linear/cpu/panels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "nibblebench/linear/cpu/decoders.cpp"
#include <hwy/foreach_target.h>

#include "nibblebench/common/cpu/panel_task-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace nibblebench::linear::cpu::HWY_NAMESPACE {
namespace {

using namespace simd::HWY_NAMESPACE;
using simd::kPanel;
using simd::kStep;

using Words = hn::RebindToSigned<Floats>;
using Halves = hn::Rebind<std::int16_t, Floats>;

/// One vector's channels, from some line on.
struct Lines {
  const std::uint8_t* first;

  [[nodiscard]] HWY_INLINE Lines after(std::int64_t lines) const { return {first + lines * kPanel}; }

  template <class Tag, class Byte = std::uint8_t>
  [[nodiscard]] HWY_INLINE hn::Vec<Tag> line(int index) const {
    return hn::PromoteTo(Tag(), hn::LoadU(hn::Rebind<Byte, Tag>(), reinterpret_cast<const Byte*>(after(index).first)));
  }

  /// Field i of `Bits` bits, with the rest of its last byte above it. Once loops are unrolled, shifts are constants.
  template <class Tag, int Bits>
  [[nodiscard]] HWY_INLINE hn::Vec<Tag> unmasked_field(int i) const {
    const int index = Bits * i / 8;
    const int offset = Bits * i % 8;
    auto bits = offset == 0 ? line<Tag>(index) : hn::ShiftRightSame(line<Tag>(index), offset);
#pragma GCC unroll 4
    for (int byte = 1; byte < 4; ++byte) {
      if (8 * byte < offset + Bits) bits = hn::Or(bits, hn::ShiftLeftSame(line<Tag>(index + byte), 8 * byte - offset));
    }
    return bits;
  }

  template <int Bits>
  [[nodiscard]] HWY_INLINE Vector integer(int i) const {
    const auto bits = unmasked_field<Words, Bits>(i);
    return hn::ConvertTo(Floats(), Bits * (i + 1) % 8 == 0 ? bits : hn::And(bits, hn::Set(Words(), (1 << Bits) - 1)));
  }

  template <DType Type>
  [[nodiscard]] HWY_INLINE Vector value(int i) const {
    using Tag = hn::RebindToSigned<StoredLanes<Type>>;
    return widen<Type>(hn::BitCast(StoredLanes<Type>(), unmasked_field<Tag, 8 * size_of(Type)>(i)));
  }

  [[nodiscard]] HWY_INLINE Vector value(DType dtype, int i) const {
    if (dtype == DType::bf16) return value<DType::bf16>(i);
    return dtype == DType::f16 ? value<DType::f16>(i) : value<DType::f32>(i);
  }
};

/// For the codes that need nothing from a header.
struct NoHeader {
  HWY_INLINE NoHeader(const PanelLayout& /*layout*/, Lines /*header*/) {}
};

template <DType Type>
struct Values {
  using Header = NoHeader;
  static constexpr int kBits = 8 * size_of(Type);

  static HWY_INLINE Vector weight(Header /*none*/, Lines step, int i) { return step.value<Type>(i); }
};

struct Int8 {
  using Header = NoHeader;
  static constexpr int kBits = 8;

  static HWY_INLINE Vector weight(Header /*none*/, Lines step, int i) {
    return hn::ConvertTo(Floats(), step.line<Words, std::int8_t>(i));
  }
};

/// Float codes go by way of an f16. `Placer` gives the magnitude in its place there, with copies of the sign above it.
template <class Placer>
struct SmallFloats {
  using Header = NoHeader;
  static constexpr int kBits = Placer::kBits;

  template <class Tag>
  static HWY_INLINE auto as_f16(Lines step, int i) {
    const auto mask = hn::Set(Tag(), static_cast<std::int16_t>(0x8000 | Placer::kMagnitude));
    return hn::BitCast(hn::RebindToUnsigned<Tag>(), hn::And(Placer::template placed<Tag>(step, i), mask));
  }

  static HWY_INLINE Vector weight(Header /*none*/, Lines step, int i) {
    return widen<DType::f16>(as_f16<Halves>(step, i));
  }

  /// Where a line holds the whole strip, one vector of f16 does too, which halves the work on bits.
  template <class Sink>
  static HWY_INLINE void decode_strip(Lines step, std::int64_t k, int i, Sink& sink)
    requires(kLanes < kPanel)
  {
    const StoredLanes<DType::f16> half;
    const auto both = as_f16<hn::Repartition<std::int16_t, Floats>>(step, i);
    sink.take(k, i, widen<DType::f16>(hn::LowerHalf(half, both)), widen<DType::f16>(hn::UpperHalf(half, both)));
  }
};

struct E4m3Placer {
  static constexpr int kBits = 8;
  static constexpr int kMagnitude = 0x7f << 7;

  template <class Tag>
  static HWY_INLINE hn::Vec<Tag> placed(Lines step, int i) {
    return hn::ShiftLeft<7>(step.line<Tag, std::int8_t>(i));
  }
};

struct E3m2Placer {
  static constexpr int kBits = 6;
  static constexpr int kMagnitude = 0x1f << 8;

  template <class Tag>
  static HWY_INLINE hn::Vec<Tag> placed(Lines step, int i) {
    const int index = kBits * i / 8;
    const int offset = kBits * i % 8;
    auto at_top = hn::ShiftLeftSame(step.line<Tag>(index), 16 - kBits - offset);
    if (offset + kBits > 8) at_top = hn::Or(at_top, hn::ShiftLeftSame(step.line<Tag>(index + 1), 24 - kBits - offset));
    return hn::ShiftRight<2>(at_top);
  }
};

using E4m3 = SmallFloats<E4m3Placer>;
using E3m2 = SmallFloats<E3m2Placer>;

/// A group's scale, with its zero folded into its shift.
struct GroupHeader {
  Vector scale;
  Vector shift;

  HWY_INLINE GroupHeader(const PanelLayout& layout, Lines header) : scale(header.value(layout.dtype, 0)) {
    const Zero kind = layout.format.zero;
    const Vector zero = kind == Zero::integer ? header.after(layout.header_lines - 1).integer<8>(0)
                                              : hn::Set(Floats(), layout.format.fixed_zero());
    shift = hn::NegMulAdd(zero, scale, kind == Zero::shift ? header.value(layout.dtype, 1) : hn::Zero(Floats()));
  }
};

template <int Bits>
struct Integers {
  using Header = GroupHeader;
  static constexpr int kBits = Bits;

  static HWY_INLINE Vector weight(const Header& header, Lines step, int i) {
    return hn::MulAdd(step.integer<Bits>(i), header.scale, header.shift);
  }
};

/// See qqq_level.
struct Qqq : Integers<4> {
  static HWY_INLINE Vector weight(const Header& header, Lines step, int i) {
    return hn::Clamp(hn::Round(Integers::weight(header, step, i)), hn::Set(Floats(), -128), hn::Set(Floats(), 127));
  }
};

/// Puts the two kept weights of each run in their places, and zeros in the others.
template <class Codes>
struct TwoOfFour {
  using Header = typename Codes::Header;
  static constexpr int kBits = step_lines(Codes::kBits, true);  ///< For each input, with the masks.

  static HWY_INLINE Vector weight(const Header& header, Lines step, int i) {
    const int run = i / 4;
    const Vector first = Codes::weight(header, step, 2 * run);
    const Vector second = Codes::weight(header, step, 2 * run + 1);
    const auto masks = step.line<Words>(kBits - 1);
    Vector kept = i % 4 == 0 ? first : second;
    if (i % 4 == 1) kept = hn::IfNegativeThenElse(as_sign(masks, i - 1), second, first);
    if (i % 4 == 2) kept = hn::IfNegativeThenElse(as_sign(masks, i + 1), first, second);
    return hn::IfNegativeThenElse(as_sign(masks, i), kept, hn::Zero(Floats()));
  }

  static HWY_INLINE Vector as_sign(hn::Vec<Words> masks, int bit) {
    return hn::BitCast(Floats(), hn::ShiftLeftSame(masks, 31 - bit));
  }
};

/// A step of eight inputs has as many lines as a code has bits.
template <class Codes>
struct Decoder {
  static constexpr int kTileTokens = 2;
  static constexpr int kLinesPerCacheLine = 64 / kPanel;
  static constexpr int kPrefetchLines = 2048 / kPanel;

  const PanelLayout* layout;
  const std::uint8_t* packed;

  template <class Sink>
  HWY_INLINE void decode(std::int64_t channel, std::int64_t begin, std::int64_t end, Sink& sink) const {
    const std::int64_t group = layout->padded_group;
    const std::int64_t to_right = kLanes / kPanel * layout->panel_bytes + kLanes % kPanel;
    const Lines panel{packed + channel / kPanel * layout->panel_bytes + channel % kPanel};
    Lines lines = panel.after(begin / group * layout->group_lines);
    for (std::int64_t k = begin, skipped = begin % group; k < end; skipped = 0) {
      const typename Codes::Header left(*layout, lines);
      const typename Codes::Header right(*layout, {lines.first + to_right});
      lines = lines.after(layout->header_lines + skipped / kStep * Codes::kBits);
      for (const std::int64_t stop = std::min(k - skipped + group, end); k < stop; k += kStep) {
        const Lines right_lines{lines.first + to_right};
        prefetch(lines);
        if constexpr (kLanes == kPanel) prefetch(right_lines);
#pragma GCC unroll 8
        for (int i = 0; i < kStep; ++i) {
          if constexpr (requires { Codes::decode_strip(lines, k, i, sink); }) {
            Codes::decode_strip(lines, k, i, sink);
          } else {
            sink.take(k, i, Codes::weight(left, lines, i), Codes::weight(right, right_lines, i));
          }
        }
        lines = lines.after(Codes::kBits);
      }
    }
  }

  static HWY_INLINE void prefetch(Lines step) {
#pragma GCC unroll 8
    for (int line = 0; line < Codes::kBits; line += kLinesPerCacheLine) {
      hwy::Prefetch(step.after(kPrefetchLines + line).first);
    }
  }
};

template <class Codes>
void run(const PanelLayout& layout, ConstView packed, const simd::Task& task) {
  run_task(Decoder<Codes>{&layout, packed.row<std::uint8_t>()}, task);
}

using Kernel = void (*)(const PanelLayout&, ConstView, const simd::Task&);

Kernel sparse_kernel(const PanelLayout& layout) {
  if (layout.format.code == Code::e4m3) return run<TwoOfFour<E4m3>>;
  if (layout.format.code == Code::integer) return layout.bits == 4 ? run<TwoOfFour<Integers<4>>> : run<TwoOfFour<Int8>>;
  if (layout.dtype == DType::f32) return run<TwoOfFour<Values<DType::f32>>>;
  return layout.dtype == DType::f16 ? run<TwoOfFour<Values<DType::f16>>> : run<TwoOfFour<Values<DType::bf16>>>;
}

Kernel dense_kernel(const PanelLayout& layout) {
  constexpr std::array<Kernel, 8> kByBits{run<Integers<1>>, run<Integers<2>>, run<Integers<3>>, run<Integers<4>>,
                                          run<Integers<5>>, run<Integers<6>>, run<Integers<7>>, run<Integers<8>>};
  if (layout.format.code == Code::e4m3) return run<E4m3>;
  if (layout.format.code == Code::e3m2) return run<E3m2>;
  if (layout.format.rule == Rule::qqq) return run<Qqq>;
  return layout.has_headers ? kByBits[layout.bits - 1] : run<Int8>;
}

void multiply_panels(const PanelLayout& layout, ConstView packed, const simd::Task& task) {
  (layout.sparse ? sparse_kernel(layout) : dense_kernel(layout))(layout, packed, task);
  if (!layout.has_row_scales) return;
  const float* const scales = packed.slice_cols(layout.row_scales_offset(), 0).row<float>() + task.first_channel;
  for (std::int64_t token = 0; token < task.x.rows; ++token) {
    float* const sums = task.sums + token * simd::kTaskChannels;
    for (std::int64_t i = 0; i < task.channels; i += kLanes) {
      hn::Store(hn::Mul(hn::Load(Floats(), sums + i), hn::LoadU(Floats(), scales + i)), Floats(), sums + i);
    }
  }
}

}  // namespace
}  // namespace nibblebench::linear::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace nibblebench::linear::cpu {
namespace {

HWY_EXPORT(multiply_panels);

}  // namespace

void multiply(const PanelLayout& layout, ConstView packed, const simd::Task& task) {
  HWY_DYNAMIC_DISPATCH(multiply_panels)(layout, packed, task);
}

}  // namespace nibblebench::linear::cpu
#endif
