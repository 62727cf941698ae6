#include "nibblebench/w4a16/cpu/gemm.hpp"

#include <array>
#include <span>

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
using simd::kStep;

using Words = hn::RebindToUnsigned<Floats>;
using Lines = StripCursor<std::uint32_t>;

constexpr int kPrefetchBytes = 4096;

/// A code is masked where it lies in its half of the word, which saves most shifts but multiplies it by 16^place.
constexpr int kPlaces = 4;

HWY_INLINE Vector placed_code(hn::Vec<Words> codes, int i) {
  const auto half = i < kPlaces ? codes : hn::ShiftRight<4 * kPlaces>(codes);
  const auto masked = hn::And(half, hn::Set(Words(), 15U << i % kPlaces * 4));
  return hn::ConvertTo(Floats(), hn::BitCast(hn::RebindToSigned<Floats>(), masked));
}

/// 16^-place
HWY_INLINE Vector place_value(int place) { return hn::Set(Floats(), 1.0F / static_cast<float>(1 << 4 * place)); }

/// One group's, for half a strip.
struct Affine {
  Vector scale;
  Vector shift;

  [[nodiscard]] HWY_INLINE Vector weights(hn::Vec<Words> codes, int i) const {
    return hn::MulAdd(placed_code(codes, i), i % kPlaces == 0 ? scale : hn::Mul(scale, place_value(i % kPlaces)),
                      shift);
  }
};

struct Header {
  Affine left;
  Affine right;
};

/// Leaves the cursor at the group's codes.
HWY_INLINE Header read_header(Lines& lines) {
  const Lines scales = lines;
  lines.skip(1);
  const Lines shifts = lines;
  lines.skip(1);
  return {{hn::BitCast(Floats(), scales.left()), hn::BitCast(Floats(), shifts.left())},
          {hn::BitCast(Floats(), scales.right()), hn::BitCast(Floats(), shifts.right())}};
}

struct Decoder {
  static constexpr int kTileTokens = 4;

  PanelLayout panels;
  const std::uint32_t* packed;

  /// At the header of the group that starts at `input`.
  [[nodiscard]] HWY_INLINE Lines lines_at(std::int64_t channel, std::int64_t input) const {
    return {packed, panels.panel_words, channel, panels.header_line(input)};
  }

  template <class Sink>
  HWY_INLINE void decode(std::int64_t channel, std::int64_t begin, std::int64_t end, Sink& sink) const {
    std::int64_t skipped = begin % panels.group;
    Lines lines = lines_at(channel, begin - skipped);
    for (std::int64_t k = begin; k < end; skipped = 0) {
      const Header header = read_header(lines);
      lines.skip(skipped / kStep);
      for (const std::int64_t stop = std::min(k - skipped + panels.group, end); k < stop; k += kStep, lines.skip(1)) {
        lines.prefetch(kPrefetchBytes);
        const auto left = lines.left();
        const auto right = lines.right();
#pragma GCC unroll 16
        for (int i = 0; i < kStep; ++i) sink.take(k, i, header.left.weights(left, i), header.right.weights(right, i));
      }
    }
  }
};

/// Σ x · code over one group, for half a strip. Each place has its own sum.
class CodeSums {
 public:
  HWY_INLINE CodeSums() {
    for (Vector& sum : sums_) sum = hn::Zero(Floats());
  }

  HWY_INLINE void add(hn::Vec<Words> codes, int i, Vector input) {
    sums_[i % kPlaces] = hn::MulAdd(placed_code(codes, i), input, sums_[i % kPlaces]);
  }

  /// Adds Σ x · weight to `sums`, given Σ x.
  HWY_INLINE void add_scaled(const Affine& affine, float input_sum, float* sums) const {
    Vector total = sums_[0];
#pragma GCC unroll 16
    for (int place = 1; place < kPlaces; ++place) total = hn::MulAdd(sums_[place], place_value(place), total);
    total = hn::MulAdd(total, affine.scale, hn::Mul(hn::Set(Floats(), input_sum), affine.shift));
    hn::Store(hn::Add(total, hn::Load(Floats(), sums)), Floats(), sums);
  }

