// The CPU's side of gemm.hpp. Weights are decoded to f32 in registers, and sums are f32.
#pragma once

#include "nibblebench/gemm/cpu/panel_gemm.hpp"
#include "nibblebench/gemm/gemm.hpp"
#include "nibblebench/gemm/source.hpp"

namespace nibblebench::gemm::cpu {

std::optional<std::string> refusal(const Layout& layout);

/// Of one matrix, without the order of the inputs.
std::size_t packed_bytes(const Layout& layout);

void pack(const Layout& layout, std::span<const Source> sources, std::uint8_t* packed, int threads);

/// Throws InputError for a config that is not one of simd::schedule_configs.
simd::Schedule schedule(const Layout& layout, std::int64_t m, int threads, std::string_view config);

std::size_t workspace_bytes(const Layout& layout, std::int64_t m);

/// `order` is null unless the layout is reordered.
void multiply(const Layout& layout, const Arguments& arguments, const std::int32_t* order, Stream stream,
              std::string_view config);

void finish(const OutputPass& pass, int threads);

}  // namespace nibblebench::gemm::cpu
