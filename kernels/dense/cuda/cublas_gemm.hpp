#pragma once

#include <array>
#include <string_view>

#include "nibblebench/dense/dense.hpp"

namespace nibblebench::dense::cuda {

/// The configs, in the order of WeightLayout.
constexpr std::array<std::string_view, 2> kLayoutNames{"nk", "kn"};

/// dense::prepare on a GPU, for valid arguments.
Prepared prepare_cublas(Device& device, const Tensor& w, std::int64_t m, std::string_view config);

}  // namespace nibblebench::dense::cuda
