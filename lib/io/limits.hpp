// What the readers accept. Each limit lies well above real use, and bounds the time and memory that a file can cost.
#pragma once

#include <cstdint>

namespace nibblebench::io {

/// A safetensors header, a config or a shard index. The largest published indexes have about 20 MB.
constexpr std::int64_t kMaxJsonBytes = 64 << 20;
/// A tensor takes 8 values in a header and one in an index.
constexpr std::int64_t kMaxJsonValues = 2'000'000;
constexpr int kMaxJsonDepth = 64;

constexpr int kMaxTensorRank = 16;

}  // namespace nibblebench::io
