#pragma once

#include <cublasLt.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "nibblebench/core/target.hpp"
#include "nibblebench/core/tensor.hpp"

namespace nibblebench::dense::cuda {

/// y = x·wᵀ + bias of one shape by cuBLASLt, on the current GPU. Every sum is kept in f32.
class LtProduct {
 public:
  /// Of the operands, which are contiguous.
  static constexpr std::uint32_t kAlignment = 16;

  struct Shape {
    std::int64_t m = 0;
    std::int64_t k = 0;
    std::int64_t n = 0;
    DType dtype = DType::f16;
    bool bias = false;
  };

  struct Algorithm {
    std::string config;
    cublasLtMatmulAlgo_t algo{};
    std::size_t workspace_bytes = 0;
  };

  struct Operands {
    const void* x = nullptr;
    const void* w = nullptr;
    const void* bias = nullptr;
    void* y = nullptr;
    void* workspace = nullptr;  ///< Aligned to 256.
  };

  explicit LtProduct(const Shape& shape);

  /// What the library's heuristic offers, its favourite first. Never empty.
  [[nodiscard]] std::vector<Algorithm> algorithms() const;

  void multiply(const Algorithm& algorithm, const Operands& operands, Stream stream) const;

 private:
  Shape shape_;
  std::shared_ptr<cublasLtContext> handle_;
};

}  // namespace nibblebench::dense::cuda
