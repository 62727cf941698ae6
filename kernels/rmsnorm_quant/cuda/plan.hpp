// How the rows are spread over a GPU. Host code, so that it is tested without one.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "nibblebench/core/target.hpp"
#include "nibblebench/core/tensor.hpp"

namespace nibblebench::rmsnorm_quant::cuda {

constexpr int kWarp = 32;
constexpr int kChunkBytes = 16;  ///< What a thread loads at once. A segment is one chunk for each lane of a warp.
constexpr int kMaxThreads = 1024;
constexpr int kMaxChunks = 4;
constexpr int kMaxBlocks = 8;

struct Shape {
  std::int64_t tokens = 0;
  std::int64_t hidden = 0;
  DType dtype = DType::bf16;
  bool residual = false;
};

struct Plan {
  int chunks = 0;  ///< That each thread holds in registers. With 0 the row is read again for every pass.
  int blocks = 1;  ///< That share a row, as a cluster.
  int threads = kWarp;

  /// Such as "chunks=2,blocks=1", or "reread".
  [[nodiscard]] std::string text() const;
};

std::vector<Plan> legal_plans(const DeviceInfo& info, const Shape& shape);

/// The plan whose text is `config`, or one chosen by rule if that is empty. Throws InputError if it is not legal.
Plan plan_for(const DeviceInfo& info, const Shape& shape, std::string_view config);

/// Whether every row of the views consists of whole, aligned chunks of x's type.
bool in_whole_chunks(ConstView x, std::initializer_list<ConstView> others);

/// The plan that takes any row.
Plan rereading_plan(std::int64_t hidden, DType dtype);

}  // namespace nibblebench::rmsnorm_quant::cuda
