#include "nibblebench/unpack/extract.hpp"

#include <algorithm>
#include <cstdint>

#include "nibblebench/common/cpu/simd_targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "nibblebench/unpack/cpu/extract.cpp"
#include <hwy/foreach_target.h>
// After foreach_target.h, which includes this file again for each instruction set.
#include <hwy/cache_control.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace nibblebench::unpack::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr std::int64_t kLine = 64;
constexpr hn::CappedTag<std::uint8_t, kLine> kBytes;
constexpr hn::Repartition<std::uint16_t, decltype(kBytes)> kPairs;

/// The source stays in the first-level cache while this much of each plane is written in turn. Alternating between
/// four planes at every line is several times slower on Zen 3.
constexpr std::int64_t kRun = 1024;

/// Writes those cache lines of a plane's row that hold columns [begin, end), as far as they lie inside the row.
template <bool BypassCache>
HWY_INLINE void extract_lines(const Extraction& job, int field, std::int64_t row, std::int64_t begin,
                              std::int64_t end) {
  const std::uint8_t* const source = job.source(row);
  std::uint8_t* const destination = job.destination(field, row);
  const std::int64_t cols = job.cols;
  const int shift = job.fields.shift(field);
  const std::uint8_t mask = job.fields.mask();
  const auto misalignment = static_cast<std::int64_t>(reinterpret_cast<std::uintptr_t>(destination) % kLine);
  const auto extract_bytes = [&](std::int64_t from, std::int64_t to) {
    for (std::int64_t i = from; i < std::min(to, cols); ++i) destination[i] = (source[i] >> shift) & mask;
  };
  std::int64_t first = begin - misalignment;
  const std::int64_t last = end - misalignment;
  if (first < 0) {
    first += kLine;
    extract_bytes(0, first);
  }
  // Testing for the row's ends in this loop would keep a core from writing at its full rate.
  for (const std::int64_t whole = std::min(last, cols - kLine + 1); first < whole; first += kLine) {
    if (field == 0) hwy::Prefetch(source + std::min(first + kRun, cols));
#pragma GCC unroll 4
    for (std::int64_t lane = 0; lane < kLine; lane += hn::MaxLanes(kBytes)) {
      // Shifting pairs of bytes is one instruction, and the mask removes what crosses between them.
      const auto pairs = hn::BitCast(kPairs, hn::LoadU(kBytes, source + first + lane));
      const auto values = hn::And(hn::BitCast(kBytes, hn::ShiftRightSame(pairs, shift)), hn::Set(kBytes, mask));
      if constexpr (BypassCache) {
        hn::Stream(values, kBytes, destination + first + lane);
      } else {
        hn::Store(values, kBytes, destination + first + lane);
      }
    }
  }
  if (first < last) extract_bytes(first, cols);
}

void extract_piece(const Extraction& job, std::int64_t row, std::int64_t begin, std::int64_t end, bool bypass_cache) {
  for (std::int64_t run = begin; run < end; run += kRun) {
    for (int field = 0; field < job.fields.count; ++field) {
      if (bypass_cache) {
        extract_lines<true>(job, field, row, run, std::min(run + kRun, end));
      } else {
        extract_lines<false>(job, field, row, run, std::min(run + kRun, end));
      }
    }
  }
}

}  // namespace
}  // namespace nibblebench::unpack::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace nibblebench::unpack {
namespace {

HWY_EXPORT(extract_piece);

}  // namespace

void extract_on_cpu(const Extraction& job, Stream stream) {
  // An ordinary store first reads its line, which only pays while the output fits the cache.
  constexpr std::int64_t kCachedBytes = 4 << 20;
  const std::int64_t bytes = job.rows * job.cols;
  const bool bypass_cache = bytes * job.fields.count > kCachedBytes;

  // Threads take work as they become free, since cores differ in their way to memory. Large shares keep streams long.
  constexpr std::int64_t kLeastShare = 1 << 16;
  constexpr std::int64_t kMostShare = 1 << 20;
  const std::int64_t shares = std::int64_t{16} * std::max(stream.threads, 1);
  const std::int64_t share = round_up(std::clamp(bytes / shares, kLeastShare, kMostShare), HWY_NAMESPACE::kRun);
  // One line more, as a row that starts inside a line ends in a later one.
  const std::int64_t reach = job.cols + HWY_NAMESPACE::kLine;
  const std::int64_t pieces = ceil_div(reach, share);
#pragma omp parallel num_threads(stream.threads) if (bytes > kLeastShare)
  {
#pragma omp for collapse(2) schedule(dynamic, ceil_div(share, reach)) nowait
    for (std::int64_t row = 0; row < job.rows; ++row) {
      for (std::int64_t piece = 0; piece < pieces; ++piece) {
        HWY_DYNAMIC_DISPATCH(extract_piece)(job, row, piece * share, std::min((piece + 1) * share, reach),
                                            bypass_cache);
      }
    }
    if (bypass_cache) hwy::FlushStream();
  }
}

}  // namespace nibblebench::unpack
#endif
