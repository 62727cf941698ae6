// Integer weights by an x of integers, through the dot-product instructions.
#define NIBBLEBENCH_BEST_X86_TARGET HWY_AVX3_DL

#include <array>
#include <cstring>

#include "nibblebench/common/cpu/simd_targets.hpp"
#include "nibblebench/gemm/cpu/panels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "nibblebench/gemm/cpu/integers.cpp"
#include <hwy/foreach_target.h>

#include "nibblebench/gemm/cpu/words-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace nibblebench::gemm::cpu::HWY_NAMESPACE {
namespace {

constexpr int kTileTokens = 4;

template <class Reader>
concept KnowsCodeSums = requires(Reader reader) { reader.code_sum(0); };

/// What turns one group's integer sums into products, for one half of a strip.
template <class Form>
struct GroupTerms {
  GroupHeader header{hn::Set(Floats(), 1), hn::Zero(Floats())};
  Vector code_sum;

  /// `summed_codes` counts only where x has an offset and the reader does not know that sum.
  template <class Reader>
  HWY_INLINE GroupTerms(const Reader& reader, int side, WordVector summed_codes) {
    if constexpr (Form::kHasHeaders) header = reader.header(side);
    if constexpr (Form::kHasOffset && KnowsCodeSums<Reader>) summed_codes = reader.code_sum(side);
    code_sum = hn::ConvertTo(Floats(), summed_codes);
  }

