// What a layer does before and after its product, whichever kernel multiplies.
#pragma once

#include <cstddef>

#include "nibblebench/linear/cuda/passes.hpp"
#include "nibblebench/linear/linear.hpp"

namespace nibblebench::linear::cuda {

struct ProductInput {
  ConstView x;  ///< Aligned to 16, rows too, and zero past K. Bytes are u8, whatever their codes.
  const float* token_scales = nullptr;  ///< Null unless x is quantized.
  Stream stream;                        ///< For the product, which may load its weights while x is prepared.
};

class Stages {
 public:
  Stages(const DeviceInfo& info, const Problem& problem, Encoding encoding);

  /// They use the start of the workspace. A multiple of 256.
  [[nodiscard]] std::size_t workspace_bytes() const { return workspace_bytes_; }

  /// Enqueues the norm and the quantizer, as far as the problem has them. An x that needs neither is copied only if
  /// it is not aligned.
  [[nodiscard]] ProductInput before(const Arguments& arguments, Stream stream) const;

  /// Whether a product that can apply the sigmoid should.
  [[nodiscard]] bool fuses_sigmoid() const { return has_norm_ && fused_; }

  /// Enqueues what remains to get y from the product's `result`, which may be y itself.
  void after(ConstView result, View y, bool has_sigmoid, Stream stream) const;

 private:
  Format format_;
  Encoding encoding_;
  bool has_norm_;
  bool fused_;
  bool can_overlap_;

  /// Offsets in the workspace, which begins with the values.
  std::size_t codes_ = 0;
  std::size_t scales_ = 0;
  std::size_t peaks_ = 0;
  std::size_t workspace_bytes_ = 0;
};

/// Rounds up the size of one part of a workspace or of packed weights, so that the next is aligned for any use.
constexpr std::size_t aligned_size(std::int64_t bytes) { return static_cast<std::size_t>(round_up(bytes, 256)); }

}  // namespace nibblebench::linear::cuda
