// What the product and the patch embedding share.
#pragma once

#include <cstddef>
#include <string_view>

#include "nibblebench/core/params.hpp"
#include "nibblebench/core/random.hpp"

namespace nibblebench::dense {

/// Each throws InputError unless its name holds.
void require_activation_type(DType dtype);
void require_aligned(std::string_view name, ConstView view, std::size_t alignment);
void require_workspace(ConstView workspace, std::size_t bytes, std::size_t alignment);

Work product_work(std::int64_t m, std::int64_t k, std::int64_t n, DType dtype);

/// With such weights, outputs have a deviation of one at any K, far from f16's limits.
Normal weight_distribution(std::int64_t k);

}  // namespace nibblebench::dense
