#include "nibblebench/dense/cuda/lt_product.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <span>

#include "nibblebench/common/cuda/cublas.hpp"
#include "nibblebench/core/errors.hpp"
#include "nibblebench/device/cuda/status.hpp"

namespace nibblebench::dense::cuda {
namespace {

constexpr int kMostAlgorithms = 16;

/// They lie on the stack, so that a launch allocates nothing and shares nothing. cuBLASLt is column-major, so they
/// describe yᵀ = w·xᵀ.
struct Descriptors {
  cublasLtMatmulDescOpaque_t operation{};
  cublasLtMatrixLayoutOpaque_t w{};
  cublasLtMatrixLayoutOpaque_t x{};
  cublasLtMatrixLayoutOpaque_t y{};

  Descriptors(const LtProduct::Shape& shape, const void* bias) {
    const cudaDataType type = cuda_type(shape.dtype);
    check_cublas(cublasLtMatrixLayoutInit(&w, type, shape.k, shape.n, shape.k), "describing w");
    check_cublas(cublasLtMatrixLayoutInit(&x, type, shape.k, shape.m, shape.k), "describing x");
    check_cublas(cublasLtMatrixLayoutInit(&y, type, shape.n, shape.m, shape.n), "describing y");
    check_cublas(cublasLtMatmulDescInit(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F), "describing a product");
    set(CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T);
    if (shape.bias) {
      set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
      set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
    }
  }

  template <class T>
  void set(cublasLtMatmulDescAttributes_t attribute, T value) {
    check_cublas(cublasLtMatmulDescSetAttribute(&operation, attribute, &value, sizeof(T)), "describing a product");
  }
};

cublasLtMatmulPreferenceOpaque_t make_preference(bool bias) {
  cublasLtMatmulPreferenceOpaque_t preference{};
  const auto set = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    check_cublas(cublasLtMatmulPreferenceSetAttribute(&preference, attribute, &value, sizeof(value)),
                 "limiting cuBLASLt's search");
  };
  check_cublas(cublasLtMatmulPreferenceInit(&preference), "limiting cuBLASLt's search");
  set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, std::uint64_t{kCublasWorkspaceBytes});
  // Algorithms that split K round the sum before they add the bias, which loses the output where the two cancel.
  set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
      static_cast<std::uint32_t>(bias ? CUBLASLT_REDUCTION_SCHEME_NONE : CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE));
  for (const auto operand : {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
                             CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    set(operand, LtProduct::kAlignment);
  }
  return preference;
}

template <class T = std::uint32_t>
T setting(const cublasLtMatmulAlgo_t& algo, cublasLtMatmulAlgoConfigAttributes_t attribute) {
  T value = 0;
  check_cublas(cublasLtMatmulAlgoConfigGetAttribute(&algo, attribute, &value, sizeof(value), nullptr),
               "reading a cuBLASLt algorithm");
  return value;
}

/// By its settings and not its rank, so that a stored config never comes to mean another algorithm.
std::string config_of(const cublasLtMatmulAlgo_t& algo) {
  return fmt::format("algo{}/tile{}/stages{}/cluster{}/split{}/option{}.{}.{}", setting(algo, CUBLASLT_ALGO_CONFIG_ID),
                     setting(algo, CUBLASLT_ALGO_CONFIG_TILE_ID), setting(algo, CUBLASLT_ALGO_CONFIG_STAGES_ID),
                     setting<std::uint16_t>(algo, CUBLASLT_ALGO_CONFIG_CLUSTER_SHAPE_ID),
                     setting<std::int32_t>(algo, CUBLASLT_ALGO_CONFIG_SPLITK_NUM),
                     setting(algo, CUBLASLT_ALGO_CONFIG_CUSTOM_OPTION),
                     setting(algo, CUBLASLT_ALGO_CONFIG_CTA_SWIZZLING),
                     setting<std::uint16_t>(algo, CUBLASLT_ALGO_CONFIG_INNER_SHAPE_ID));
}

}  // namespace

LtProduct::LtProduct(const Shape& shape) : shape_(shape) {
  cublasLtHandle_t handle = nullptr;
  check_cublas(cublasLtCreate(&handle), "starting cuBLASLt");
  handle_.reset(handle, cublasLtDestroy);
}

std::vector<LtProduct::Algorithm> LtProduct::algorithms() const {
  // The heuristic reads only the alignment of the bias's address.
  Descriptors descriptors(shape_, reinterpret_cast<const void*>(std::uintptr_t{kAlignment}));
  cublasLtMatmulPreferenceOpaque_t preference = make_preference(shape_.bias);
  std::array<cublasLtMatmulHeuristicResult_t, kMostAlgorithms> results{};
  int count = 0;
  check_cublas(cublasLtMatmulAlgoGetHeuristic(handle_.get(), &descriptors.operation, &descriptors.w, &descriptors.x,
                                              &descriptors.y, &descriptors.y, &preference, kMostAlgorithms,
                                              results.data(), &count),
               "asking cuBLASLt for algorithms");
  std::vector<Algorithm> algorithms;
  for (const cublasLtMatmulHeuristicResult_t& result : std::span(results).first(count)) {
    if (result.state != CUBLAS_STATUS_SUCCESS) continue;
    const Algorithm algorithm{config_of(result.algo), result.algo, result.workspaceSize};
    if (std::ranges::count(algorithms, algorithm.config, &Algorithm::config) == 0) algorithms.push_back(algorithm);
  }
  if (algorithms.empty()) {
    throw DeviceError(fmt::format("cuBLASLt has no algorithm for {}x{}x{}", shape_.m, shape_.k, shape_.n));
  }
  return algorithms;
}

void LtProduct::multiply(const Algorithm& algorithm, const Operands& operands, Stream stream) const {
  Descriptors descriptors(shape_, operands.bias);
  const float one = 1;
  const float zero = 0;
  check_cublas(cublasLtMatmul(handle_.get(), &descriptors.operation, &one, operands.w, &descriptors.w, operands.x,
                              &descriptors.x, &zero, operands.y, &descriptors.y, operands.y, &descriptors.y,
                              &algorithm.algo, operands.workspace, algorithm.workspace_bytes, native(stream)),
               "multiplying with cuBLASLt");
}

}  // namespace nibblebench::dense::cuda