 private:
  Vector sums_[kPlaces];
};

/// The one-token kernel takes K in stretches, so that their groups' sums of x fit on the stack.
constexpr std::int64_t kStretchGroups = 256;

/// `inputs` and `count` span whole steps.
HWY_INLINE float sum_of(const float* inputs, std::int64_t count) {
  const hn::CappedTag<float, kStep> tag;
  auto sums = hn::Zero(tag);
  for (std::int64_t k = 0; k < count; k += hn::MaxLanes(tag)) sums = hn::Add(sums, hn::LoadU(tag, inputs + k));
  return hn::ReduceSum(tag, sums);
}

HWY_NOINLINE void multiply_codes(Lines lines, std::span<const float> inputs, std::size_t group, const float* input_sums,
                                 float* sums) {
  for (std::size_t k = 0; k < inputs.size(); ++input_sums) {
    Lines header_lines = lines;
    lines.skip(PanelLayout::kHeaderLines);
    CodeSums left_sums;
    CodeSums right_sums;
    for (const std::size_t stop = std::min(k + group, inputs.size()); k < stop; k += kStep, lines.skip(1)) {
      lines.prefetch(kPrefetchBytes);
      const auto left = lines.left();
      const auto right = lines.right();
#pragma GCC unroll 16
      for (int i = 0; i < kStep; ++i) {
        const Vector input = hn::Set(Floats(), inputs[k + i]);
        left_sums.add(left, i, input);
        right_sums.add(right, i, input);
      }
    }
    const Header header = read_header(header_lines);
    left_sums.add_scaled(header.left, *input_sums, sums);
    right_sums.add_scaled(header.right, *input_sums, sums + kLanes);
  }
}

/// With one token, decoding is most of the work. So the scale and the shift are applied to each group's sums, not to
/// each weight, which leaves three instructions of four.
void run_one_token(const Decoder& decoder, const simd::Task& task) {
  const std::int64_t group = decoder.panels.group;
  for (std::int64_t begin = 0; begin < task.x.cols; begin += kStretchGroups * group) {
    const std::span inputs(task.x.row<float>() + begin, std::min(kStretchGroups * group, task.x.cols - begin));
    std::array<float, kStretchGroups> input_sums;
    for (std::int64_t k = 0; k < std::ssize(inputs); k += group) {
      input_sums[k / group] = sum_of(&inputs[k], std::min(group, std::ssize(inputs) - k));
    }
    for (std::int64_t channel = 0; channel < task.channels; channel += kStripChannels) {
      multiply_codes(decoder.lines_at(task.first_channel + channel, begin), inputs, group, input_sums.data(),
                     task.sums + channel);
    }
  }
}

void run_int4_task(const Layout& layout, ConstView packed, const simd::Task& task) {
  const Decoder decoder{PanelLayout(layout), packed.row<std::uint32_t>()};
  if (task.streamed && task.x.rows == 1) return run_one_token(decoder, task);
  run_task(decoder, task);
}

}  // namespace
}  // namespace nibblebench::w4a16::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace nibblebench::w4a16::cpu {
namespace {

HWY_EXPORT(run_int4_task);

}  // namespace

std::size_t workspace_bytes(const Layout& layout, std::int64_t m) {
  return simd::panel_workspace_bytes(m, layout.packed_k);
}

simd::Schedule schedule(std::string_view config, std::int64_t m, std::int64_t n, int threads) {
  constexpr int kStreamedTokens = 8;  // two tiles
  return simd::choose_schedule(config, m, n, threads, kStreamedTokens);
}

void gemm(const Layout& layout, const Arguments& arguments, const simd::Schedule& schedule, Stream stream) {
  const auto run = [&](const simd::Task& task) {
    HWY_DYNAMIC_DISPATCH(run_int4_task)(layout, arguments.weights, task);
  };
  simd::panel_gemm({arguments.x, arguments.bias, arguments.y, arguments.workspace.data}, schedule, stream, run);
}

}  // namespace nibblebench::w4a16::cpu
#endif
