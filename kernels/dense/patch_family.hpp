// What the patch embedding's variants share. Its rows belong to `dense`, and carry "op:patch".
#pragma once

#include <vector>

#include "nibblebench/core/params.hpp"
#include "nibblebench/dense/patch_embedding.hpp"
#include "nibblebench/device/variant.hpp"
#include "nibblebench/device/workload.hpp"

namespace nibblebench::dense::patch {

/// Throws InputError, naming the cause, unless every size is positive, a patch fits in the image, the token count and
/// K are below 2³¹, and the type is f16, bf16 or f32.
void validate(const Problem& problem);

/// op, batch, channels, image, patch, n and dtype; then bias, where set.
Params params(const Problem& problem);

Work work(const Problem& problem);

/// In the device's memory, with the shapes of Arguments::x, prepare's w and Arguments::bias.
struct Inputs {
  Tensor x;
  Tensor w;
  Tensor bias;
};

Inputs make_inputs(Device& device, const Problem& problem);

using Variant = BasicVariant<Problem, Inputs, Prepared>;

const std::vector<Variant>& variants();

/// The workload's counter for the time, by the host's clock, of preparing the variant and waiting for one launch.
constexpr const char* kFirstCallCounter = "first_call_ns";

/// Prepares the variant. The workload refers to `device`, which must outlive it.
Workload make_workload(Device& device, const Variant& variant, const Problem& problem, const Inputs& inputs,
                       const Config& config = {});

/// Holds every element of y against a direct convolution in f64, which gathers nothing.
Check check_convolution(Device& device, const Problem& problem, const Inputs& inputs, ConstView y);

/// Small problems at the edges where a gather breaks, for tests.
std::vector<Problem> awkward_problems();

}  // namespace nibblebench::dense::patch
