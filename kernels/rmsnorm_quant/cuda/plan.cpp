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
  if (blocks > 1 && (!info.use_hopper() || chunks != kMaxChunks)) return std::nullopt;
  return Plan{chunks, blocks, threads};
}

/// A cluster adds about 0.15 µs. That pays for a row that would take most of an SM's registers, and for a shorter
/// one while other SMs would be idle.
int preferred_blocks(const DeviceInfo& info, const Shape& shape, int segments) {
  const bool few_rows = 2 * shape.tokens <= info.processors;
  if (!info.use_hopper() || segments <= (few_rows ? 48 : 64)) return 1;
  return few_rows || segments > 128 ? kMaxBlocks : kMaxBlocks / 2;
}

/// More threads shorten a row's latency, and fewer spend less on its reductions.
int preferred_chunks(const DeviceInfo& info, const Shape& shape, int segments) {
  const bool bound_by_instructions = !shape.residual && shape.tokens > std::int64_t{2} * info.processors;
  if (bound_by_instructions && segments >= 12) return 4;
  const bool short_row = segments <= (shape.tokens <= info.processors ? 16 : 8);
  return segments < 8 || (short_row && shape.dtype != DType::f32) ? 1 : 2;
}

Plan choose_plan(const DeviceInfo& info, const Shape& shape) {
  const int segments = segments_of(shape.hidden, shape.dtype);
  const int blocks = preferred_blocks(info, shape, segments);
  for (int chunks = preferred_chunks(info, shape, segments); chunks <= kMaxChunks; chunks *= 2) {
    if (const std::optional<Plan> plan = holding_plan(info, shape, chunks, blocks)) return *plan;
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
