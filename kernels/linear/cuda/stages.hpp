// What a layer does before its product, whichever kernel multiplies.
#pragma once

#include <cstddef>

#include "nibblebench/linear/backend.hpp"

namespace nibblebench::linear::cuda {

struct ProductInput {
  ConstView x;  ///< With aligned rows, and zero past K.
  gemm::TokenScales scales;
  bool one_scale = false;  ///< All tokens have the same.
  bool after_pass = false;
  Stream stream;  ///< For the product, which may load its weights while x is prepared.
};

/// For one token count.
class Stages {
 public:
  Stages(const Step& step, std::int64_t m, const gemm::Layout& layout);

  /// A multiple of 256.
  [[nodiscard]] std::size_t workspace_bytes() const { return workspace_bytes_; }

  /// The type and shape of ProductInput::x at their largest.
  [[nodiscard]] ConstView product_shape() const;

  /// Enqueues the norm and the quantizer, as far as the step has them. An x that needs neither is copied only if
  /// it is not aligned.
  [[nodiscard]] ProductInput enqueue(const Operands& operands, std::byte* workspace, Stream stream) const;

 private:
  [[nodiscard]] ProductInput take_quantized(const Operands& operands, std::byte* workspace, Stream stream) const;

  Format format_;
  std::optional<quant::Norm> norm_;
  bool fused_;
  View values_;  ///< Shapes.
  View codes_;

  /// Offsets in the workspace, which begins with the values.
  std::size_t codes_at_ = 0;
  std::size_t scales_at_ = 0;
  std::size_t peaks_at_ = 0;
  std::size_t workspace_bytes_ = 0;
};

}  // namespace nibblebench::linear::cuda
