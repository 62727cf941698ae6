// What the kernels' instantiation and the choice of a tiling need to know about a decoder.
#pragma once

#include <cstdint>

namespace nibblebench::gemm {

/// The token counts that Hopper's kernel is built for. Each is one more kernel to compile.
enum class Widths : std::uint8_t {
  none,    ///< Hopper runs the portable kernel.
  basic,   ///< The powers of two up to 128.
  widest,  ///< And 256, which decodes each weight half as often.
  all,     ///< 8, and every multiple of 16 up to 256.
};

/// How the GEMV reads x.
enum class GemvLoads : std::uint8_t {
  none,
  words,    ///< Lanes decode as in the main loop, and gather x four bytes at a time.
  vectors,  ///< Lanes take whole vectors of weights, and of x.
};

/// By the registers and instructions that it takes.
enum class DecoderSize : std::uint8_t { small, medium, large, bytes };

struct DecoderTraits {
  double instructions = 26;  ///< For a warp's k-block, loads included.
  int most_warpgroups = 4;   ///< That its registers leave room for at up to 16 tokens: 4, or 6 at 72 each.
  Widths widths = Widths::basic;
  GemvLoads gemv = GemvLoads::words;
  DecoderSize size = DecoderSize::medium;
  bool crowds_gemv = false;  ///< Its terms leave the largest GEMV tile too few registers to keep its loads in flight.
  bool gemv_scales_sums = false;  ///< It has a second GEMV, for groups without shifts.
  bool sparse = false;            ///< Its MMAs take half the time.
  bool promotes = false;      ///< fp8 accumulators keep about 14 bits, so they are added up in f32 as the loop goes.
  bool block_scales = false;  ///< And scaled as they are.
  bool row_major = false;     ///< See row_major.hpp.
  bool gemv_only = false;
  bool experts = false;  ///< It also has the grouped kernels.
  bool experts_only = false;

  bool operator==(const DecoderTraits&) const = default;
};

}  // namespace nibblebench::gemm
