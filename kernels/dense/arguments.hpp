// How the product and the patch embedding check their arguments and make their inputs.
#pragma once

#include <cstddef>
#include <string_view>

#include "nibblebench/device/device.hpp"

namespace nibblebench::dense {

/// Each throws InputError unless its name holds.
void require_activation_type(DType dtype);
void require_no_config(std::string_view config);
void require_aligned(std::string_view name, ConstView view, std::size_t alignment);
void require_workspace(ConstView workspace, std::size_t bytes, std::size_t alignment);

/// A copy of `given` on the device, which must have this type and shape; or seeded values if it is empty.
Tensor given_or_random(Device& device, std::string_view name, ConstView given, ConstView shape, std::uint64_t seed,
                       Normal normal = {});

/// With such weights, outputs have a deviation of one at any K, far from f16's limits.
Normal weight_distribution(std::int64_t k);

}  // namespace nibblebench::dense