  HWY_INLINE void add(WordVector sum, const std::byte* trailer, std::int64_t group, float* sums) const {
    Vector total = hn::ConvertTo(Floats(), sum);
    if constexpr (Form::kHasOffset) total = hn::MulAdd(code_sum, hn::Set(Floats(), read_at<float>(trailer, 0)), total);
    if constexpr (Form::kHasHeaders) {
      total = hn::NegMulAdd(header.zero, hn::Set(Floats(), read_at<float>(trailer, 1 + group)), total);
    }
    hn::Store(hn::MulAdd(total, header.scale, hn::Load(Floats(), sums)), Floats(), sums);
  }
};

/// sums += x · (one block of one strip), for up to `Tokens` rows of x.
template <class Form, int Tokens, class Reader>
HWY_NOINLINE void multiply_block(Reader reader, ConstView x, const Block& block, float* sums) {
  if constexpr (Tokens > 1) {
    if (x.rows < Tokens) return multiply_block<Form, Tokens - 1>(reader, x, block, sums);
  }
  constexpr int kSums = 2 * Tokens + (Form::kHasOffset && !KnowsCodeSums<Reader> ? 2 : 0);
  constexpr std::int64_t kInputBytes = sizeof(typename Form::Input);
  const std::int64_t pitch = x.stride * kInputBytes;
  const std::byte* const trailer = x.row<std::byte>() + x.cols * kInputBytes;
  std::int64_t group = block.begin / kStep / block.group_steps;
  for (int first = 0; first < block.steps; first += block.group_steps, ++group, reader.next_group()) {
    WordVector totals[kSums];
    sum_group<Form, Tokens>(reader, x.row<std::byte>() + (block.begin + first * kStep) * kInputBytes, pitch,
                            std::min(block.group_steps, block.steps - first), totals);
#pragma GCC unroll 2
    for (int side = 0; side < 2; ++side) {
      const GroupTerms<Form> terms(reader, side, totals[kSums - 2 + side]);
#pragma GCC unroll 16
      for (int token = 0; token < Tokens; ++token) {
        terms.add(totals[2 * token + side], trailer + token * pitch, group,
                  sums + token * simd::kTaskChannels + side * kLanes);
      }
    }
  }
}

/// `Codes` is Nibbles or Bytes, or else a kind of code, which is never streamed.
template <class Form, class Codes>
void run(const PanelLayout& layout, const std::uint8_t* packed, const simd::Task& task) {
  const ConstView& x = task.x;
  const int group_steps = Form::kHasHeaders ? static_cast<int>(summed_inputs(layout) / kStep) : kBlockSteps;
  const auto multiply = [&](std::int64_t begin, std::int64_t channel) HWY_ATTR {
    const Block block{begin, static_cast<int>(std::min(kBlock, x.cols - begin) / kStep), group_steps};
    const auto multiply_tiles = [&](const auto& reader) HWY_ATTR {
      for (std::int64_t token = 0; token < x.rows; token += kTileTokens) {
        multiply_block<Form, kTileTokens>(reader, x.slice_rows(token, x.rows - token), block,
                                          task.sums + token * simd::kTaskChannels + channel);
      }
    };
    Decoded<Form> decoded;
    if constexpr (requires { Codes::kBits; }) {
      decoded.template decode<Codes>(layout, packed, task.first_channel + channel, block);
    } else {
      const Codes codes(layout, packed, task.first_channel + channel, begin);
      if (task.streamed) return multiply_tiles(codes);
      decoded.copy(codes, block);
    }
    multiply_tiles(decoded.finish(block));
  };
  // Streamed weights are read in their order. Otherwise a block of x stays in the cache while the strips pass.
  const std::int64_t stretch = task.streamed ? x.cols : kBlock;
  for (std::int64_t first = 0; first < x.cols; first += stretch) {
    for (std::int64_t channel = 0; channel < task.channels; channel += kStripChannels) {
      for (std::int64_t begin = first; begin < first + stretch; begin += kBlock) multiply(begin, channel);
    }
  }
}

template <class Form>
void narrow_row(const PanelLayout& layout, View row) {
  using Input = typename Form::Input;
  const hn::CappedTag<float, kStep> floats;
  float offset = 0;
  if constexpr (Form::kHasOffset) {
    auto least = hn::Zero(floats);
    for (std::int64_t k = 0; k < row.cols; k += hn::MaxLanes(floats)) {
      least = hn::Min(least, hn::LoadU(floats, row.row<float>() + k));
    }
    offset = hn::ReduceMin(floats, least) + 128;
  }
  auto* const bytes = row.row<std::byte>();
  for (std::int64_t k = 0; k < row.cols; k += kStep) {
    std::array<std::int32_t, kStep> numbers;
    for (std::size_t i = 0; i < kStep; i += hn::Lanes(floats)) {
      const auto given = hn::Sub(hn::LoadU(floats, row.row<float>() + k + i), hn::Set(floats, offset));
      hn::StoreU(hn::NearestInt(given), hn::RebindToSigned<decltype(floats)>(), &numbers[i]);
    }
    std::array<Input, kStep> step;
#pragma GCC unroll 8
    for (int i = 0; i < kStep; ++i) step[Form::place_of(i)] = static_cast<Input>(numbers[i]);
    std::memcpy(bytes + k * sizeof(Input), step.data(), sizeof(step));
  }
  if constexpr (!Form::kHasHeaders) return;
  std::byte* trailer = bytes + row.cols * sizeof(Input);
  std::memcpy(trailer, &offset, sizeof(offset));
  for (std::int64_t begin = 0, group = summed_inputs(layout); begin < row.cols; begin += group) {
    const std::int64_t end = std::min(begin + group, row.cols);
    std::int32_t sum = 0;
    for (std::int64_t k = begin; k < end; ++k) sum += read_at<Input>(bytes, k);
    const float wide = static_cast<float>(sum) + offset * static_cast<float>(end - begin);
    std::memcpy(trailer += sizeof(wide), &wide, sizeof(wide));
  }
}

template <class Form, class Codes>
IntegerKernel kernel_of(const PanelLayout& layout) {
  return {{Form::kInBytes ? DType::i8 : DType::i16, [&layout](View row) { narrow_row<Form>(layout, row); }},
          run<Form, Codes>};
}

IntegerKernel kernel_for(const PanelLayout& layout, Input input, bool streamed) {
  using Small = SmallCodes<true>;
  const bool whole_runs = layout.padded_group >= layout.padded_k || layout.group % (kRunSteps * kStep) == 0;
  if (layout.format.code != Code::integer || layout.format.has_shifts() || !whole_runs) return {};
  const bool in_words = layout.nibbles || (!layout.has_headers && !layout.sparse);
  if (streamed && !in_words) return {};

  if (layout.sparse) return layout.has_headers ? IntegerKernel() : kernel_of<SignedBytes, TwoOfFour<Int8>>(layout);
  if (layout.format.rule == quant::Rule::qqq) return kernel_of<SignedBytes, Qqq>(layout);
  if constexpr (kHasVnni) {
    if (!layout.has_headers && input == Input::int8) return kernel_of<SmallCodes<false>, Bytes<true>>(layout);
  }
  if (!layout.has_headers) return kernel_of<SignedBytes, Bytes<false>>(layout);
  if (layout.nibbles) {
    return input == Input::int8 ? kernel_of<SmallCodes<false>, Nibbles>(layout) : kernel_of<Small, Nibbles>(layout);
  }
  switch (layout.bits) {
    case 1:
      return kernel_of<Small, Unscaled<1>>(layout);
    case 2:
      return kernel_of<Small, Unscaled<2>>(layout);
    case 3:
      return kernel_of<Small, Unscaled<3>>(layout);
    case 5:
      return kernel_of<LargeCodes, Unscaled<5>>(layout);
    case 6:
      return kernel_of<LargeCodes, Unscaled<6>>(layout);
    case 7:
      return kernel_of<LargeCodes, Unscaled<7>>(layout);
    case 8:
      return kernel_of<LargeCodes, Unscaled<8>>(layout);
    default:
      return {};
  }
}

}  // namespace
}  // namespace nibblebench::gemm::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace nibblebench::gemm::cpu {
namespace {

HWY_EXPORT(kernel_for);

}  // namespace

IntegerKernel integer_kernel(const PanelLayout& layout, Input input, bool streamed) {
  return HWY_DYNAMIC_DISPATCH(kernel_for)(layout, input, streamed);
}

}  // namespace nibblebench::gemm::cpu
#endif
