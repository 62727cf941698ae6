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
constexpr std::int64_t kPrefetchDistance = 1024;
constexpr hn::CappedTag<std::uint8_t, kLine> kBytes;

/// Writes those cache lines of each plane's row that hold columns [begin, end), as far as they lie inside the row.
/// The planes advance together, so the source is read from memory once.
template <bool BypassCache>
HWY_INLINE void extract_lines(const Extraction job, std::int64_t row, std::int64_t begin, std::int64_t end) {
  const std::uint8_t* source = job.source(row);
  const auto mask = hn::Set(kBytes, job.fields.mask());
  for (std::int64_t col = begin; col < end; col += kLine) {
    hwy::Prefetch(source + std::min(col + kPrefetchDistance, job.cols));
    for (int field = 0; field < job.fields.count; ++field) {
      std::uint8_t* destination = job.destination(field, row);
      const int shift = job.fields.shift(field);
      const std::int64_t first = col - static_cast<std::int64_t>(reinterpret_cast<std::uintptr_t>(destination) % kLine);
      if (HWY_UNLIKELY(first < 0 || first + kLine > job.cols)) {
        for (std::int64_t i = std::max<std::int64_t>(first, 0); i < std::min(first + kLine, job.cols); ++i) {
          destination[i] = (source[i] >> shift) & job.fields.mask();
        }
        continue;
      }
      for (std::size_t i = 0; i < kLine; i += hn::MaxLanes(kBytes)) {
        // Shifting pairs of bytes is one instruction, and the mask removes what crosses between them.
        const auto pairs =
            hn::BitCast(hn::Repartition<std::uint16_t, decltype(kBytes)>(), hn::LoadU(kBytes, source + first + i));
        const auto values = hn::And(hn::BitCast(kBytes, hn::ShiftRightSame(pairs, shift)), mask);
        if constexpr (BypassCache) {
          hn::Stream(values, kBytes, destination + first + i);
        } else {
          hn::Store(values, kBytes, destination + first + i);
        }
      }
    }
  }
}

void extract_piece(const Extraction& job, std::int64_t row, std::int64_t begin, std::int64_t end) {
  // An ordinary store first reads its line, which only pays while the output fits the cache.
  constexpr std::int64_t kCachedBytes = 4 << 20;
  if (job.rows * job.cols * job.fields.count <= kCachedBytes) return extract_lines<false>(job, row, begin, end);
  extract_lines<true>(job, row, begin, end);
  hwy::FlushStream();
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
  constexpr std::int64_t kPiece = 1 << 16;
  // One line more, as a row that starts inside a line ends in a later one.
  const std::int64_t reach = job.cols + HWY_NAMESPACE::kLine;
  const std::int64_t pieces = ceil_div(reach, kPiece);
#pragma omp parallel for collapse(2) num_threads(stream.threads) if (job.rows * job.cols > kPiece)
  for (std::int64_t row = 0; row < job.rows; ++row) {
    for (std::int64_t piece = 0; piece < pieces; ++piece) {
      HWY_DYNAMIC_DISPATCH(extract_piece)(job, row, piece * kPiece, std::min((piece + 1) * kPiece, reach));
    }
  }
}

}  // namespace nibblebench::unpack
#endif
