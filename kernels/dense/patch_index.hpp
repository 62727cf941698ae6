#pragma once

#include <cstdint>

#include "nibblebench/dense/patch_embedding.hpp"

namespace nibblebench::dense::patch {

/// A place in x.
struct Pixel {
  std::int64_t row;
  std::int64_t col;
};

/// Finds the pixel that is a token's k-th input. `Int` holds any token and k: a GPU divides much faster in 32 bits.
template <class Int>
class PatchIndex {
 public:
  explicit PatchIndex(const Problem& problem)
      : channels_(problem.channels),
        image_(problem.image),
        patch_(static_cast<Int>(problem.patch)),
        side_(static_cast<Int>(problem.side())) {}

  [[nodiscard]] NIBBLEBENCH_HOST_DEVICE Pixel pixel(Int token, Int k) const {
    const Int strip = token / side_;  // of patches, counted over the batch
    const Int line = k / patch_;      // of the patch, counted over its channels
    const std::int64_t plane = strip / side_ * channels_ + line / patch_;
    return {plane * image_ + strip % side_ * patch_ + line % patch_, token % side_ * patch_ + k % patch_};
  }

 private:
  std::int64_t channels_;
  std::int64_t image_;
  Int patch_;
  Int side_;
};

}  // namespace nibblebench::dense::patch
