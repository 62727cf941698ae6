#pragma once

#include <cublas_v2.h>

#include <cstdint>
#include <memory>
#include <mutex>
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

/// Room for that many from any address on.
constexpr std::int64_t kCublasScratchBytes = kCublasWorkspaceBytes + 256;

/// A cuBLAS handle that threads may share.
class Cublas {
 public:
  /// For the current GPU.
  Cublas();

  /// Enqueues y = x·wᵀ, where y has x's type or f32. Every sum is kept in f32, and TF32 is not used.
  /// Calls in flight at once each need a `scratch` of kCublasScratchBytes; without one, they share this object's.
  void multiply(ConstView x, ConstView weights, WeightLayout layout, View y, Stream stream, View scratch = {}) const;

 private:
  std::shared_ptr<void> workspace_;
  std::unique_ptr<cublasContext, decltype(&cublasDestroy)> handle_;
  mutable std::mutex handle_in_use_;
};

}  // namespace nibblebench
