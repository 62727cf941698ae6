#include "nibblebench/rmsnorm_quant/cuda/plan.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <optional>

#include "nibblebench/core/errors.hpp"

namespace nibblebench::rmsnorm_quant::cuda {
namespace {

int segments_of(std::int64_t hidden, DType dtype) {
  return static_cast<int>(ceil_div(hidden * size_of(dtype), std::int64_t{kWarp} * kChunkBytes));
}

std::optional<Plan> holding_plan(const DeviceInfo& info, const Shape& shape, int chunks, int blocks) {
  const int segments = segments_of(shape.hidden, shape.dtype);
  const int threads = kWarp * ceil_div(segments, std::int64_t{chunks} * blocks);
  const bool whole_chunks = shape.hidden * size_of(shape.dtype) % kChunkBytes == 0;
  if (!whole_chunks || threads > kMaxThreads || chunks * blocks > segments) return std::nullopt;
  if (blocks > 1 && (!info.use_hopper() || chunks == 2)) return std::nullopt;
  return Plan{chunks, blocks, threads};
}

Plan choose_plan(const DeviceInfo& info, const Shape& shape) {
  const int segments = segments_of(shape.hidden, shape.dtype);
  const int wanted = shape.tokens > info.processors && segments >= 16 ? 4 : (segments > 8 ? 2 : 1);
  for (int blocks = 1; blocks <= kMaxBlocks; blocks *= 2) {
    for (int chunks = wanted; chunks <= kMaxChunks; chunks *= 2) {
      if (const std::optional<Plan> plan = holding_plan(info, shape, chunks, blocks)) return *plan;
    }
  }
  return rereading_plan(shape.hidden, shape.dtype);
}

}  // namespace

std::string Plan::text() const { return chunks == 0 ? "reread" : fmt::format("chunks={},blocks={}", chunks, blocks); }

Plan rereading_plan(std::int64_t hidden, DType dtype) {
  return {.threads = std::min(kWarp * segments_of(hidden, dtype), kMaxThreads)};
}

std::vector<Plan> legal_plans(const DeviceInfo& info, const Shape& shape) {
  std::vector<Plan> plans;
  for (int blocks = 1; blocks <= kMaxBlocks; blocks *= 2) {
    for (int chunks = 1; chunks <= kMaxChunks; chunks *= 2) {
      if (const std::optional<Plan> plan = holding_plan(info, shape, chunks, blocks)) plans.push_back(*plan);
    }
  }
  plans.push_back(rereading_plan(shape.hidden, shape.dtype));
  return plans;
}

Plan plan_for(const DeviceInfo& info, const Shape& shape, std::string_view config) {
  if (config.empty()) return choose_plan(info, shape);
  for (const Plan& plan : legal_plans(info, shape)) {
    if (plan.text() == config) return plan;
  }
  throw InputError(fmt::format("rmsnorm_quant has no config \"{}\" for a hidden size of {} in {} on this GPU", config,
                               shape.hidden, name_of(shape.dtype)));
}

bool in_whole_chunks(ConstView x, std::initializer_list<ConstView> others) {
  const std::int64_t elements = kChunkBytes / size_of(x.dtype);
  const auto fits = [&](ConstView view) {
    const bool aligned = reinterpret_cast<std::uintptr_t>(view.data) % (elements * size_of(view.dtype)) == 0;
    return view.empty() || (aligned && view.cols % elements == 0 && (view.rows == 1 || view.stride % elements == 0));
  };
  return fits(x) && std::ranges::all_of(others, fits);
}

}  // namespace nibblebench::rmsnorm_quant::cuda
