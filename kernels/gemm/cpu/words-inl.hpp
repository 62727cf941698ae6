// Integer codes as the words that the dot-product instructions take. Included once for each Highway target.
//
// A lane holds a word of one channel's codes, and a word of x is broadcast to all lanes, so still no sum crosses lanes.
#if defined(NIBBLEBENCH_GEMM_CPU_WORDS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef NIBBLEBENCH_GEMM_CPU_WORDS_INL
#undef NIBBLEBENCH_GEMM_CPU_WORDS_INL
#else
#define NIBBLEBENCH_GEMM_CPU_WORDS_INL
#endif

#include <cstring>
#include <numeric>

#include "nibblebench/gemm/cpu/decoders-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace nibblebench::gemm::cpu::HWY_NAMESPACE {

using WordVector = hn::Vec<Words>;
using Shorts = hn::Repartition<std::int16_t, Words>;

/// The inputs that are decoded at a time. They are whole groups, and their sum is exact in an f32.
constexpr std::int64_t kBlock = PanelLayout::kLongestNibbleGroup;
constexpr int kBlockSteps = kBlock / kStep;

/// The steps whose products of nibbles and bytes fit in 16 bits: 4 · 4 · 15 · 128 is under 2¹⁵. No group is shorter.
constexpr int kRunSteps = 4;

constexpr bool kHasVnni = HWY_TARGET == HWY_AVX3_DL;
constexpr std::int32_t kOnes = 0x01010101;

/// The inputs that are summed before a header applies.
inline std::int64_t summed_inputs(const PanelLayout& layout) {
  return layout.padded_group >= layout.padded_k ? kBlock : std::gcd(layout.group, kBlock);
}

template <class T>
HWY_INLINE T read_at(const std::byte* row, std::int64_t index) {
  T value{};
  std::memcpy(&value, row + index * sizeof(T), sizeof(T));
  return value;
}

/// How codes meet x: in words of four bytes, for codes of up to 4 bits or with VNNI, or else of two 16-bit numbers.
///
/// With headers, the zero applies to the sums, so a row of x ends with an offset and then each group's sum. An
/// asymmetric x fits in bytes only less that offset, which applies to the sums too.
template <class InputType, bool HasHeaders, bool HasOffset = false>
struct Form {
  using Input = InputType;
  static constexpr bool kHasHeaders = HasHeaders;
  static constexpr bool kHasOffset = HasOffset;
  static constexpr bool kInBytes = sizeof(Input) == 1;
  static constexpr int kWordInputs = sizeof(std::int32_t) / sizeof(Input);
  static constexpr int kStepWords = kStep / kWordInputs;
  static constexpr bool kSumsShorts = kInBytes && !kHasVnni;
  using Partial = std::conditional_t<kSumsShorts, Shorts, Words>;

  /// A mask takes a word's even or odd nibbles, so bytes are in that order.
  static constexpr int place_of(int i) { return kInBytes ? i % kStepWords * kWordInputs + i / kStepWords : i; }

  static HWY_INLINE hn::Vec<Partial> add_product(WordVector codes, WordVector x, hn::Vec<Partial> sum) {
    const auto own_codes =
        hn::BitCast(hn::Repartition<std::conditional_t<kInBytes, std::uint8_t, Input>, Words>(), codes);
    const auto own_x = hn::BitCast(hn::Repartition<Input, Words>(), x);
    if constexpr (kSumsShorts) {
      return hn::Add(sum, hn::SatWidenMulPairwiseAdd(Partial(), own_codes, own_x));
    } else if constexpr (kInBytes) {
      return hn::SumOfMulQuadAccumulate(Partial(), own_codes, own_x, sum);
    } else if constexpr (kHasVnni) {
      return hn::SatWidenMulPairwiseAccumulate(Partial(), own_codes, own_x, sum);
    } else {
      return hn::Add(sum, hn::WidenMulPairwiseAdd(Partial(), own_codes, own_x));
    }
  }

  static HWY_INLINE WordVector widened(hn::Vec<Partial> sum) {
    if constexpr (kSumsShorts) {
      return hn::WidenMulPairwiseAdd(Words(), sum, hn::Set(Shorts(), 1));
    } else {
      return sum;
    }
  }
};

template <bool HasOffset>
using SmallCodes = Form<std::int8_t, true, HasOffset>;
using LargeCodes = Form<std::int16_t, true>;
using SignedBytes = Form<std::int16_t, false>;  ///< The channels' scales apply after the task.

/// Reads one group of one strip of nibbles.
class Nibbles {
 public:
  HWY_INLINE Nibbles(const PanelLayout& layout, const std::uint8_t* packed, std::int64_t channel, std::int64_t begin)
      : at_(layout, packed, channel, begin), header_lines_(layout.header_lines), group_lines_(layout.group_lines) {}

