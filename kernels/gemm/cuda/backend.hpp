// The GPU's side of gemm.hpp. All but the last three are host code, which every build has.
#pragma once

#include "nibblebench/gemm/gemm.hpp"
#include "nibblebench/gemm/source.hpp"

namespace nibblebench::gemm::cuda {

std::optional<std::string> refusal(const Layout& layout);
bool has_prescale(const Layout& layout);

/// Without the order of the inputs.
std::size_t packed_bytes(const Layout& layout);

std::vector<std::string> configs(const DeviceInfo& info, const Layout& layout, const Call& call);
Choice choose(const DeviceInfo& info, const Layout& layout, const Call& call, std::string_view config);
std::size_t workspace_bytes(const DeviceInfo& info, const Layout& layout, ConstView x);

void pack(Layout& layout, std::span<const Source> sources, std::uint8_t* packed, Stream stream);

/// `order` is null unless the layout is reordered.
void multiply(const DeviceInfo& info, const Layout& layout, const Arguments& arguments, const std::int32_t* order,
              Stream stream, std::string_view config);

void finish(const OutputPass& pass, Stream stream);

}  // namespace nibblebench::gemm::cuda
