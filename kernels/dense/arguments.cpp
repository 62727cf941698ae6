#include "nibblebench/dense/arguments.hpp"

#include <fmt/format.h>

#include <cmath>

#include "nibblebench/core/errors.hpp"

namespace nibblebench::dense {

void require_activation_type(DType dtype) {
  if (!is_activation_type(dtype)) throw InputError(fmt::format("dense takes f16, bf16 or f32, not {}", name_of(dtype)));
}

void require_no_config(std::string_view config) {
  if (!config.empty()) throw InputError(fmt::format("dense has no configs on a CPU, but '{}' was given", config));
}

void require_aligned(std::string_view name, ConstView view, std::size_t alignment) {
  if (reinterpret_cast<std::uintptr_t>(view.data) % alignment != 0) {
    throw InputError(fmt::format("{} must be aligned to {} bytes", name, alignment));
  }
}

void require_workspace(ConstView workspace, std::size_t bytes, std::size_t alignment) {
  const std::size_t given = workspace.data != nullptr && workspace.contiguous() ? workspace.bytes() : 0;
  if (given < bytes) throw InputError(fmt::format("the workspace has {} bytes, but needs {}", given, bytes));
  require_aligned("the workspace", workspace, alignment);
}

Tensor given_or_random(Device& device, std::string_view name, ConstView given, ConstView shape, std::uint64_t seed,
                       Normal normal) {
  if (given.empty()) return device.random(shape.dtype, shape.rows, shape.cols, seed, normal);
  require_shape(name, given, shape.dtype, shape.rows, shape.cols);
  return device.upload(given);
}

Normal weight_distribution(std::int64_t k) { return {.deviation = 1 / std::sqrt(static_cast<float>(k))}; }

}  // namespace nibblebench::dense