  [[nodiscard]] HWY_INLINE GroupHeader header(int side) const { return at_.header(side); }

  [[nodiscard]] HWY_INLINE WordVector word(int side, int step, int index) const {
    const auto codes = hn::BitCast(Words(), at_.words(side, line_of(step)));
    return hn::And(hn::ShiftRightSame(codes, 4 * index), hn::Set(Words(), 0x0f0f0f0f));
  }

  HWY_INLINE void prefetch(int step) const { at_.prefetch(line_of(step)); }
  HWY_INLINE void next_group() { at_.skip(group_lines_); }

 private:
  [[nodiscard]] HWY_INLINE int line_of(int step) const { return header_lines_ + step * NibbleCursor::kWordLines; }

  NibbleCursor at_;
  int header_lines_;
  std::int64_t group_lines_;
};

/// Reads one block of one strip of signed bytes. VNNI multiplies four at once if they are unsigned, so with `InFours`
/// they are read as codes whose zero is 128.
template <bool InFours>
class Bytes {
 public:
  HWY_INLINE Bytes(const PanelLayout& layout, const std::uint8_t* packed, std::int64_t channel, std::int64_t begin)
      : left_(lines_of(layout, packed, channel).after(begin)), to_right_(to_right_half(layout)) {}

  [[nodiscard]] HWY_INLINE GroupHeader header(int /*side*/) const {
    return {hn::Set(Floats(), 1), hn::Zero(Floats()), hn::Set(Floats(), 128)};
  }

  [[nodiscard]] HWY_INLINE WordVector word(int side, int step, int index) const {
    const Lines lines = Lines{left_.first + side * to_right_}.after(step * kStep + (InFours ? 1 : 2) * index);
    if constexpr (InFours) {
      const WordVector low = hn::Or(lines.line<Words>(0), hn::ShiftLeft<8>(lines.line<Words>(2)));
      const WordVector all =
          hn::Or3(low, hn::ShiftLeft<16>(lines.line<Words>(4)), hn::ShiftLeft<24>(lines.line<Words>(6)));
      return hn::Xor(all, hn::ShiftLeft<7>(hn::Set(Words(), kOnes)));
    } else {
      const auto even = hn::BitCast(Shorts(), lines.line<Words, std::int8_t>(0));
      const auto odd = hn::BitCast(Shorts(), hn::ShiftLeft<16>(lines.line<Words, std::int8_t>(1)));
      return hn::BitCast(Words(), hn::OddEven(odd, even));
    }
  }

  HWY_INLINE void prefetch(int step) const {
    for (const int line : {0, kStep / 2}) {
      const std::uint8_t* const ahead = left_.after(step * kStep + line).first + kPrefetchBytes;
      hwy::Prefetch(ahead);
      if constexpr (kLanes == kPanel) hwy::Prefetch(ahead + to_right_);
    }
  }

  HWY_INLINE void next_group() {}

 private:
  Lines left_;
  std::int64_t to_right_;
};

/// A kind of code for Decoder that leaves its header to the sums.
template <int Bits>
struct Unscaled {
  using Header = NoHeader;
  static constexpr int kBits = Bits;

  static HWY_INLINE Vector weight(Header /*none*/, Lines step, int i) { return step.integer<Bits>(i); }
};

/// The steps of one block of x, and of each of its groups.
struct Block {
  std::int64_t begin = 0;
  int steps = 0;
  int group_steps = 0;
};

/// Σ x · code over some steps of one group: for each token, the strip's two halves. Any further pair gets Σ code.
template <class Form, int Tokens, int Sums, class Reader>
HWY_INLINE void sum_group(const Reader& reader, const std::byte* inputs, std::int64_t pitch, int steps,
                          WordVector (&totals)[Sums]) {
  for (WordVector& total : totals) total = hn::Zero(Words());
  const int run = Form::kSumsShorts ? kRunSteps : steps;
  for (int first = 0; first < steps; first += run) {
    hn::Vec<typename Form::Partial> partials[Sums];
    for (auto& partial : partials) partial = hn::Zero(typename Form::Partial());
    for (int step = first; step < std::min(first + run, steps); ++step) {
      reader.prefetch(step);
#pragma GCC unroll 4
      for (int index = 0; index < Form::kStepWords; ++index) {
        const WordVector words[2] = {reader.word(0, step, index), reader.word(1, step, index)};
#pragma GCC unroll 16
        for (int i = 0; i < Sums; ++i) {
          const std::int32_t input =
              i / 2 < Tokens ? read_at<std::int32_t>(inputs + i / 2 * pitch, step * Form::kStepWords + index) : kOnes;
          partials[i] = Form::add_product(words[i % 2], hn::Set(Words(), input), partials[i]);
        }
      }
    }
#pragma GCC unroll 16
    for (int i = 0; i < Sums; ++i) totals[i] = hn::Add(totals[i], Form::widened(partials[i]));
  }
}

