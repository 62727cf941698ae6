// The unquantized product y = x·wᵀ: the baseline that every speed-up is measured against.
#pragma once

#include <cstdint>
#include <vector>

#include "nibblebench/core/params.hpp"
#include "nibblebench/dense/dense.hpp"
#include "nibblebench/device/variant.hpp"
#include "nibblebench/device/workload.hpp"

namespace nibblebench::dense {

struct Problem {
  std::int64_t m = 1;
  std::int64_t k = 0;
  std::int64_t n = 0;
  DType dtype = DType::f16;
};

/// Throws InputError, naming the cause, unless M >= 0, K and N >= 1, and the type is f16, bf16 or f32.
void validate(const Problem& problem);

/// m, k, n and dtype.
Params params(const Problem& problem);

Work work(const Problem& problem);

/// In the device's memory.
struct Inputs {
  Tensor x;  ///< [M, K]
  Tensor w;  ///< [N, K]
};

/// Seeded inputs, generated on the device. A tensor of `given`, in host or device memory, is copied in their place;
/// InputError is thrown if it does not fit the problem.
Inputs make_inputs(Device& device, const Problem& problem, const Inputs& given = {});

using Variant = BasicVariant<Problem, Inputs, Prepared>;

const std::vector<Variant>& variants();

/// Prepares the variant. The workload refers to `device`, which must outlive it.
Workload make_workload(Device& device, const Variant& variant, const Problem& problem, const Inputs& inputs,
                       const Config& config = {});

/// Small problems at the edges of the kernels' tiles, for tests.
std::vector<Problem> awkward_problems();

}  // namespace nibblebench::dense
