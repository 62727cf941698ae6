// The first layer of a vision tower: a convolution whose stride is its kernel, run as a gather and a product.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "nibblebench/device/device.hpp"

namespace nibblebench::dense::patch {

/// Images and patches are square. Pixels past the last whole patch are not read.
struct Problem {
  std::int64_t batch = 1;
  std::int64_t channels = 3;
  std::int64_t image = 336;
  std::int64_t patch = 14;
  std::int64_t n = 1024;
  DType dtype = DType::f16;
  bool bias = false;

  [[nodiscard]] NIBBLEBENCH_HOST_DEVICE std::int64_t side() const { return image / patch; }
  [[nodiscard]] NIBBLEBENCH_HOST_DEVICE std::int64_t tokens() const { return batch * side() * side(); }
  [[nodiscard]] NIBBLEBENCH_HOST_DEVICE std::int64_t k() const { return channels * patch * patch; }
};

/// The rows of x may be strided. On a GPU the others are contiguous and aligned to 16.
struct Arguments {
  ConstView x;        ///< NCHW, as [batch · channels · image, image]
  ConstView weights;  ///< Prepared::weights, or a copy
  ConstView bias;     ///< [1, N], or empty if the problem has none
  View y;             ///< [tokens, N], with each image's patches in reading order
  View workspace;  ///< u8, one row, aligned to 256. Its contents do not matter; concurrent calls each need their own.
};

struct Prepared {
  Tensor weights;
  std::size_t workspace_bytes = 0;
  std::string config;  ///< The one that runs.

  /// Enqueues the embedding, or throws InputError if the arguments do not fit.
  std::function<void(const Arguments&, Stream)> launch;
};

/// `w` is [N, channels · patch · patch] on the device, as PyTorch's Conv2d keeps it. An empty `config` is chosen by
/// rule, and any other comes from the tuner. Throws InputError.
Prepared prepare(Device& device, const Problem& problem, ConstView w, std::string_view config = {});

}  // namespace nibblebench::dense::patch