/// A block of one strip, decoded into L1 once to serve many tiles.
template <class Form>
class Decoded {
 public:
  using StepWords = std::int32_t[Form::kStepWords][2][kLanes];

  struct Half {
    float scale[kLanes];
    float zero[kLanes];
    std::int32_t code_sum[kLanes];
  };

  /// Reads it as Nibbles and Bytes read the packed weights.
  struct Reader {
    const StepWords* words;
    const Half* halves;
    int group_steps;

    [[nodiscard]] HWY_INLINE GroupHeader header(int side) const {
      return {hn::Load(Floats(), halves[side].scale), hn::Zero(Floats()), hn::Load(Floats(), halves[side].zero)};
    }
    [[nodiscard]] HWY_INLINE WordVector code_sum(int side) const { return hn::Load(Words(), halves[side].code_sum); }
    [[nodiscard]] HWY_INLINE WordVector word(int side, int step, int index) const {
      return hn::Load(Words(), words[step][index][side]);
    }
    HWY_INLINE void prefetch(int /*step*/) const {}
    HWY_INLINE void next_group() {
      words += group_steps;
      halves += 2;
    }
  };

  template <class Packed>
  HWY_INLINE void copy(Packed from, const Block& block) {
    for (int first = 0, half = 0; first < block.steps; first += block.group_steps, half += 2, from.next_group()) {
      if constexpr (Form::kHasHeaders) {
        for (int side = 0; side < 2; ++side) put_header(half + side, from.header(side));
      }
      for (int step = 0; step < std::min(block.group_steps, block.steps - first); ++step) {
        from.prefetch(step);
#pragma GCC unroll 8
        for (int i = 0; i < 2 * Form::kStepWords; ++i) {
          hn::Store(from.word(i % 2, step, i / 2), Words(), words_[first + step][i / 2][i % 2]);
        }
      }
    }
  }

  /// By way of the f32 decoder, for codes that do not lie in words.
  template <class Codes>
  HWY_NOINLINE void decode(const PanelLayout& layout, const std::uint8_t* packed, std::int64_t channel,
                           const Block& block) {
    Sink sink{words_, block.begin, {}};
    Decoder<Codes>{&layout, packed}.decode(channel, block.begin, block.begin + block.steps * kStep, sink);
    for (int first = 0, half = 0; first < block.steps && Form::kHasHeaders; first += block.group_steps) {
      const std::int64_t line = (block.begin + first * kStep) / layout.padded_group * layout.group_lines;
      for (const std::int64_t own : {channel, channel + kLanes}) {
        put_header(half++, {layout, lines_of(layout, packed, own).after(line)});
      }
    }
  }

  HWY_INLINE Reader finish(const Block& block) {
    Reader reader{words_, halves_, block.group_steps};
    for (int first = 0, half = 0; first < block.steps && Form::kHasOffset; first += block.group_steps) {
      WordVector sums[2];
      sum_group<Form, 0>(reader, nullptr, 0, std::min(block.group_steps, block.steps - first), sums);
      for (const WordVector& sum : sums) hn::Store(sum, Words(), halves_[half++].code_sum);
      reader.next_group();
    }
    return {words_, halves_, block.group_steps};
  }

 private:
  /// Relies on the order in which Decoder gives a step's weights.
  struct Sink {
    StepWords* words;
    std::int64_t begin;
    WordVector pending[Form::kStepWords][2];

    HWY_INLINE void take(std::int64_t k, int i, Vector left, Vector right) {
      constexpr int kInputBits = 8 * sizeof(typename Form::Input);
      const int index = Form::place_of(i) / Form::kWordInputs;
      const int place = Form::place_of(i) % Form::kWordInputs;
#pragma GCC unroll 2
      for (int side = 0; side < 2; ++side) {
        WordVector& word = pending[index][side];
        const WordVector code = hn::NearestInt(side == 0 ? left : right);
        word = place == 0 ? hn::And(code, hn::Set(Words(), (1 << kInputBits) - 1))
                          : hn::Or(word, hn::ShiftLeftSame(code, kInputBits * place));
        if (place + 1 == Form::kWordInputs) hn::Store(word, Words(), words[(k - begin) / kStep][index][side]);
      }
    }
  };

  HWY_INLINE void put_header(int half, const GroupHeader& header) {
    hn::Store(header.scale, Floats(), halves_[half].scale);
    hn::Store(header.zero, Floats(), halves_[half].zero);
  }

  HWY_ALIGN StepWords words_[kBlockSteps];
  HWY_ALIGN Half halves_[2 * kBlockSteps / kRunSteps];
};

}  // namespace nibblebench::gemm::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
