// What all unpacking variants share, so that their race is fair.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "nibblebench/device/variant.hpp"
#include "nibblebench/device/workload.hpp"
#include "nibblebench/unpack/unpack.hpp"

namespace nibblebench::unpack {

struct Problem {
  int bits = 4;
  std::int64_t rows = 0;  ///< Of the packed tensor.
  std::int64_t cols = 0;
};

/// Throws InputError, with the value and the choices.
void validate(const Problem& problem);

/// bits, rows and cols.
Params params(const Problem& problem);

Work work(const Problem& problem);

/// In the device's memory.
struct Inputs {
  Tensor packed;
};

/// Seeded bytes, generated on the device. A tensor of `given`, in host or device memory, is copied in their place;
/// InputError is thrown if it does not fit the problem.
Inputs make_inputs(Device& device, const Problem& problem, const Inputs& given = {});

struct Prepared {
  std::int64_t workspace_rows = 0;  ///< Of u8 scratch memory as wide as the tensor, for each launch in flight.
  std::function<void(ConstView packed, View values, View workspace, Stream)> launch;
};

using Variant = BasicVariant<Problem, Inputs, Prepared>;

const std::vector<Variant>& variants();

/// Compares every byte, on the device. There is no tolerance, so the error is 0 or infinite.
Check check_values(Device& device, ConstView packed, int bits, ConstView values);

/// The places of a workload's operands.
enum OperandIndex : std::uint8_t { kPacked, kValues, kWorkspace };

/// Prepares the variant. The workload refers to `device`, which must outlive it.
Workload make_workload(Device& device, const Variant& variant, const Problem& problem, const Inputs& inputs,
                       const Config& config = {});

/// Small problems at the edges where kernels break.
std::vector<Problem> awkward_problems();

}  // namespace nibblebench::unpack
