// The CPU's y = x·wᵀ + bias for any format of weights. This file splits the product into tasks over the threads and
// converts x and y; a format brings only a decoder, which panel_task-inl.hpp turns into the function that runs a task.
//
// Weights are packed in panels of kPanel channels, which are the SIMD lanes. So no sum crosses lanes, and each is
// taken in an order that does not depend on the threads.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>

#include "nibblebench/common/activation.hpp"
#include "nibblebench/common/gating.hpp"
#include "nibblebench/core/target.hpp"
#include "nibblebench/core/tensor.hpp"
#include "nibblebench/gemm/cpu/panel_schedule.hpp"

namespace nibblebench::simd {

constexpr int kPanel = 16;

/// Decoders take this many inputs a step. Packed weights are padded to it with finite values.
constexpr int kStep = 8;

/// Tasks take whole multiples of this many channels, so packed weights are padded to it as well.
constexpr int kChannelMultiple = 32;

constexpr std::int64_t panel_count(std::int64_t n) { return round_up(n, kChannelMultiple) / kPanel; }

/// The most that one task takes. Its sums and a slice of its x then stay in L2.
constexpr int kTaskTokens = 144;
constexpr int kTaskChannels = 128;

/// Some tokens times some channels, over the whole of K.
struct Task {
  ConstView x;  ///< f32 unless it was narrowed, and padded with zeros to whole steps.
  std::int64_t first_channel = 0;
  std::int64_t channels = 0;
  bool streamed = false;  ///< See Schedule.
  float* sums = nullptr;  ///< Zeros, to be added to: a row of kTaskChannels for each token.
};

/// One row of an activation type, to and from f32.
void load_row(ConstView row, float* wide);
void store_row(const float* wide, View row);

/// For any number of threads.
std::size_t panel_workspace_bytes(std::int64_t m, std::int64_t k);

/// Calls body(row), on several threads if the matrix is large enough to gain.
template <class Body>
void for_each_row(ConstView matrix, int threads, const Body& body) {
  constexpr std::int64_t kWorthThreads = 1 << 15;
#pragma omp parallel for num_threads(threads) if (matrix.rows > 1 && matrix.size() > kWorthThreads)
  for (std::int64_t row = 0; row < matrix.rows; ++row) body(row);
}

/// How the packed weights want each row of x.
struct InputOrder {
  std::int64_t columns = 0;
  const std::int32_t* order = nullptr;  ///< If given, the input at each of `inputs` places; negative for 0.
  std::int64_t inputs = 0;
  std::int64_t group = 1;  ///< Each run of this many inputs is padded with zeros to the next length.
  std::int64_t padded_group = 1;
};

/// For a kernel that multiplies integers.
struct Narrowing {
  DType dtype = DType::f32;
  std::function<void(View row)> in_place;  ///< The row's memory holds as many f32 before, and stays the kernel's.
};

/// What follows the bias: see gemm::Arguments.
struct Outputs {
  View y;
  Activation activation = Activation::none;
  std::optional<Gating> gating;
  ConstView residual;

  /// The sums that y is made from.
  [[nodiscard]] std::int64_t channels() const { return gating ? 2 * y.cols : y.cols; }

  /// Takes up to kTaskChannels sums of a token to y, and overwrites them.
  void finish(std::span<float> sums, std::int64_t token, std::int64_t first_channel) const;
};

/// Of activation types.
struct Operands {
  ConstView x;
  InputOrder inputs;
  ConstView bias;  ///< May be empty.
  Outputs outputs;
  void* workspace = nullptr;            ///< Holds panel_workspace_bytes, for the inputs' columns.
  const float* token_scales = nullptr;  ///< If given, they apply to the sums.
  Narrowing narrowing;
};

using RunTask = std::function<void(const Task&)>;

void panel_gemm(const Operands& operands, const Schedule& schedule, Stream stream, const RunTask& run_task);

}  // namespace nibblebench::simd
