#pragma once

#include <cublas_v2.h>

#include <cstdint>
#include <memory>
#include <string_view>

#include "nibblebench/core/target.hpp"
#include "nibblebench/core/tensor.hpp"

namespace nibblebench {

/// How the weights of y = x·wᵀ lie in memory.
enum class WeightLayout : std::uint8_t {
  nk,  ///< w, as PyTorch keeps it
  kn,  ///< wᵀ
};

/// What NVIDIA recommends for Hopper, and more than older GPUs use.
constexpr std::int64_t kCublasWorkspaceBytes = 32 << 20;

/// Throws DeviceError (or OutOfMemory) that names `action`, unless the call succeeded.
void check_cublas(cublasStatus_t status, std::string_view action);

/// For an activation type.
cudaDataType cuda_type(DType dtype);

/// A cuBLAS handle with a workspace of its own, so it serves one stream at a time.
class Cublas {
 public:
  /// For the current GPU.
  Cublas();

  /// Enqueues y = x·wᵀ, where y has x's type or f32. Every sum is kept in f32, and TF32 is not used.
  void multiply(ConstView x, ConstView weights, WeightLayout layout, View y, Stream stream) const;

 private:
  std::shared_ptr<void> workspace_;
  std::unique_ptr<cublasContext, decltype(&cublasDestroy)> handle_;
};

}  // namespace nibblebench
