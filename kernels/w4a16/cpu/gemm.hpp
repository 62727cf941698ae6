// The CPU path. Its caller has validated everything and dealt with activation order, so that here the weights have
// no group_index, M is at least 1, and x has layout.packed_k columns.
#pragma once

#include <cstddef>
#include <cstdint>

#include "nibblebench/common/cpu/panel_schedule.hpp"
#include "nibblebench/w4a16/w4a16.hpp"

namespace nibblebench::w4a16::cpu {

std::size_t packed_bytes(const Layout& layout);

/// `packed` is u8 [1, packed_bytes].
void pack(Device& device, const Layout& layout, const Int4View& weights, View packed);

std::size_t workspace_bytes(const Layout& layout, std::int64_t m);

/// See simd::choose_schedule.
simd::Schedule schedule(std::string_view config, std::int64_t m, std::int64_t n, int threads);

void gemm(const Layout& layout, const Arguments& arguments, const simd::Schedule& schedule, Stream stream);

}  // namespace nibblebench::w4a16::cpu
