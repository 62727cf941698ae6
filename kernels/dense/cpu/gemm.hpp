// The CPU's product. Its caller has validated the arguments.
#pragma once

#include "nibblebench/common/cpu/panel_gemm.hpp"

namespace nibblebench::dense::cpu {

/// w [N, K] as [panels, K · channels of a panel], padded with zeros.
Tensor pack(ConstView w, int threads);

constexpr int kStreamedTokens = 18;  // three tiles

/// See simd::choose_schedule.
simd::Schedule schedule(std::string_view config, std::int64_t m, std::int64_t n, int threads);

void multiply(ConstView packed, const simd::Task& task);

void gemm(const simd::Operands& operands, ConstView packed, const simd::Schedule& schedule, Stream stream);

}  // namespace nibblebench::dense::cpu
